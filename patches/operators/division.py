"""Floor division under the tracer."""

from typing import Any

import torch
from torch import Tensor

from exportable.capture.sizes import settle
from exportable.capture.trace import never_negative
from exportable.ops.operators import views

from ._support import name_of, named, operator_patch, tracer


@operator_patch(
    "floor_divide",
    *named("floor_divide floor_divide_ __floordiv__ __rfloordiv__ __ifloordiv__"),
    when=tracer,
)
def floor_divide(operator: Any, input: Any, other: Any) -> Any:
    """The tracer rounds `//` toward zero, which is wrong for negative numbers.

    A division whose operands are plainly not negative, such as `height // 2`, is left as it is.
    """
    name = name_of(operator)
    a, b = (other, input) if name == "__rfloordiv__" else (input, other)
    if not all(isinstance(x, (Tensor, int, float)) for x in (a, b)):
        return NotImplemented
    if all(never_negative(settle(x)) for x in (a, b)):
        return NotImplemented
    if torch.result_type(a, b).is_floating_point:
        result = (a / b).floor()
    else:
        result = torch.floor_divide(a - a % b, b)  # exact, so the direction doesn't matter
    if name not in ("floor_divide_", "__ifloordiv__"):
        return result
    views.write(input, result)
    return input
