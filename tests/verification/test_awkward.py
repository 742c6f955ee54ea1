"""Right graphs that are easy to take for wrong, and wrong ones that are easy to take for right."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import exportable
from support import Apply

torch.manual_seed(0)
conv = nn.Conv2d(3, 4, 3, padding=1).requires_grad_(False)
mix = nn.Conv2d(4, 4, 3, padding=1).requires_grad_(False)
LARGE, SMALL = (1, 3, 160, 160), (2, 3, 16, 16)


def normed(x):
    for _ in range(3):
        x = F.instance_norm(mix(x)).relu()
    return x


RIGHT = {
    "byte": (lambda x: (conv(x).sigmoid() * 255).byte(), LARGE),
    "saturated byte": (lambda x: ((conv(x) * 30).sigmoid() * 255).byte(), SMALL),
    "short": (lambda x: (conv(x).tanh() * 32767).short(), LARGE),
    "remainder": (lambda x: conv(x) * 1000 % (2 * math.pi), LARGE),
    "nearest": (
        lambda x: F.grid_sample(x, conv(x)[:, :2].permute(0, 2, 3, 1), "nearest", "border", True),
        LARGE,
    ),
    "quantised": (lambda x: torch.fake_quantize_per_tensor_affine(conv(x), 0.02, 0, 0, 255), LARGE),
    "convolved steps": (lambda x: mix((conv(x) * 100).round()), LARGE),
    "selected": (lambda x: (conv(x) * 100 % 1 > 0.5).nonzero(), LARGE),
    "counted": (lambda x: (conv(x) * 1000 % 1 > 0.5).sum((2, 3)), LARGE),
    "ranked": (lambda x: conv(x).flatten(1).topk(2000)[1], LARGE),
    "sorted zeros": (lambda x: x.relu().flatten(2).sort(descending=True), SMALL),
    "tiny": (lambda x: conv(x) * 1e-20, SMALL),
    "huge": (lambda x: conv(x) * 1e30, SMALL),
    "softmax tails": (lambda x: (conv(x) * 40).softmax(1), SMALL),
    "one silent class": (
        lambda x: (conv(x) - 18 * torch.eye(4)[0, :, None, None]).sigmoid(),
        SMALL,
    ),
    "residue beside values": (
        lambda x: torch.cat([x * 900, x.softmax(1).sum(1, True) - 1], 1),
        SMALL,
    ),
    "norms of flat maps": (lambda x: normed(conv(x)), LARGE),
    "log and division": (lambda x: (x.abs().log(), 1 / x, x / x.norm()), SMALL),
    "picks among NaN": (lambda x: ((x / x.abs().sum()).argmax(1), (x / x.sum()).relu()), SMALL),
    "poles": (lambda x: 1 / conv(x), LARGE),
    "high frequencies": (lambda x: (conv(x) * 3000).sin(), SMALL),
    "zeros beside values": (lambda x: (x + 1, torch.zeros_like(x), x[:, :1].softmax(1)), SMALL),
    "a rare event": (lambda x: x > 50, SMALL),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_graph_passes_with_no_warning(stock, codes, name):
    function, shape = RIGHT[name]
    x = torch.randn(shape)
    report = exportable.verify(Apply(function), stock(Apply(function), (x,)), (x,))
    assert report.ok and not codes(report), str(report)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (conv(x) - 20).sigmoid(),
        lambda x: F.gelu(conv(x) / 4 - 6),
        lambda x: 1 - (conv(x) + 12).tanh(),
        lambda x: F.layer_norm(conv(x), (16,)).mean(3),
    ],
)
def test_an_output_that_is_all_rounding_is_no_fault(stock, function):
    x = torch.randn(SMALL)
    report = exportable.verify(Apply(function), stock(Apply(function), (x,)), (x,))
    assert report.ok, str(report)


def peaks(x, k):
    heat = conv(x).sigmoid()
    return heat * (F.max_pool2d(heat, 3, 1, 1) == heat) * k


#: The model is the function with k=1, and the graph that with k=1.05.
WRONG = {
    "scores beside boxes": lambda x, k: torch.cat([x.sigmoid() * 4096, x[:, :1].sigmoid() * k], 1),
    "one box": lambda x, k: torch.cat(
        [x[0, 0, 0, :4].sigmoid() * 900, x[1, 0, 0, :1].sigmoid() * k]
    ),
    "flat boxes": lambda x, k: torch.cat([x.sigmoid() * 900, x[:, :1].sigmoid() * k], 1).flatten(),
    "graded columns": lambda x, k: x * torch.tensor([k, *(2.0**n for n in range(1, 16))]),
    "a quiet item": lambda x, k: x * torch.tensor([1e4, k])[:, None, None, None],
    "logits among masks": lambda x, k: torch.where(x > 1.5, x * k, x - 1e4),
    "silent scores": lambda x, k: torch.cat([x * 4096, x[:, :1] * 0 + (k - 1)], 1),
    "tiny": lambda x, k: conv(x) * 1e-20 * k,
    "peaks": peaks,
    "white pixels": lambda x, k: (conv(x).clamp(0, 1 if k == 1 else 2) * 255).byte(),
    "steps": lambda x, k: (conv(x) * 100 + (k - 1)).floor(),
    "selected": lambda x, k: (conv(x) > k).nonzero(),
    "a lost epsilon": lambda x, k: (x * x + (1e-10 if k == 1 else 0)).log(),
    "another epsilon": lambda x, k: F.layer_norm(x, (16,), eps=1e-5 if k == 1 else 1e-6),
    "the sign of zero": lambda x, k: x.sign() if k == 1 else (x > 0) * 2.0 - 1,
    "smooth images": lambda x, k: x * torch.where((x - x.roll(1, 3)).std() < x.std() * 0.7, k, 1),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_fault_at_a_weak_spot_is_found(stock, name):
    x = torch.randn(SMALL)
    model, other = (Apply(lambda x, k=k: WRONG[name](x, k)) for k in (1, 1.05))
    assert exportable.verify(model, stock(model, (x,)), (x,)).ok
    assert not exportable.verify(model, stock(other, (x,)), (x,)).ok


def test_a_size_at_which_the_model_gives_only_nan_is_not_held_against_the_graph(tmp_path):
    def sample(x):
        grid = x[:, :2].permute(0, 2, 3, 1) * 0 / (x.shape[2] - 1)
        return F.grid_sample(x, grid, align_corners=True)

    options = {"input_names": ["x"], "dynamic_axes": {"x": {2: "height"}}, "dynamo": False}
    report = exportable.export(Apply(sample), torch.randn(SMALL), tmp_path / "m.onnx", **options)
    rejected = [trial.sizes for trial in report.trials if trial.status == "rejected"]
    assert report.ok and {"height": 1} in rejected
