"""Small tools for operators that are written as gathers along one axis."""

from collections.abc import Sequence
from typing import Any

import torch

from exportable.capture.export_call import current_export
from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.capture.recording import by_tracer
from exportable.capture.sizes import Size, settle, size_tensor


def per_axis(value: Any, rank: int) -> list[Any]:
    """An argument given once or for each axis, as a list with plain numbers where possible."""
    values = settle(value) if isinstance(value, (list, tuple)) else [settle(value)]
    return values * rank if len(values) == 1 else values


def operand(size: Size, like: torch.Tensor) -> Size:
    """`size` in a form that can be combined with a tensor: `tensor % SymInt` has no translation."""
    return size_tensor(size, like.device) if isinstance(size, torch.SymInt) else size


def as_scalar(value: Any, dtype: torch.dtype, device: torch.device | None) -> torch.Tensor:
    """A plain, traced or symbolic number as a 0-d tensor, by default on the CPU."""
    has_axes = isinstance(value, torch.Tensor) and value.ndim
    return size_tensor(value.reshape(()) if has_axes else value, device, dtype)


def cast(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """`x.to(dtype)`, which the tracer would record even when it does nothing."""
    return x if x.dtype == dtype else x.to(dtype)


def wide(dtype: torch.dtype) -> torch.dtype:
    """The type in which to compute positions and statistics for values of `dtype`."""
    return torch.promote_types(dtype, torch.float32)


def clamped(index: torch.Tensor, last: Size) -> torch.Tensor:
    """`index` kept between 0 and `last`."""
    # Clip takes no integers before opset 12.
    if (current_export().opset or 11) >= 12:
        return index.clamp(size_tensor(0, index.device), size_tensor(last, index.device))
    index = torch.where(index < 0, size_tensor(0, index.device), index)
    return torch.where(index > last, size_tensor(last, index.device), index)


def take(x: torch.Tensor, axis: int, index: torch.Tensor) -> torch.Tensor:
    """`x` with `axis` replaced by the axes of `index`: one Gather."""
    axis %= x.ndim
    if can_emit() and not by_tracer():
        shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
        return onnx_node("Gather", (x, index), {"axis": axis}, shape=shape)
    before = (slice(None),) * axis
    return x[(*before, index)]  # type: ignore[index]


def sliced(x: torch.Tensor, axis: int, start: Size, stop: Size, step: Size = None) -> torch.Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), slice(start, stop, step))]


def trailed(x: torch.Tensor, count: int) -> torch.Tensor:
    """`x` with `count` more axes of size 1 at the end."""
    return x[(..., *[None] * count)] if count else x


def product(sizes: Sequence[Size]) -> Size:
    # Not math.prod, whose first step would be one more node in the graph.
    result = sizes[0]
    for size in sizes[1:]:
        result = result * size
    return result


def floating(x: torch.Tensor) -> torch.Tensor:
    """`x` in the type that torch gives to a function such as `x.sin()`."""
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


def promoted(a: Any, b: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Two tensors, or a tensor and a number, in the type in which torch combines them."""
    dtype, device = torch.result_type(a, b), (a if isinstance(a, torch.Tensor) else b).device
    a, b = (x if isinstance(x, torch.Tensor) else as_scalar(x, dtype, device) for x in (a, b))
    return cast(a, dtype), cast(b, dtype)
