"""Python's `and`, `or`, `any`, `all`, `in` and `==` on shapes, as conditions that can be traced."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from exportable.capture.recording import is_tracing
from exportable.capture.traced_float import is_traced, is_traced_size
from exportable.ops.flow.branches import decided
from exportable.ops.flow.record import Place
from exportable.ops.flow.truth import combined, is_false, truth
from exportable.torch_internals import is_undecidable

Part = Callable[[], Any]
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "in": lambda a, b: operator.contains(b, a),
    "not in": lambda a, b: not operator.contains(b, a),
}


def all_of(*parts: Part, harmless: bool = False) -> Any:
    """`a() and b() and ...`. If they are `harmless`, the graph may compute all of them."""
    return _chain(parts, False, harmless)


def any_of(*parts: Part, harmless: bool = False) -> Any:
    """`a() or b() or ...`."""
    return _chain(parts, True, harmless)


def _chain(parts: tuple[Part, ...], either: bool, harmless: bool) -> Any:
    place, result = Place(), parts[0]()
    for part in parts[1:]:
        test = truth(result)
        if harmless and place.wants(test):
            result = combined(test, part(), either)
        elif place.wants(test):
            arms = (lambda: either), (lambda part=part: truth(part()))
            result = decided(place, test, *(arms if either else arms[::-1]))
        else:
            outcome = place.python(bool, test)
            place.note(outcome)
            if outcome is either:
                return outcome if is_traced(result) else result
            result = part()
    return result


def quantified(function: Any, parts: Iterable[Any]) -> Any:
    """`any(parts)` or `all(parts)`."""
    if function not in (any, all) or not is_tracing() or is_traced(parts):
        return Place().python(function, parts)
    either = function is any
    result = not either
    for part in parts:
        if (result := combined(result, part, either)) is either:
            break
    return result


def compared(a: Any, symbol: str, b: Any) -> Any:
    """`a == b` or `a in b`, or their opposites, where shapes or sizes may be compared."""
    if symbol.endswith("in") and _is_sizes(b) and _is_sizes([a]) and _any_traced([a, *b]):
        equal = functools.reduce(lambda r, item: combined(r, a == item, True), b, False)
    elif symbol[1] == "=" and _is_sizes(a) and _is_sizes(b) and _any_traced([*a, *b]):
        equal = isinstance(a, list) == isinstance(b, list) and len(a) == len(b)
        for x, y in zip(a, b, strict=True) if equal else ():
            equal = combined(equal, x == y, False)
    else:
        return Place().python(_COMPARISONS[symbol], a, b)
    return equal if symbol in ("==", "in") else is_false(equal)


def _is_sizes(value: Any) -> bool:
    is_sequence = isinstance(value, (tuple, list))
    return is_sequence and all(isinstance(n, int) or is_traced_size(n) for n in value)


def _any_traced(values: list[Any]) -> bool:
    return any(map(is_traced, values))


def checked(test: Callable[[], bool], passing: bool) -> bool:
    """The `test` of an assertion, or `passing` where the trace can't know."""
    try:
        return test()
    except Exception as error:
        if is_undecidable(error):
            return passing
        raise
