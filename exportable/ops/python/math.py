"""The functions of `math`, for numbers computed from sizes: `ops.math.sqrt(height * width)`."""

import math
from collections.abc import Callable
from typing import Any

from exportable.ops.python.scalars import evaluate
from exportable.torch_internals import scripted_as

__all__ = ["cos", "exp", "fabs", "log", "log2", "log10", "pow", "sin", "sqrt"]


def _traceable(function: Callable[..., float]) -> Callable[..., Any]:
    def traceable(*args: Any) -> Any:
        return evaluate(function, *args)

    traceable.__name__ = traceable.__qualname__ = function.__name__
    traceable.__doc__ = f"`math.{function.__name__}`, in a form that stays in the graph."
    return scripted_as(f"aten::{function.__name__}")(traceable)


cos = _traceable(math.cos)
exp = _traceable(math.exp)
fabs = _traceable(math.fabs)
log = _traceable(math.log)
log2 = _traceable(math.log2)
log10 = _traceable(math.log10)
pow = _traceable(math.pow)
sin = _traceable(math.sin)
sqrt = _traceable(math.sqrt)
