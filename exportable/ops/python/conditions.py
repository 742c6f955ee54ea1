"""Choices that stay in the graph, where an `if` would be decided once, by the example."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from exportable.capture.recording import is_tracing
from exportable.capture.sizes import size_tensor
from exportable.capture.traced_float import TracedFloat, as_size, is_traced
from exportable.ops.python import sized


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true if condition else if_false`, for two numbers or two equally long sequences of them.

    `condition` compares sizes, or is a tensor with one element. Combine several with `&` and `|`.
    """
    if not is_traced(condition):
        return if_true if condition else if_false
    arms = (if_true, if_false)
    if all(isinstance(arm, (list, tuple)) for arm in arms) and len(if_true) == len(if_false):
        chosen = [select(condition, a, b) for a, b in zip(*arms, strict=True)]
        return chosen if isinstance(if_true, list) else tuple(chosen)
    if not all(map(_is_number, arms)):
        return if_true if condition else if_false
    if not any(map(is_traced, arms)) and if_true == if_false:
        return if_true
    if all(map(_is_truth, arms)):
        if if_true is True and if_false is False:
            return condition
        return select(condition, *(select(arm, 1, 0) for arm in arms)) != 0
    if any(map(is_real, arms)):
        a, b = (TracedFloat.of(arm).tensor for arm in arms)
        return TracedFloat(torch.where(_as_mask(condition), a, b))
    if isinstance(condition, torch.SymBool) and not any(map(torch.is_tensor, arms)):
        return if_false + (if_true - if_false) * _as_flag(condition)
    first, second = (size_tensor(arm).reshape(()) for arm in arms)
    return as_size(torch.where(_as_mask(condition), first, second))


def branch(
    condition: Any, if_true: Callable[[], torch.Tensor], if_false: Callable[[], torch.Tensor]
) -> torch.Tensor:
    """`if_true() if condition else if_false()`, for two tensors of one shape and dtype.

    Eagerly only one function runs. The graph computes both results and keeps one.
    """
    if not is_traced(condition):
        return if_true() if condition else if_false()
    a, b = if_true(), if_false()
    if not (torch.is_tensor(a) and torch.is_tensor(b)) or (a.ndim, a.dtype) != (b.ndim, b.dtype):
        return a if condition else b
    mask = _as_mask(condition).to(a.device)
    # onnxruntime has no Where for booleans.
    return (mask & a) | (~mask & b) if a.dtype == torch.bool else torch.where(mask, a, b)


def apply_if(
    condition: Any, function: Callable[..., Any], x: torch.Tensor, *args: Any, **kwargs: Any
) -> torch.Tensor:
    """`function(x, *args, **kwargs) if condition else x`, for a pad, a resize or a roll.

    `function` is `F.pad`, `F.interpolate` with `size=`, or `torch.roll`. The graph always runs it,
    with amounts that make it change nothing when `condition` is false.
    """
    if not is_traced(condition):
        return function(x, *args, **kwargs) if condition else x
    if function not in _AMOUNTS:
        raise ValueError(f"apply_if takes F.pad, F.interpolate or torch.roll, not {function!r}")
    keyword = _AMOUNTS[function]
    amounts, args = (args[0], args[1:]) if args else (kwargs.pop(keyword, None), ())
    if amounts is None:
        raise ValueError(f"apply_if needs the argument {keyword!r} of {function.__name__}")
    if not isinstance(amounts, (list, tuple)):
        amounts = [amounts] * (x.ndim - 2 if keyword == "size" else 1)
    idle = x.shape[2:] if keyword == "size" else [0] * len(amounts)
    function = sized.roll if keyword == "shifts" else function
    return function(x, select(condition, list(amounts), list(idle)), *args, **kwargs)


_AMOUNTS: dict[Any, str] = {
    F.pad: "pad",
    F.interpolate: "size",
    F.upsample: "size",
    torch.roll: "shifts",
    sized.roll: "shifts",
}


def differs(a: Any, b: Any) -> Any:
    """`a != b` for two shapes, as a condition for `select`, `branch` and `apply_if`."""
    alike = any(isinstance(a, kind) and isinstance(b, kind) for kind in (tuple, list))
    if not is_tracing() or not alike:
        return a != b
    return len(a) != len(b) or any_of([x != y for x, y in zip(a, b, strict=True)])


def any_of(conditions: Sequence[Any]) -> Any:
    if any(condition for condition in conditions if not is_traced(condition)):
        return True
    traced = [c if _is_truth(c) else c != 0 for c in conditions if is_traced(c)]
    return functools.reduce(operator.or_, traced) if traced else False


def is_real(number: Any) -> bool:
    if isinstance(number, torch.Tensor):
        return number.is_floating_point()
    return isinstance(number, (float, torch.SymFloat, TracedFloat))


def _is_number(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.ndim == 0
    return is_traced(value) or hasattr(value, "__float__")


def _is_truth(value: Any) -> bool:
    return isinstance(value, (bool, torch.SymBool)) or getattr(value, "dtype", None) == torch.bool


def _as_mask(condition: Any) -> torch.Tensor:
    condition = condition if _is_truth(condition) else condition != 0
    if isinstance(condition, torch.SymBool):
        return torch.scalar_tensor(condition, dtype=torch.bool)
    return condition.reshape(()) if condition.ndim else condition


def _as_flag(condition: torch.SymBool) -> Any:
    """1 or 0."""
    if torch.__version__ < "2.11":  # which can't translate sym_ite
        return as_size(_as_mask(condition).long())
    return torch.sym_ite(condition, 1, 0)
