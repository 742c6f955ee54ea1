"""3-D convolutions with groups, as sums of 2-D ones.

onnxruntime's CPU provider has blocked kernels for 2-D convolutions only. A 3-D one copies its input
once for each weight of the kernel and then multiplies matrices.
"""

import dataclasses
import functools
import operator

import torch
import torch.nn.functional as F

from exportable.capture.onnx_nodes import Attribute, onnx_node
from exportable.capture.plain_nodes import zero_padded
from exportable.capture.sizes import Size, ceil_div, fixed, is_static, shape_of


@dataclasses.dataclass(frozen=True)
class Axis:
    """How a convolution moves along one axis. `before` and `after` are its padding."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        """The distance from the first weight to the last."""
        return self.dilation * (self.kernel - 1)

    def output(self, size: Size) -> Size:
        return (size + (self.before + self.after - self.reach - 1 + self.stride)) // self.stride


@dataclasses.dataclass(frozen=True)
class Conv3d:
    """Everything about a convolution of `(batch, inputs, depth, height, width)` but its tensors."""

    inputs: int
    outputs: int
    groups: int
    depth: Axis
    height: Axis
    width: Axis

    def pitch(self, height: int) -> int | None:
        """The rows that a frame takes in `conv3d_stacked`, or None if that form can't be used."""
        rows = self.height
        needed = max(height + rows.before, height + rows.after, rows.output(height) * rows.stride)
        pitch = ceil_div(needed, rows.stride) * rows.stride
        # Each row of the kernel is shifted into place by trading padding between the two ends.
        room_above, room_below = self.depth.before * pitch, self.depth.after * pitch
        fits = room_above >= rows.reach - rows.before and room_below >= rows.before
        return pitch if fits and self.depth.stride == 1 else None


def is_channels_last(x: torch.Tensor) -> bool:
    """Whether `x` is a view of a tensor that has its channels on the last axis."""
    channels, step = fixed(x.shape[1]), fixed(x.stride(1))
    return is_static(channels, step) and channels > 1 and step == 1


def conv3d_stacked(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, conv: Conv3d
) -> torch.Tensor:
    """`conv`, on one tall image made of the frames with rows of zeros between them.

    A dilation of one frame then steps through the depth, so each row of the kernel is one 2-D
    convolution, and all of them read the same image. The height must not vary.
    """
    _, _, depth, height, width = shape_of(x)
    height = fixed(height)
    pitch = conv.pitch(height)
    assert pitch is not None
    out_depth, out_width = conv.depth.output(depth), conv.width.output(width)
    out_pitch, out_height = pitch // conv.height.stride, conv.height.output(height)

    # Pad and Slice copy fastest when all that follows their axis is one block.
    last = is_channels_last(x)
    line, out_line = width * (conv.inputs if last else 1), out_width * (conv.outputs if last else 1)
    frames = (x.permute(0, 2, 3, 4, 1) if last else x).reshape(-1, height, line)
    frames = zero_padded(frames, 1, 0, pitch - height)
    if last:
        image = frames.reshape(-1, depth * pitch, width, conv.inputs).permute(0, 3, 1, 2)
    else:
        image = frames.reshape(-1, conv.inputs, depth * pitch, width)

    parts = []
    for row in range(conv.height.kernel):
        shift = conv.height.before - row * conv.height.dilation
        through_depth = Axis(
            conv.depth.kernel,
            conv.height.stride,
            conv.depth.dilation * pitch,
            conv.depth.before * pitch + shift,
            conv.depth.after * pitch - shift,
        )
        taps, first = weight.select(3, row), bias if row == 0 else None
        size = (out_depth * out_pitch, out_width)
        parts.append(conv2d(image, taps, first, conv.groups, through_depth, conv.width, size))
    y = functools.reduce(operator.add, parts)

    y = (y.permute(0, 2, 3, 1) if last else y).reshape(-1, out_pitch, out_line)[:, :out_height]
    if not last:
        return y.contiguous().reshape(-1, conv.outputs, out_depth, out_height, out_width)
    y = y.contiguous().reshape(-1, out_depth, out_height, out_width, conv.outputs)
    return y.permute(0, 4, 1, 2, 3)


def conv3d_by_frames(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, conv: Conv3d
) -> torch.Tensor:
    """`conv`, with the depth in the batch. Any size may vary.

    Each step of the kernel through the depth is one 2-D convolution.
    """
    _, _, depth, height, width = shape_of(x)
    along = conv.depth
    out_depth = along.output(depth)
    size = (conv.height.output(height), conv.width.output(width))
    planes, padded_depth = padded_planes(x, along.before, along.after)
    starts = torch.arange(out_depth, device=x.device)[:, None] * along.stride
    starts = starts + torch.arange(conv.inputs, device=x.device) * padded_depth
    parts = []
    for step in range(along.kernel):
        frames = planes.index_select(1, (starts + step * along.dilation).reshape(-1))
        frames = frames.reshape(-1, conv.inputs, height, width)
        taps, first = weight.select(2, step), bias if step == 0 else None
        parts.append(conv2d(frames, taps, first, conv.groups, conv.height, conv.width, size))
    y = functools.reduce(operator.add, parts)
    y = y.reshape(-1, out_depth, conv.outputs, size[0] * size[1]).transpose(1, 2)
    return in_layout_of(x, y.reshape(-1, conv.outputs, out_depth, *size))


def padded_planes(x: torch.Tensor, before: int, after: int) -> tuple[torch.Tensor, Size]:
    """`x` with frames of zeros added, as `(batch, channels * depth, area)`, and that depth."""
    _, channels, depth, height, width = shape_of(x)
    planes = zero_padded(x.reshape(-1, depth, height * width), 1, before, after)
    depth = depth + (before + after)
    return planes.reshape(-1, fixed(channels) * depth, height * width), depth


def in_layout_of(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """`y` laid out as torch lays out a convolution of `x`, so that the caller's `view` works."""
    if is_channels_last(x):
        return y.permute(0, 2, 3, 4, 1).contiguous().permute(0, 4, 1, 2, 3)
    return y.contiguous()


def conv2d(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    groups: int,
    rows: Axis,
    columns: Axis,
    size: tuple[Size, Size],
) -> torch.Tensor:
    """One Conv node, whose padding may differ between the ends. `size` is that of its output."""
    strides, dilations = (rows.stride, columns.stride), (rows.dilation, columns.dilation)

    def compute(x: torch.Tensor, w: torch.Tensor, b: torch.Tensor | None = None) -> torch.Tensor:
        x = F.pad(x, (columns.before, columns.after, rows.before, rows.after))
        return F.conv2d(x, w, b, stride=strides, dilation=dilations, groups=groups)

    attributes: dict[str, Attribute] = {
        "strides": strides,
        "dilations": dilations,
        "pads": (rows.before, columns.before, rows.after, columns.after),
        "group": groups,
    }
    inputs = [x, weight] if bias is None else [x, weight, bias]
    shape = (shape_of(x)[0], fixed(weight.shape[0]), *size)
    return onnx_node("Conv", inputs, attributes, compute=compute, shape=shape)
