"""Choose the form of a 3-D convolution with groups that onnxruntime's CPU provider runs fastest."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from exportable.capture.onnx_nodes import if_fixed
from exportable.capture.sizes import ceil_div, fixed, is_static, shape_of
from exportable.ops.conv3d.convolutions import Axis, Conv3d, conv3d_by_frames, conv3d_stacked

# Costs in multiply-adds of a blocked kernel, fitted to single layers on a core with AVX-512.
_VECTOR = 16  # channels in a block
_MATMUL = 1.16  # a multiply-add in the 3-D kernel's matrix product
_UNFOLD = 18  # the 3-D kernel's copy of an input value, made for each weight that reads it
_UNFOLD_STRIDED = 26  # the same, when the values are not neighbours
_COPY = 12  # moving a value in a Pad, Gather, Slice, Transpose or reorder
_WORTHWHILE = 0.93  # of the cost of the 3-D kernel


def fastest_conv3d(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: int | Sequence[int],
    padding: int | Sequence[int] | str,
    dilation: int | Sequence[int],
    groups: int,
) -> torch.Tensor | None:
    """`F.conv3d` from 2-D convolutions, or None if it is best left as it is."""
    conv = _describe(weight, stride, padding, dilation, groups)
    if conv is None or x.dim() not in (4, 5):
        return None
    batch = x if x.dim() == 5 else x[None]
    if not _fits(conv, [fixed(size) for size in batch.shape[1:]]):
        return None
    y = _fastest(batch, weight, bias, conv)
    return y if y is None or x.dim() == 5 else y[0]


def _describe(
    weight: torch.Tensor,
    stride: int | Sequence[int],
    padding: int | Sequence[int] | str,
    dilation: int | Sequence[int],
    groups: int,
) -> Conv3d | None:
    """None for arguments that torch rejects, or that come from a size."""
    if weight.dim() != 5:
        return None
    outputs, inputs, *kernel = map(fixed, weight.shape)
    strides, dilations = _triple(stride), _triple(dilation)
    before = after = _triple(0 if padding in ("valid", "same") else padding)
    numbers = [*strides, *dilations, *before, groups]
    if len(numbers) != 10 or not all(type(n) is int for n in numbers):
        return None
    if min(*strides, *dilations, groups) < 1 or min(before) < 0 or outputs % groups:
        return None
    if padding == "same":
        if max(strides) > 1:
            return None
        reaches = [step * (taps - 1) for step, taps in zip(dilations, kernel, strict=True)]
        before, after = [n // 2 for n in reaches], [n - n // 2 for n in reaches]
    axes = map(Axis, kernel, strides, dilations, before, after)
    return Conv3d(inputs * groups, outputs, groups, *axes)


def _triple(value: Any) -> list[int]:
    values = list(value) if isinstance(value, (tuple, list)) else [value]
    return values * 3 if len(values) == 1 else values


def _fits(conv: Conv3d, sizes: Sequence[int]) -> bool:
    """False for an input that torch rejects, so that it gets torch's own error."""
    channels, *grid = sizes
    axes = zip((conv.depth, conv.height, conv.width), grid, strict=True)
    if is_static(channels) and channels != conv.inputs:
        return False
    return all(axis.output(size) > 0 for axis, size in axes if is_static(size))


def _fastest(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, conv: Conv3d
) -> torch.Tensor | None:
    budget = _WORTHWHILE * _plain_cost(conv)
    frames_cost = _frames_cost(conv)

    def by_frames() -> torch.Tensor | None:
        return conv3d_by_frames(x, weight, bias, conv) if frames_cost < budget else None

    height = shape_of(x)[3]
    if isinstance(height, torch.SymInt):
        return by_frames()
    if _stacked_cost(conv, fixed(height)) >= min(frames_cost, budget):
        return by_frames()
    if is_static(height):
        return conv3d_stacked(x, weight, bias, conv)
    # The tracer learns only after the trace whether the height varies.
    general = by_frames()
    if general is None:
        return None
    return if_fixed([height], conv3d_stacked(x, weight, bias, conv), general)


# Each cost is for one output position, with all its channels.
def _plain_cost(conv: Conv3d) -> float:
    axes = (conv.depth, conv.height, conv.width)
    reads = conv.inputs * math.prod(axis.kernel for axis in axes)
    pointwise = all(axis == Axis(1, 1, axis.dilation, 0, 0) for axis in axes)
    unfold = 0 if pointwise else _UNFOLD if conv.width.stride == 1 else _UNFOLD_STRIDED
    return reads * (unfold + _MATMUL * conv.outputs / conv.groups)


def _frames_cost(conv: Conv3d) -> float:
    along, read = conv.depth, conv.inputs * conv.height.stride * conv.width.stride
    copies = read * (along.stride + 2 * along.kernel) + 3 * conv.outputs
    return along.kernel * _conv2d_cost(conv) + _COPY * copies


def _stacked_cost(conv: Conv3d, height: int) -> float:
    pitch = conv.pitch(height)
    if pitch is None:
        return math.inf
    arithmetic = conv.depth.kernel * _conv2d_cost(conv)
    read = conv.inputs * conv.height.stride * conv.width.stride
    rows = pitch / conv.height.stride / conv.height.output(height)
    return rows * (arithmetic + _COPY * 2 * (read + conv.outputs))


def _conv2d_cost(conv: Conv3d) -> float:
    """Of one 2-D convolution. Infinite if no blocked kernel would take it."""
    taps = conv.height.kernel * conv.width.kernel
    if conv.groups == conv.inputs == conv.outputs:
        whole_vectors = ceil_div(conv.outputs, _VECTOR) * _VECTOR
        return taps * whole_vectors * 2 if conv.outputs % 4 == 0 else math.inf
    aligned = all(n % (conv.groups * _VECTOR) == 0 for n in (conv.inputs, conv.outputs))
    return taps * conv.inputs * conv.outputs / conv.groups if aligned else math.inf
