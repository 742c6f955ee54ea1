"""kornia's warps, each with its parameters as a second input."""

import functools
from collections.abc import Callable

import torch
from kornia.geometry import transform
from torch import Tensor, nn

from benchmarks.sweep.subject import IMAGE, Fill, Shape, Subject


class _Warp(nn.Module):
    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor, how: Tensor) -> Tensor:
        return self.function(x, how)


def _matrices(shape: list[int]) -> Tensor:
    """Near the identity, with a shift of a pixel or two."""
    spread = torch.tensor([[0.1, 0.1, 2], [0.1, 0.1, 2], [0.001, 0.001, 0]])
    return (torch.eye(3) + spread * torch.randn(shape[0], 3, 3))[:, : shape[1]].contiguous()


def _corners(shape: list[int]) -> Tensor:
    return torch.tensor([[1, 1], [14, 1], [14, 12], [1, 12]]) + torch.rand(shape)


def _warp(function: Callable[..., Tensor], shape: Shape, fill: Fill) -> Subject:
    shapes = {"x": IMAGE, "how": ("batch", *shape)}
    build = functools.partial(_Warp, function)
    return Subject(build, shapes, {"height": 20, "width": 28}, {"how": fill})


SUBJECTS = {
    "warp_affine": _warp(lambda x, m: transform.warp_affine(x, m, x.shape[2:]), (2, 3), _matrices),
    "warp_perspective": _warp(
        lambda x, m: transform.warp_perspective(x, m, x.shape[2:]), (3, 3), _matrices
    ),
    "homography_warp": _warp(
        lambda x, m: transform.homography_warp(x, m, x.shape[2:]), (3, 3), _matrices
    ),
    "rotate": _warp(lambda x, turn: transform.rotate(x, 20 * turn), (), torch.randn),
    "scale": _warp(lambda x, growth: transform.scale(x, 1 + growth), (2,), torch.rand),
    "translate": _warp(transform.translate, (2,), torch.randn),
    "crop_and_resize": _warp(
        lambda x, boxes: transform.crop_and_resize(x, boxes, (8, 8)), (4, 2), _corners
    ),
    "remap": _warp(
        lambda x, to: transform.remap(x, 12 * to[:, 0], 12 * to[:, 1]),
        (2, "height", "width"),
        torch.rand,
    ),
}
