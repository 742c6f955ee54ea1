"""`int`, `float` and rounding of a size, where the source does not show that a fix is safe.

These look at the value that they are given. They run only in an export's second try, which is
kept only if it is right where the first was not.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from exportable.capture.traced_float import TracedFloat, is_traced_size
from exportable.ops.flow.record import Place
from exportable.ops.python import scalars

_THROUGH_EVALUATE = (math.ceil, math.floor, math.sqrt, round)


def converted(function: Callable[..., Any], value: Any) -> Any:
    """`function(value)`. A float32 stays frozen: it would round otherwise than Python's float."""
    place = Place()
    if isinstance(value, TracedFloat) or (is_traced_size(value) and place.wants(value)):
        if function is int or function is float:
            return scalars.to_int(value) if function is int else scalars.to_float(value)
        if any(function is known for known in _THROUGH_EVALUATE):
            return scalars.evaluate(function, value)
    result = place.python(function, value)
    if isinstance(result, (int, float)):
        place.note(result)
    return result


def arithmetic(name: str, left: Any, right: Any) -> Any:
    """`operator.NAME(left, right)`, in double precision if it makes a float of a size."""
    place, operands = Place(), (left, right)
    sizes = list(filter(is_traced_size, operands))
    are_numbers = all(is_traced_size(n) or isinstance(n, (int, float)) for n in operands)
    is_float = name == "truediv" or any(isinstance(n, float) for n in operands)
    if are_numbers and is_float and place.wants(*sizes):
        left = TracedFloat.of(left)
    return place.python(getattr(operator, name), left, right)
