"""Sizes, in the three forms that they take: plain, traced and symbolic.

Eagerly a size is an `int`. Under the tracer it is a 0-d int64 tensor, static or not. Under dynamo
it is a `SymInt` if it may vary, and an `int` if not.
"""

from typing import Any, TypeAlias

import torch

from exportable.capture.export_call import current_export

#: An `int`, a `torch.SymInt` or a 0-d tensor. Type checkers can't follow arithmetic on that union.
Size: TypeAlias = Any


def settle(size: Size) -> Size:
    """`size` as a plain `int` if it cannot vary in this export, else unchanged.

    Only for a value computed from sizes alone, never for one computed from a tensor's contents.
    """
    if isinstance(size, torch.Tensor) and not current_export().dynamic:
        return int(size)
    return size


def shape_of(x: torch.Tensor) -> tuple[Size, ...]:
    """`x.shape`, with a plain `int` for each size that is known not to vary."""
    return tuple(settle(size) for size in x.shape)


def is_static(*sizes: Size) -> bool:
    """Whether Python may branch on all of `sizes` without freezing anything into the graph."""
    return not any(isinstance(size, (torch.Tensor, torch.SymInt)) for size in sizes)


def size_tensor(size: Size, device: torch.device | None = None) -> torch.Tensor:
    """`size` as a 0-d int64 tensor that follows the input's shape in the graph.

    It is on the CPU by default, as the tracer's own sizes are, so that any two can be stacked.
    """
    if isinstance(size, torch.Tensor):
        return size.to(device=device or "cpu", dtype=torch.int64)
    return torch.scalar_tensor(size, dtype=torch.int64, device=device or "cpu")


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
