import torch

from support import Apply, assert_exports


def test_an_epsilon_is_kept():
    def function(x):
        return (x + 1e-10).log(), (1e-12 + x).rsqrt(), (x + 1) * 1.000001 - 1, (x + 0) * 1

    graph = assert_exports(Apply(function), torch.zeros(3), "dynamo", diagnose=False)
    assert (graph.ops["Add"], graph.ops["Mul"]) == (3, 1)
