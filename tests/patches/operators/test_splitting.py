import pytest
import torch

from support import IMAGE, Apply, export

EXAMPLE = (2, 4, 8, 12)
OTHERS = [(1, 4, 7, 9), (3, 4, 13, 10), (2, 4, 2, 3)]


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt"])
def test_a_number_of_pieces_of_an_axis_that_varies(check, target):
    variants = {
        "halves": lambda x: torch.cat([x, -x]).chunk(2),
        "cuts": lambda x: torch.cat([x, -x], 3).tensor_split([1, x.shape[3]], 3),
        "uneven": lambda x: torch.chunk(torch.cat([x, x[..., :1]], 3), chunks=2, dim=-1),
        "sections": lambda x: torch.cat([x, -x, x[..., :1], x[..., :1]], 3).tensor_split(3, 3),
    }
    check(variants, EXAMPLE, IMAGE, OTHERS, target=target)


def test_a_split_into_more_pieces_than_the_example_is_rejected():
    model = Apply(lambda x: torch.cat([p.softmax(3) for p in x.split(x.shape[2], 3)], 3))
    graph = export(model, EXAMPLE, "tracer", IMAGE, diagnose=False)
    with pytest.raises(Exception, match="out of data bounds"):
        graph(torch.randn(2, 4, 3, 12))
