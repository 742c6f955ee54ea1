import pytest
import torch
import torch.nn.functional as F

from support import BATCH, IMAGE, Apply, assert_exports

EXAMPLE = (2, 3, 8, 12)
OTHERS = [(1, 3, 7, 9), (3, 3, 13, 10), (2, 3, 4, 5)]


def test_roll(check):
    variants = {
        "half": lambda x: torch.roll(x, x.shape[-1] // 2, -1),
        "two axes": lambda x: x.roll(shifts=(-(x.shape[2] // 3), x.shape[2]), dims=(2, 3)),
        "constant": lambda x: x.roll((3, -5), (2, 3)),
        "larger than the example": lambda x: x.roll(31, 3),
        "flat": lambda x: x.roll(x.shape[3]),
        "fftshift": lambda x: torch.fft.fftshift(x),
        "ifftshift": lambda x: torch.fft.ifftshift(x, dim=(-2, -1)),
    }
    check(variants, EXAMPLE, IMAGE, [*OTHERS, (1, 3, 1, 2)])


def test_roll_that_needs_no_patch(assert_stock):
    assert_stock(lambda x: x.roll((3, -2), (2, 3)), EXAMPLE, BATCH)


def refolded(x, kernel, **options):
    return F.fold(F.unfold(x, kernel, **options).sin(), x.shape[-2:], kernel, **options)


FRAMES = {
    "last axis": lambda x: x.unfold(-1, 4, 3),
    "twice": lambda x: x.unfold(2, 2, 2).unfold(3, 3, 1),
    "sized from the input": lambda x: x.unfold(2, x.shape[2] // 2, x.shape[3] // 4),
    "fold": lambda x: refolded(x, (2, 3), padding=(1, 2), stride=(3, 2), dilation=(2, 1)),
    "fold, no batch": lambda x: refolded(x[0], 2),
    "fold, sized": lambda x: refolded(x, (x.shape[2] // 2, 2), stride=(x.shape[2] // 2, 1)),
    "unflatten": lambda x: x.flatten(2).unflatten(-1, (x.shape[3], -1))[:, 0].flatten(1),
}


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt"])
def test_frames(check, target):
    graph = check(FRAMES, EXAMPLE, IMAGE, OTHERS, target=target)
    assert graph.ops["Col2Im"] == (0 if target == "tensorrt" else 2)


def test_fold_at_opset_11():
    assert_exports(Apply(FRAMES["fold"]), EXAMPLE, "tracer", IMAGE, OTHERS, opset=11)
