"""Conditions, in the three forms that they take: a bool, a `SymBool` and a tensor."""

from typing import Any

import torch

from exportable.capture.traced_float import is_traced
from exportable.ops.flow.memory import Holder
from exportable.torch_internals import surely


def truth(value: Any) -> Any:
    """`bool(value)`, without freezing it."""
    if isinstance(value, Holder):
        value = value.size()
    if not is_traced(value):
        return bool(value)
    if isinstance(value, torch.Tensor) and value.ndim:
        value = value.reshape(())
    if not isinstance(value, torch.SymBool) and getattr(value, "dtype", None) != torch.bool:
        value = value != 0
    if isinstance(value, torch.SymBool):
        return True if surely(value) else False if surely(torch.sym_not(value)) else value
    return value


def is_false(value: Any) -> Any:
    """`not value`."""
    value = truth(value)
    return ~value if isinstance(value, torch.Tensor) else torch.sym_not(value)


def as_flag(condition: Any) -> torch.Tensor:
    if isinstance(condition, torch.Tensor):
        return condition
    number = int(condition) if isinstance(condition, bool) else condition  # as the tracer wants
    return torch.scalar_tensor(number, dtype=torch.bool, device="cpu")


def combined(a: Any, b: Any, either: bool) -> Any:
    """`a or b`, or without `either`, `a and b`."""
    a, b = truth(a), truth(b)
    if isinstance(a, bool) or isinstance(b, bool):
        known, other = (a, b) if isinstance(a, bool) else (b, a)
        return known if known is either else other
    if isinstance(a, torch.Tensor) or isinstance(b, torch.Tensor):
        a, b = as_flag(a), as_flag(b)
    return a | b if either else a & b
