"""Convolution whose group count or stride varies, which ONNX's Conv fixes in attributes."""

from collections.abc import Sequence

import torch

from exportable.capture.sizes import Size, shape_of
from exportable.ops.operators.indices import product, trailed
from exportable.ops.operators.rearranging import Frames, padded, patches


def convolution(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: Sequence[Size],
    padding: Sequence[tuple[Size, Size]],
    dilation: Sequence[Size],
    groups: Size,
) -> torch.Tensor:
    """`F.conv` of `x: (batch, channels, *space)`, as one matrix product for each group."""
    rank = len(stride)
    outputs, inputs, *kernel = shape_of(weight)
    columns = patches(padded(x, padding), list(map(Frames, kernel, stride, dilation)))
    batch, space, depth = shape_of(x)[0], shape_of(columns)[-rank:], inputs * product(kernel)
    y = weight.reshape(groups, -1, depth) @ columns.reshape(batch, groups, depth, product(space))
    y = y.reshape(batch, outputs, *space)
    return y if bias is None else y + trailed(bias, rank)


def transposed_convolution(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: Sequence[Size],
    padding: Sequence[tuple[Size, Size]],
    dilation: Sequence[Size],
    groups: Size,
) -> torch.Tensor:
    """`F.conv_transpose`, as a convolution of `x` spread out with zeros.

    `padding` is what to take off the two ends of the full result.
    """
    _, outputs, *kernel = shape_of(weight)
    margins = []
    for axis, (step, length, gap, (before, after)) in enumerate(
        zip(stride, kernel, dilation, padding, strict=True), 2
    ):
        spread = [(0, step - 1), *[(0, 0)] * (x.ndim - 1 - axis)]
        x = padded(x.unsqueeze(axis + 1), spread).flatten(axis, axis + 1)
        margins.append((gap * (length - 1) - before, gap * (length - 1) - after - (step - 1)))
    weight = weight.flip(list(range(2, weight.ndim))).reshape(groups, -1, outputs, *kernel)
    weight = weight.transpose(1, 2).flatten(0, 1)
    return convolution(x, weight, bias, [1] * len(kernel), margins, dilation, groups)
