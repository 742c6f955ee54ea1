"""Choices that stay in the graph, where an `if` would be decided once, by the example."""

# mypy: disable-error-code="no-redef, empty-body"

import functools
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from exportable.capture.recording import by_tracer, is_tracing
from exportable.capture.reporting import report
from exportable.capture.sites import at_users_line
from exportable.capture.sizes import example_value, size_tensor
from exportable.capture.trace import from_sizes
from exportable.capture.traced_float import TracedFloat, as_size, is_real, is_traced
from exportable.ops.python import sized
from exportable.torch_internals import script_overload, untraced


# TorchScript has no generic functions.
@script_overload
def select(condition: Any, if_true: int, if_false: int) -> int: ...
@script_overload
def select(condition: Any, if_true: float, if_false: float) -> float: ...  # noqa: F811
@script_overload
def select(condition: Any, if_true: bool, if_false: bool) -> bool: ...  # noqa: F811
def select(condition: Any, if_true: Any, if_false: Any) -> Any:  # noqa: F811
    """`if_true if condition else if_false`, for numbers, sequences of them, or two like tensors.

    `condition` compares sizes, or is a tensor with one element. Combine several with `&` and `|`.
    Sequences have one length, and tensors one shape and dtype. In TorchScript it takes numbers.
    """
    if not torch.jit.is_scripting():
        return _select(condition, if_true, if_false)
    if isinstance(condition, torch.Tensor):
        return if_true if bool(condition) else if_false
    assert isinstance(condition, bool)
    return if_true if condition else if_false


def _select(condition: Any, if_true: Any, if_false: Any) -> Any:
    if not is_traced(condition):
        return if_true if condition else if_false
    arms = (if_true, if_false)
    if all(isinstance(arm, (list, tuple)) for arm in arms) and len(if_true) == len(if_false):
        chosen = [select(condition, a, b) for a, b in zip(*arms, strict=True)]
        return chosen if isinstance(if_true, list) else tuple(chosen)
    if all(map(torch.is_tensor, arms)) and _are_alike(*arms):
        mask = _as_mask(condition).to(if_true.device)
        if if_true.dtype == torch.bool:  # onnxruntime has no Where for booleans
            return (mask & if_true) | (~mask & if_false)
        return torch.where(mask, if_true, if_false)
    if not all(map(_is_number, arms)):
        _report_unlike(condition)
        return if_true if _decided(condition) else if_false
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


def branch(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`if_true() if condition else if_false()`, for results that `select` takes.

    Eagerly only one function runs. The graph computes both results and keeps one. If one of them
    raises on the example, the condition is decided there, as by an `if`.
    """
    if is_traced(condition) and (a := _tried(if_true)) and (b := _tried(if_false)):
        return select(condition, *a, *b)
    return if_true() if _decided(condition) else if_false()


def _tried(function: Callable[[], Any]) -> list[Any]:
    """A list of what `function` returns, or an empty one if it raises."""
    if by_tracer():
        # An operator that raises ruins the trace, so they are first tried outside it.
        try:
            with untraced():
                function()
        except (RuntimeError, IndexError):
            return []
        except Exception:  # Python's own, on sizes that are plain only out here
            pass
    try:
        return [function()]
    except Exception:
        if is_tracing():
            return []
        raise


def _decided(condition: Any) -> bool:
    return at_users_line(bool, condition) if is_traced(condition) else bool(condition)


def _are_alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    if (a.ndim, a.dtype, a.device) != (b.ndim, b.dtype, b.device):
        return False
    pairs = zip(map(example_value, a.shape), map(example_value, b.shape), strict=True)
    return all(m == n or m is None or n is None for m, n in pairs)


def _report_unlike(condition: Any) -> None:
    if by_tracer() and torch.is_tensor(condition) and not from_sizes(condition):
        report(
            "frozen-value",
            "the two sides of this condition differ in dtype or shape, so the graph holds only "
            "the side that the example's values took",
            "Give both sides one dtype and shape, as by converting to float before the condition.",
        )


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
    chosen = select(condition, list(amounts), list(idle))
    if result := _tried(lambda: function(x, chosen, *args, **kwargs)):
        return result[0]
    return function(x, amounts, *args, **kwargs) if _decided(condition) else x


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


def _is_number(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.ndim == 0
    return is_traced(value) or isinstance(value, numbers.Real)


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
