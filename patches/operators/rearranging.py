"""`roll`, `fftshift`, `unfold`, `fold`, `unflatten` and `movedim`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportable.capture.export_call import current_target
from exportable.capture.onnx_nodes import if_fixed
from exportable.capture.sizes import fixed, is_static, settle, shape_of
from exportable.ops.operators import rearranging, views
from exportable.ops.operators.indices import per_axis, product
from exportable.ops.operators.rearranging import Frames

from ._support import named, operator_patch, tracer


@operator_patch("roll", *named("roll"))
def roll(input: Tensor, shifts: Any, dims: Any = ()) -> Any:
    """A shift computed from a size is frozen or refused, and the tracer is wrong when a shift is
    larger than its axis.
    """
    if input.ndim == 0 or (not tracer() and is_static(shifts)):
        return NotImplemented
    shifts, axes = per_axis(shifts, 1), per_axis(() if dims is None else dims, 1)
    if not axes and len(shifts) == 1:
        return rearranging.roll(input.flatten(), shifts[0], 0).reshape_as(input)
    if len(axes) != len(shifts):
        return NotImplemented
    for shift, axis in zip(shifts, axes, strict=True):
        size = shape_of(input)[axis]
        if not (tracer() and is_static(shift) and abs(shift) <= fixed(size)):
            input = rearranging.roll(input, shift, axis)
        elif is_static(size) or abs(shift) <= 1:
            input = torch.roll(input, shift, axis)
        else:
            frozen = torch.roll(input, shift, axis)
            input = if_fixed([size], frozen, rearranging.roll(input, shift, axis))
    return input


def _register_shift(name: str, sign: int) -> None:
    @operator_patch(name, getattr(torch.fft, name), complex=True)
    def shift(input: Tensor, dim: Any = None) -> Any:
        """It rolls by half of each size, which the tracer refuses and dynamo can't translate."""
        axes = list(range(input.ndim)) if dim is None else per_axis(dim, 1)
        return torch.roll(input, [sign * (shape_of(input)[axis] // 2) for axis in axes], axes)


_register_shift("fftshift", 1)
_register_shift("ifftshift", -1)


@operator_patch("tensor_unfold", torch.Tensor.unfold)
def tensor_unfold(input: Tensor, dimension: int, size: Any, step: Any) -> Any:
    """The tracer refuses an axis that varies, and spends three nodes a frame on one that doesn't.
    Dynamo refuses a frame length computed from a size.
    """
    if input.ndim == 0 or not tracer():
        return unfold_copy(input, dimension, size, step)
    sizes = fixed(size), fixed(step)
    return views.standing_for(
        input,
        lambda x: x.unfold(dimension, *sizes),
        lambda x: unfold_copy(x, dimension, size, step),
    )


@operator_patch("tensor_unfold.copy", torch.unfold_copy)
def unfold_copy(input: Tensor, dimension: int, size: Any, step: Any) -> Any:
    """`torch.unfold_copy` fails as `Tensor.unfold` does."""
    if input.ndim == 0 or (not tracer() and is_static(size, step)):
        return NotImplemented
    return rearranging.unfold(input, dimension, settle(size), settle(step))


@operator_patch("unfold", F.unfold)
def unfold(
    input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Any:
    """Both exporters refuse patches sized from the input, and an input with no batch axis."""
    usual = input.ndim == 4 and is_static(kernel_size, dilation, padding, stride)
    if usual or input.ndim not in (3, 4):
        return NotImplemented
    x = rearranging.padded(input, [(pad, pad) for pad in per_axis(padding, 2)])
    y = rearranging.patches(x, _frames(kernel_size, stride, dilation))
    sizes = shape_of(y)
    return y.reshape(*sizes[:-5], product(sizes[-5:-2]), product(sizes[-2:]))


@operator_patch("fold", F.fold)
def fold(
    input: Tensor,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Any:
    """Sizes that vary are frozen or refused. The tracer also swaps unequal paddings, and has no
    translation before opset 18.
    """
    usual = input.ndim == 3 and is_static(output_size, kernel_size, dilation, padding, stride)
    if (usual and current_target().has("Col2Im") and not tracer()) or input.ndim not in (2, 3):
        return NotImplemented
    x = input if input.ndim == 3 else input[None]
    frames = _frames(kernel_size, stride, dilation)
    y = rearranging.fold(x, per_axis(output_size, 2), frames, per_axis(padding, 2))
    return y if input.ndim == 3 else y[0]


def _frames(*arguments: Any) -> list[Frames]:
    return list(map(Frames, *(per_axis(argument, 2) for argument in arguments)))


@operator_patch("unflatten", *named("unflatten"), when=lambda call: tracer() and call.dynamic)
def unflatten(input: Tensor, dim: int, sizes: Any) -> Any:
    """After `unflatten`, the tracer takes the example's sizes for constants."""
    if not isinstance(dim, int) or not -input.ndim <= dim < input.ndim:
        return NotImplemented
    dim %= input.ndim
    return input.reshape(*input.shape[:dim], *sizes, *input.shape[dim + 1 :])


@operator_patch("movedim", *named("movedim moveaxis"), when=tracer)
def movedim(input: Tensor, source: Any, destination: Any) -> Any:
    """The tracer writes a negative axis into Transpose, and the graph doesn't load."""
    sources, destinations = per_axis(source, 1), per_axis(destination, 1)
    if input.ndim == 0 or not -input.ndim <= min([0, *sources, *destinations]) < 0:
        return NotImplemented
    axes = ([axis % input.ndim for axis in given] for given in (sources, destinations))
    return input.movedim(*axes)
