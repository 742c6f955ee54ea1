"""Python's own functions, where they make or take what a branch tests or a loop runs over."""

import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from exportable.capture.traced_float import is_traced, is_traced_size
from exportable.ops.flow.conditions import all_of, compared
from exportable.ops.flow.lists import Rows, Table, as_rows, successor
from exportable.ops.flow.loops import collect, for_each
from exportable.ops.flow.record import Place
from exportable.ops.flow.sequences import Turns, counted, length_of, turns_of
from exportable.ops.flow.truth import truth
from exportable.ops.python import scalars

_ON_NUMBERS: dict[Any, Callable[..., Any]] = {
    bool: truth,
    float: scalars.to_float,
    int: scalars.to_int,
    min: scalars.minimum,
    max: scalars.maximum,
    **{f: functools.partial(scalars.evaluate, f) for f in (math.ceil, math.floor, round)},
}


def lazily(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, in a form that stays in the graph if there is one."""
    place = Place()
    result = counted(place, function, *args, **kwargs)
    if result is None:
        result = _of_two_tensors(place, function, args, kwargs)
    if result is None and not kwargs:
        result = _of_items(place, function, *args) if args else _of_tensor(place, function)
    if result is None and not kwargs and args:
        result = _of_numbers(place, function, *args)
    if result is None:
        result = place.python(functools.partial(function, **kwargs), *args)
        if isinstance(result, (int, float)):
            place.note(result)
        elif getattr(function, "__name__", "") == "tolist":
            place.note(len(result))
    return result


def _of_two_tensors(place: Place, function: Any, args: Any, kwargs: Any) -> Any:
    """`equal` and `allclose` give a Python bool."""
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    given = (owner, *args) if isinstance(owner, torch.Tensor) else args
    if name not in ("allclose", "equal") or len(given) < 2:
        return None
    if not all(map(torch.is_tensor, given[:2])) or not place.wants(*given[:2]):
        return None
    if name == "allclose":
        return torch.isclose(*given, **kwargs).all()
    a, b = given
    return all_of(lambda: compared(a.shape, "==", b.shape), lambda: (a == b).all())


def _of_tensor(place: Place, method: Any) -> Any:
    x, name = getattr(method, "__self__", None), getattr(method, "__name__", "")
    if not isinstance(x, torch.Tensor) or name not in ("item", "tolist") or not place.wants(x):
        return None
    if name == "item":
        return scalars.item(x)
    turns = turns_of(x, place) if x.ndim == 1 else None
    plain = functools.partial(place.python, method)
    if turns is None:
        return None
    return Turns(turns.count, lambda i: scalars.item(turns.at(i)), plain)


def _of_items(place: Place, function: Any, first: Any, *rest: Any) -> Any:
    rows, is_length = as_rows(first), function is len or function is scalars.length
    if is_length and isinstance(first, torch.Tensor) and first.ndim:
        return length_of(place, first, 0)
    if isinstance(successor(first), Table):
        first = turns_of(first, place)
    if rows is None and not isinstance(first, Turns):
        return None
    if is_length:
        return first.count if rows is None else rows.size()
    if function is list or function is tuple:
        if rows is not None:
            return Rows(rows.contents)
        return collect(first, lambda holder, item: holder.items.append(item))
    if function is sum:
        total = SimpleNamespace(value=rest[0] if rest else 0)
        for_each(first, lambda item: setattr(total, "value", total.value + item))
        return total.value
    return None


def _of_numbers(place: Place, function: Any, *args: Any) -> Any:
    replacement = next((new for old, new in _ON_NUMBERS.items() if old is function), None)
    extreme = function is min or function is max
    values = args[0] if extreme and isinstance(args[0], (tuple, list)) else args
    if replacement is None or len(values) < 1 + extreme:
        return None
    if (not extreme and len(args) > 1) or (values is not args and len(args) > 1):
        return None
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    if extreme and not all(map(is_traced_size, tensors)):
        return None
    numbers = all(is_traced(value) or isinstance(value, (int, float)) for value in values)
    return replacement(*args) if numbers and place.wants(*values) else None


def unzipped(function: Callable[..., Any], items: Any, **strict: bool) -> Any:
    """`zip(*items)`."""
    if function is zip and isinstance(items, Turns):
        items = lazily(list, items)
    if function is zip and isinstance(table := successor(items), Table):
        return iter([lazily(tuple, column) for column in table.columns])
    return function(*Place().python(tuple, items), **strict)


def own(value: Any) -> Any:
    """Before `value += ...`: a traced size is a tensor, but other names for it must not change."""
    return value.clone() if isinstance(value, torch.Tensor) and is_traced_size(value) else value
