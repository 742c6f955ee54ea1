"""Sizes, in the three forms that they take: plain, traced and symbolic.

Eagerly a size is an `int`. Under the tracer it is a 0-d int64 tensor, static or not. Under dynamo
it is a `SymInt` if it may vary, and an `int` if not.
"""

from typing import Any, TypeAlias

import torch

from exportable.capture.export_call import current_export
from exportable.capture.recording import by_tracer
from exportable.capture.trace import from_sizes
from exportable.torch_internals import symbolic_parts, untraced

#: An `int`, a `torch.SymInt` or a 0-d tensor. Type checkers can't follow arithmetic on that union.
Size: TypeAlias = Any


def settle(size: Any) -> Any:
    """`size` as a plain number if it cannot vary in this export, else unchanged.

    Lists and tuples are handled item by item. What came from a tensor's contents can always vary.
    """
    if isinstance(size, (list, tuple)):
        return [settle(item) for item in size]
    if current_export().dynamic or not (isinstance(size, torch.Tensor) and by_tracer()):
        return size
    if not from_sizes(size):
        return size
    with untraced():
        return size.item() if size.numel() == 1 else size


def fixed(size: Size) -> Size:
    """A traced `size` as it is on the example, with no record in the trace.

    For a size that the caller knows to be the same for every input, as the tracer can't.
    """
    if not isinstance(size, torch.Tensor):
        return size
    with untraced():
        return int(size)


def example_value(size: Size) -> int | None:
    """What `size` is on the example, without assuming so in the graph. `None` if it isn't known."""
    if not isinstance(size, torch.SymInt):
        return int(fixed(size))
    expression, computed, given = symbolic_parts(size)
    value = expression.subs({**computed, **given})
    return int(value) if value.is_number else None


def shape_of(x: torch.Tensor) -> tuple[Size, ...]:
    """`x.shape`, with a plain `int` for each size that is known not to vary."""
    return tuple(settle(size) for size in x.shape)


def is_static(*sizes: Any) -> bool:
    """Whether Python may branch on all of `sizes`, or lists of them, without freezing anything."""
    return all(
        is_static(*size)
        if isinstance(size, (list, tuple))
        else not isinstance(size, (torch.Tensor, torch.SymInt, torch.SymFloat))
        for size in sizes
    )


def size_tensor(sizes: Any, device: Any = None, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    """A size, or nested sequences of sizes, as a tensor that follows the input's shape.

    It is on the CPU by default, as the tracer's own sizes are, so that any two can be stacked.
    """
    device = "cpu" if device is None else device
    if isinstance(sizes, torch.Tensor):
        return sizes.to(device=device, dtype=dtype)
    if not isinstance(sizes, (list, tuple)):
        number = int(sizes) if isinstance(sizes, bool) else sizes  # the tracer refuses a bool
        return torch.scalar_tensor(number, dtype=dtype, device=device)
    if is_static(sizes) and not by_tracer():  # which would warn of a constant
        return torch.tensor(sizes, dtype=dtype, device=device)
    return torch.stack([size_tensor(size, device, dtype) for size in sizes])


def ceil_div(size: Size, divisor: Size) -> Size:
    """`size / divisor` rounded up, for `size >= 0`.

    Not `-(-size // divisor)`: ONNX's integer division truncates toward zero.
    """
    return (size + (divisor - 1)) // divisor


def size_min(a: Size, b: Size) -> Size:
    """The smaller of two sizes, without a branch."""
    if isinstance(a, torch.Tensor) or isinstance(b, torch.Tensor):
        return _choose(size_tensor(a) < size_tensor(b), a, b)
    return torch.sym_min(a, b)


def size_max(a: Size, b: Size) -> Size:
    """The larger of two sizes, without a branch."""
    if isinstance(a, torch.Tensor) or isinstance(b, torch.Tensor):
        return _choose(size_tensor(a) > size_tensor(b), a, b)
    return torch.sym_max(a, b)


def _choose(condition: torch.Tensor, a: Size, b: Size) -> torch.Tensor:
    # Min and Max take no integers before opset 12.
    return torch.where(condition, size_tensor(a), size_tensor(b))
