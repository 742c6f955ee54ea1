import pytest
import torch
import torch.nn.functional as F

from support import IMAGE

EXAMPLE = (2, 4, 8, 12)
OTHERS = [(1, 4, 7, 9), (3, 4, 13, 10), (2, 4, 2, 3)]


def pyramid(x):
    levels = [x, F.max_pool2d(x, 2)]
    shapes = torch.as_tensor([level.shape[2:] for level in levels], dtype=torch.long)
    return torch.cat([level.flatten(2) for level in levels], 2).softmax(1), shapes


def split_by_iteration(x):
    tokens, shapes = pyramid(x)
    parts = tokens.split([h * w for h, w in shapes], 2)
    return [
        part.reshape(-1, 4, h, w) + torch.linspace(0.5, w - 0.5, w)
        for part, (h, w) in zip(parts, shapes, strict=True)
    ]


def split_by_list(x):
    tokens, shapes = pyramid(x)
    last = torch.split(tokens, shapes.prod(1).tolist(), dim=2)[1]
    ends = (shapes[:, 0] * shapes[:, 1]).cumsum(0)
    return last.view(x.shape[0], 4, shapes[1, 0], shapes[1][1].item()), tokens[..., : ends[0]]


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt"])
def test_tensors_of_sizes(check, target):
    variants = {
        "tensor": lambda x: torch.tensor([x.shape[3], 1, x.shape[2] / 2]),
        "shape": lambda x: torch.tensor(x.shape),
        "new_tensor": lambda x: x.new_tensor([[x.shape[2]], [x.shape[3]]]),
        "values": lambda x: torch.tensor([x.max(), x.min()]),
        "by iteration": split_by_iteration,
        "by a list": split_by_list,
        "in two": lambda x: torch.cat([x, -x], 3).split(x.shape[3], 3),
        "in two batches": lambda x: torch.split(torch.cat([x, -x]), [x.shape[0]] * 2),
    }
    graph = check(variants, EXAMPLE, IMAGE, OTHERS, target=target)
    assert not (target == "tensorrt" and any("Sequence" in name for name in graph.ops))
