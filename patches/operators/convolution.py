"""Convolutions whose kernel, groups, stride or padding come from sizes; 1-D to 3-D."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportable.capture.onnx_nodes import can_emit, if_fixed, inferred_sizes, lowered
from exportable.capture.sizes import fixed, is_static, settle, shape_of
from exportable.ops.operators import grouped_convolution
from exportable.ops.operators.indices import per_axis
from exportable.ops.operators.rearranging import padded
from exportable.torch_internals import untraced

from ._support import named, operator_patch, tracer

Pairs = list[tuple[Any, Any]]


@operator_patch("convolution", *named("conv1d conv2d conv3d", F))
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Any:
    """Groups, strides and padding computed from sizes are frozen or refused. The tracer also
    refuses a kernel whose shape it can't infer.

    ONNX's Conv has a fixed number of groups, so `groups=batch` becomes a batched matrix product
    over gathered patches, which takes the kernel's area times the input's memory.
    """
    kernel = weight.shape[2:] if isinstance(padding, str) and not tracer() else ()
    if _is_usual(weight, stride, padding, dilation, groups, kernel):
        return NotImplemented
    stride, dilation = (per_axis(value, weight.ndim - 2) for value in (stride, dilation))
    if isinstance(padding, str) and padding == "same":
        reaches = [gap * (n - 1) for n, gap in zip(shape_of(weight)[2:], dilation, strict=True)]
        pairs = [(reach // 2, reach - reach // 2) for reach in reaches]
    else:
        amounts = per_axis(0 if isinstance(padding, str) else padding, weight.ndim - 2)
        pairs = [(amount, amount) for amount in amounts]
    return _convolve(input, weight, bias, stride, pairs, dilation, settle(groups), False)


@operator_patch(
    "transposed_convolution", *named("conv_transpose1d conv_transpose2d conv_transpose3d", F)
)
def transposed_convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> Any:
    """Groups, strides and padding computed from sizes are frozen or refused. The tracer also
    refuses a kernel whose shape it can't infer.
    """
    if _is_usual(weight, stride, padding, output_padding, dilation, groups):
        return NotImplemented
    stride, padding, extra, dilation = (
        per_axis(value, weight.ndim - 2) for value in (stride, padding, output_padding, dilation)
    )
    pairs = [(amount, amount - more) for amount, more in zip(padding, extra, strict=True)]
    return _convolve(input, weight, bias, stride, pairs, dilation, settle(groups), True)


def _is_usual(weight: Tensor, *arguments: Any) -> bool:
    known_kernel = isinstance(weight, torch.nn.Parameter) or not (tracer() and can_emit())
    return known_kernel and is_static(arguments)


def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[Any],
    pairs: Pairs,
    dilation: list[Any],
    groups: Any,
    transposed: bool,
) -> Tensor:
    if x.ndim < weight.ndim:
        return _convolve(x[None], weight, bias, stride, pairs, dilation, groups, transposed)[0]
    attributes = [*stride, *dilation, groups]
    general = (
        grouped_convolution.transposed_convolution
        if transposed
        else grouped_convolution.convolution
    )
    if not (tracer() and can_emit()):
        if transposed or not is_static(attributes):
            return general(x, weight, bias, stride, pairs, dilation, groups)
        convolve = getattr(F, f"conv{len(stride)}d")
        return convolve(padded(x, pairs), weight, bias, stride, 0, dilation, groups)

    def frozen(x: Tensor, pairs: Pairs) -> Tensor:
        steps, gaps = (list(map(fixed, values)) for values in (stride, dilation))
        amounts = [(fixed(before), fixed(after)) for before, after in pairs]
        return _node(x, weight, bias, steps, amounts, gaps, fixed(groups), transposed)

    y = frozen(x, pairs)
    amounts = [amount for pair in pairs for amount in pair]
    if transposed:
        attributes += amounts
    elif not is_static(amounts):
        y = if_fixed(amounts, y, frozen(padded(x, pairs), [(0, 0)] * len(pairs)))
    if is_static(attributes):
        return y
    return if_fixed(attributes, y, general(x, weight, bias, stride, pairs, dilation, groups))


def _node(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    pairs: Pairs,
    dilation: list[int],
    groups: int,
    transposed: bool,
) -> Tensor:
    """The tracer's own node, but with the optional `kernel_shape` only if that is known."""
    before, after = (list(side) for side in zip(*pairs, strict=True))
    attributes: dict[str, Any] = {"dilations_i": dilation, "group_i": groups, "strides_i": stride}
    with untraced():
        if transposed:
            extra = [a - b for a, b in pairs]
            convolve = getattr(F, f"conv_transpose{len(stride)}d")
            result = convolve(x, weight, bias, stride, before, extra, groups, dilation)
            attributes |= {"pads_i": before * 2} | (
                {"output_padding_i": extra} if any(extra) else {}
            )
        else:
            convolve = getattr(F, f"conv{len(stride)}d")
            result = convolve(padded(x, pairs), weight, bias, stride, 0, dilation, groups)
            attributes["pads_i"] = before + after

    def symbolic(g: Any, *inputs: Any) -> Any:
        kernel = (inferred_sizes(inputs[1]) or [None] * 3)[2:]
        known = {} if None in kernel else {"kernel_shape_i": kernel}
        return g.op("ConvTranspose" if transposed else "Conv", *inputs, **attributes, **known)

    return lowered(symbolic, [x, weight] if bias is None else [x, weight, bias], result)
