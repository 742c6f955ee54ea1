"""Views that are defined by strides: diagonals and `as_strided`."""

from typing import Any

import torch
from torch import Tensor

from exportable.capture.export_call import ExportCall
from exportable.capture.sizes import fixed, settle, shape_of, size_max, size_min
from exportable.ops.operators import views
from exportable.ops.operators.indices import operand, product, take, trailed
from exportable.torch_internals import untraced

from ._support import aten_patch, name_of, named, operator_patch, tracer


def _diagonal(x: Tensor, offset: Any, dim1: int, dim2: int) -> Tensor:
    pair = [dim1 % x.ndim, dim2 % x.ndim]
    order = [*(axis for axis in range(x.ndim) if axis not in pair), *pair]
    x = x if order == sorted(order) else x.permute(order)
    *others, rows, columns = shape_of(x)
    top, left = size_max(-offset, 0), size_max(offset, 0)
    steps = torch.arange(size_max(size_min(rows - top, columns - left), 0), device=x.device)
    places = (steps + operand(top, x)) * operand(columns, x) + steps + operand(left, x)
    return take(x.reshape(*others, rows * columns), -1, places)


@aten_patch("diagonal", "diagonal diagonal_copy", when=tracer)
def diagonal(operator: Any, input: Tensor, offset: Any = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The tracer multiplies by a mask, so that an inf or a NaN elsewhere spoils the diagonal. It
    also loses a write through it, and has no translation before opset 13.
    """

    def replay(x: Tensor) -> Tensor:
        return _diagonal(x, settle(offset), dim1, dim2)

    if name_of(operator) == "diagonal_copy":
        return replay(input)
    plain = fixed(offset)
    return views.standing_for(input, lambda x: x.diagonal(plain, dim1, dim2), replay)


@aten_patch("diagonal_scatter")
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: Any = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """Neither exporter has a translation."""
    places = torch.arange(input.numel(), device=input.device).reshape(input.shape)
    places = _diagonal(places, settle(offset), dim1, dim2).reshape(-1)
    return input.reshape(-1).scatter(0, places, src.to(input).reshape(-1)).reshape(input.shape)


def _sizes_vary(call: ExportCall) -> bool:
    return tracer() and call.dynamic


@operator_patch("stride", *named("stride", Tensor), when=_sizes_vary)
def stride(input: Tensor, dim: int | None = None) -> Any:
    """The tracer freezes a stride. That of a contiguous tensor becomes a product of its sizes."""
    if not input.ndim or not input.is_contiguous():
        return NotImplemented
    sizes = input.shape
    strides = (*(product(sizes[axis:]) for axis in range(1, input.ndim)), 1)
    if tuple(map(fixed, strides)) != input.stride():  # at a size of 1, any stride is contiguous
        return NotImplemented
    return strides if dim is None else strides[dim]


@operator_patch("as_strided", *named("as_strided"), when=tracer)
def as_strided(input: Tensor, size: Any, stride: Any, storage_offset: Any = None) -> Any:
    """The tracer refuses strides or an offset that are computed from sizes."""
    with untraced():
        whole = input.untyped_storage().nbytes() == input.nbytes
    if not (whole and input.is_contiguous() and len(size)):
        return NotImplemented
    sizes, steps, start = settle((size, stride, 0 if storage_offset is None else storage_offset))

    def replay(x: Tensor) -> Tensor:
        places = start
        for after, (count, step) in enumerate(zip(sizes[::-1], steps[::-1], strict=True)):
            places = trailed(torch.arange(count, device=x.device) * step, after) + places
        return take(x.reshape(-1), 0, places)

    plain = [*map(fixed, sizes)], [*map(fixed, steps)], fixed(start)
    return views.standing_for(input, lambda x: x.as_strided(*plain), replay)
