import torch

from support import SEQUENCE, Apply, assert_exports


def test_a_block_under_autocast_rounds_as_torch_does(exporter):
    weight, bias, gain = torch.randn(3, 4), torch.randn(3), torch.tensor(1.37)

    def block(x):
        with torch.autocast("cpu", torch.bfloat16):
            y = torch.nn.functional.linear(x, weight, bias) * gain
            return (y.relu() @ weight).float()

    assert_exports(Apply(block), (2, 5, 4), exporter, SEQUENCE, [(3, 2, 4)], diagnose=False)
