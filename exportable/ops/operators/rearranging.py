"""Rolls, sliding frames and their overlap-add, at any size."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F

from exportable.capture.export_call import current_target
from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.capture.recording import by_tracer
from exportable.capture.sizes import Size, is_static, shape_of, size_max, size_tensor
from exportable.ops.operators.indices import operand, product, sliced, take


def roll(x: torch.Tensor, shift: Size, axis: int) -> torch.Tensor:
    """`torch.roll` along one axis. `shift` may be negative, and larger than the axis."""
    size = shape_of(x)[axis]
    if by_tracer() or is_static(size, shift):
        cut = -shift % size_max(size, 1)
        return torch.cat([sliced(x, axis, cut, None), sliced(x, axis, None, cut)], axis)
    # Dynamo would record assumptions about the lengths of the two slices.
    places = torch.arange(size, device=x.device) - operand(shift, x)
    return take(x, axis, places % operand(size, x))


class Frames(NamedTuple):
    """How frames slide along one axis."""

    length: Size
    step: Size = 1
    dilation: Size = 1

    def count(self, size: Size) -> Size:  # type: ignore[override]
        return (size - self.dilation * (self.length - 1) - 1) // self.step + 1

    def places(self, size: Size, like: torch.Tensor) -> torch.Tensor:
        """`(length, count)`: the position of each member of each frame."""
        starts = torch.arange(self.count(size), device=like.device) * operand(self.step, like)
        members = torch.arange(self.length, device=like.device) * operand(self.dilation, like)
        return members[:, None] + starts


def unfold(x: torch.Tensor, axis: int, length: Size, step: Size) -> torch.Tensor:
    """`Tensor.unfold`: `axis` counts the frames, and a new last axis runs along each."""
    axis %= x.ndim
    y = take(x, axis, Frames(length, step).places(shape_of(x)[axis], x).t())
    return y if axis == x.ndim - 1 else y.permute(_moved_last(axis + 1, y.ndim))


def _moved_last(axis: int, rank: int) -> list[int]:
    return [*range(axis), *range(axis + 1, rank), axis]


def patches(x: torch.Tensor, frames: Sequence[Frames]) -> torch.Tensor:
    """`(..., *plane)` to `(..., *lengths, *counts)`, with one `Frames` for each axis of `plane`."""
    first = x.ndim - len(frames)
    for axis, size, frame in reversed(
        list(zip(range(first, x.ndim), shape_of(x)[first:], frames, strict=True))
    ):
        x = take(x, axis, frame.places(size, x))
    return x.permute(*range(first), *range(first, x.ndim, 2), *range(first + 1, x.ndim, 2))


def padded(x: torch.Tensor, amounts: Sequence[tuple[Size, Size]]) -> torch.Tensor:
    """`x` with zeros before and after each of its last axes. Negative amounts crop."""
    flat = [amount for pair in reversed(amounts) for amount in pair]
    return x if is_static(flat) and not any(flat) else F.pad(x, flat)


def fold(
    x: torch.Tensor, plane: Sequence[Size], frames: Sequence[Frames], padding: Sequence[Size]
) -> torch.Tensor:
    """`F.fold`: add up the patches `x: (batch, channels * area, count)` in a 2-D `plane`."""
    lengths, steps, dilations = zip(*frames, strict=True)
    batch, area = shape_of(x)[0], product(lengths)
    shape = (batch, shape_of(x)[1] // area, *plane)
    has_col2im = can_emit(since=18) and current_target().has("Col2Im")
    if has_col2im and is_static(steps, dilations, padding):
        sizes = [size_tensor(pair) for pair in (plane, lengths)]
        return onnx_node(
            "Col2Im",
            (x, *sizes),
            {"dilations": dilations, "pads": [*padding, *padding], "strides": steps},
            shape=shape,
            compute=lambda x, *_: F.fold(x, (*plane,), lengths, dilations, (*padding,), steps),
        )

    full = [size + 2 * pad for size, pad in zip(plane, padding, strict=True)]
    if is_static(frames):
        # A transposed convolution whose kernels each hold a single 1 works at every opset.
        counts = [frame.count(size) for frame, size in zip(frames, full, strict=True)]
        kernels = torch.eye(area, dtype=x.dtype, device=x.device).reshape(area, 1, *lengths)
        y = F.conv_transpose2d(
            x.reshape(-1, area, *counts), kernels, None, steps, 0, 0, 1, dilations
        )
    else:
        rows, columns = (frame.places(size, x) for frame, size in zip(frames, full, strict=True))
        places = rows[:, None, :, None] * operand(full[1], x) + columns[None, :, None, :]
        values = x.reshape(shape[0] * shape[1], -1)
        y = x.new_zeros((shape[0] * shape[1], product(full)))
        y = y.scatter_add(1, places.reshape(1, -1).expand_as(values), values).reshape(-1, 1, *full)
    axes = zip(plane, padding, shape_of(y)[2:], strict=True)
    return padded(y, [(-pad, size + pad - reached) for size, pad, reached in axes]).reshape(shape)
