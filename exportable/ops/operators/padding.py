"""TensorFlow's "same" padding, with amounts that are constants in the graph wherever possible."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from exportable.capture.onnx_nodes import Attribute, can_emit, if_fixed, lowered, onnx_node
from exportable.capture.recording import by_tracer
from exportable.capture.sizes import Size, ceil_div, fixed, is_static, settle, size_max

_CONVOLUTIONS: dict[int, Callable[..., torch.Tensor]] = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}


def pad_same(
    x: torch.Tensor,
    kernel_size: Sequence[int],
    stride: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    value: float = 0.0,
) -> torch.Tensor:
    """Pad `x` so that a sliding window gives `ceil(size / stride)` outputs along each axis.

    `x` is `[..., *sizes]`, with one size for each entry of `kernel_size`. Of an odd amount, the
    larger half goes at the end. The amounts are constants in the graph if those sizes are static,
    or the stride is 1.
    """
    axes = len(kernel_size)
    if not 1 <= axes <= x.dim():
        raise ValueError(f"can't pad {axes} axes of a tensor that has {x.dim()}")
    strides = _per_axis("stride", stride, axes)
    spans = _spans(
        _per_axis("kernel_size", kernel_size, axes), _per_axis("dilation", dilation, axes)
    )
    before, after = _amounts(x.shape[-axes:], spans, strides)
    if is_static(*before, *after):
        return _pad_constant(x, before, after, value)
    padded = _pad(x, before, after, value)
    if not by_tracer() or not can_emit():
        return padded
    # The tracer can't tell yet whether these axes are among the dynamic ones.
    frozen = _pad_constant(x, [*map(fixed, before)], [*map(fixed, after)], value)
    return if_fixed(x.shape[-axes:], frozen, padded)


def conv_same(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> torch.Tensor:
    """A 1-D to 3-D convolution of `pad_same(x, ...)`, exported as one Conv node.

    `x` is `[batch, channels, *sizes]`, `weight` is `[filters, channels / groups, *kernel]`, and the
    result is `[batch, filters, *ceil(sizes / stride)]`. With dynamic sizes, a kernel that is both
    strided and dilated, or shorter than its stride, may need a Pad node as well.
    """
    axes = weight.dim() - 2
    if axes not in _CONVOLUTIONS or x.dim() != weight.dim():
        raise ValueError(
            "conv_same needs a batched input and a weight with 3 to 5 axes each, "
            f"got {x.dim()} and {weight.dim()}"
        )
    kernel = _per_axis("kernel_size", weight.shape[2:], axes)
    strides = _per_axis("stride", stride, axes)
    dilations = _per_axis("dilation", dilation, axes)

    def compute(x: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> torch.Tensor:
        padded = pad_same(x, kernel, strides, dilations)
        return _CONVOLUTIONS[axes](padded, weight, bias, strides, 0, dilations, groups)

    padding = _conv_padding(x.shape[2:], kernel, strides, dilations) if can_emit() else None
    if padding is None:
        return compute(x, weight, bias)
    window: dict[str, Attribute] = {
        "kernel_shape": kernel,
        "strides": strides,
        "dilations": dilations,
        "group": groups,
    }
    return onnx_node(
        "Conv",
        [x, weight] if bias is None else [x, weight, bias],
        window | padding,
        compute=compute,
        shape=[x.shape[0], weight.shape[0], *map(ceil_div, x.shape[2:], strides)],
    )


def _conv_padding(
    sizes: Sequence[Size], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> dict[str, Any] | None:
    """The attribute that gives a Conv node "same" padding, if there is one."""
    spans = _spans(kernel, dilations)
    before, after = _amounts(sizes, spans, strides)
    for axis, (span, stride) in enumerate(zip(spans, strides, strict=True)):
        # If the start is the same at every size, pad the end by the most it may need: no window
        # reaches the excess.
        if not is_static(after[axis]) and (span - 1) // 2 == max(span - stride, 0) // 2:
            before[axis], after[axis] = (span - 1) // 2, span // 2
    if is_static(*before, *after):
        return {"pads": before + after}
    # onnxruntime refuses auto_pad with dilation, and crops if a kernel is shorter than its stride.
    if max(dilations) == 1 and all(k >= s for k, s in zip(kernel, strides, strict=True)):
        return {"auto_pad": "SAME_UPPER"}
    return None


def _amounts(
    sizes: Sequence[Size], spans: Sequence[int], strides: Sequence[int]
) -> tuple[list[Size], list[Size]]:
    """What each axis needs at its start, and at its end."""
    before, after = [], []
    for size, span, stride in zip(sizes, spans, strides, strict=True):
        total = span - 1
        if stride > 1 and span > 1:  # less the elements after the last window's start
            total = total - (settle(size) - 1) % stride
            total = size_max(total, 0) if span < stride else total
        before.append(total // 2)
        after.append(total - before[-1])
    return before, after


def _pad(x: torch.Tensor, before: list[Size], after: list[Size], value: float) -> torch.Tensor:
    pairs = zip(reversed(before), reversed(after), strict=True)
    return F.pad(x, [amount for pair in pairs for amount in pair], value=value)


def _pad_constant(
    x: torch.Tensor, before: list[int], after: list[int], value: float
) -> torch.Tensor:
    if not any(before + after):
        return x
    padded = _pad(x, before, after, value)
    if not by_tracer() or not can_emit(since=11):
        return padded
    # The tracer builds even plain amounts from a chain of nodes.
    leading, dtype = [0] * (x.dim() - len(before)), x.dtype

    def symbolic(g: Any, data: Any) -> Any:
        pads = g.op("Constant", value_t=torch.tensor(leading + before + leading + after))
        return g.op("Pad", data, pads, g.op("Constant", value_t=torch.tensor(value, dtype=dtype)))

    return lowered(symbolic, [x], padded)


def _spans(kernel: Sequence[int], dilations: Sequence[int]) -> list[int]:
    return [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]


def _per_axis(name: str, value: int | Sequence[Size], axes: int) -> list[int]:
    """Plain numbers: a window's geometry is fixed, even where it is read from a weight's shape."""
    given = [value] * axes if isinstance(value, int) else value
    values = [fixed(n) if isinstance(n, torch.Tensor) else int(n) for n in given]
    if len(values) != axes or min(values) < 1:
        raise ValueError(f"{name} must be positive, for each of {axes} axes, got {value}")
    return values
