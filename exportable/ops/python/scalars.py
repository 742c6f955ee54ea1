"""Python's number functions, in forms that stay in the graph. Fixed code calls these.

Outside an export each does just what the builtin does, and returns a plain number. TorchScript
compiles each as that builtin.
"""

# mypy: disable-error-code="no-redef, empty-body"

import functools
import math
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import torch

from exportable.capture.recording import is_tracing
from exportable.capture.sites import at_users_line
from exportable.capture.sizes import Size, size_max, size_min
from exportable.capture.traced_float import TracedFloat, as_size, is_real, is_traced
from exportable.ops.python.conditions import any_of, select
from exportable.torch_internals import script_overload, scripted_as

_ROUNDING = {"ceil": "ceil", "floor": "floor", "trunc": "trunc"}
_ROUNDING |= dict.fromkeys(("around", "rint", "round"), "round")
_REAL = {name: name for name in ("cos", "exp", "log", "log10", "log2", "sin", "sqrt")}
_REAL |= {"fabs": "abs", "pow": "pow", "power": "pow"}


@scripted_as("aten::Float")
def to_float(value: Any) -> Any:
    """`float(value)`, for a size or a tensor with one element.

    In a graph, arithmetic on the result keeps Python's double precision, and `round`, `math.ceil`,
    `math.floor` and `to_int` turn it back into a size: `math.ceil(to_float(height) * 0.7)`.
    """
    return TracedFloat.of(value) if is_traced(value) else _plainly(float, value)


@scripted_as("aten::Int")
def to_int(value: Any) -> Size:
    """`int(value)`, for arithmetic on sizes or a tensor with one element."""
    if not is_traced(value):
        return _plainly(int, value)
    if isinstance(value, torch.Tensor):
        whole = value if value.dtype == torch.int64 else value.detach().long()
        return as_size(whole.reshape(()) if whole.ndim else whole)
    if isinstance(value, torch.SymBool):
        return select(value, 1, 0)
    return TracedFloat.of(value).rounded("trunc")


@scripted_as("aten::item")
def item(value: Any) -> Any:
    """`value.item()`, for a tensor with one element."""
    if not (isinstance(value, torch.Tensor) and is_traced(value)):
        return value if is_traced(value) else value.item()
    if value.dtype == torch.bool:
        return value.reshape(())
    return to_float(value) if value.is_floating_point() else to_int(value)


@scripted_as("aten::len")
def length(value: Any) -> Size:
    """`len(value)`, where `value` may or may not be a tensor."""
    return (
        value.shape[0] if isinstance(value, torch.Tensor) and value.ndim else _plainly(len, value)
    )


@script_overload
def ceil_div(size: int, divisor: int) -> int: ...
@script_overload
def ceil_div(size: float, divisor: float) -> float: ...  # noqa: F811
@script_overload
def ceil_div(size: int, divisor: float) -> float: ...  # noqa: F811
@script_overload
def ceil_div(size: float, divisor: int) -> float: ...  # noqa: F811
def ceil_div(size: Size, divisor: Size) -> Size:  # noqa: F811
    """`-(-size // divisor)`, for a positive divisor. ONNX's own division rounds toward zero."""
    if not torch.jit.is_scripting():  # noqa: SIM102
        if is_traced(size) or is_traced(divisor):
            return math.ceil(TracedFloat.of(size) / divisor)
    return -(-size // divisor)


@scripted_as("prim::min")
def minimum(*values: Any) -> Any:
    """`min(*values)`, for sizes and numbers."""
    return _extreme(min, values)


@scripted_as("prim::max")
def maximum(*values: Any) -> Any:
    """`max(*values)`, for sizes and numbers."""
    return _extreme(max, values)


def _extreme(builtin: Callable[..., Any], values: Any) -> Any:
    values = list(values[0] if len(values) == 1 else values)
    if not any(map(is_traced, values)):
        return at_users_line(builtin, values) if is_tracing() else builtin(values)
    # No limit, as in `min(width, math.inf)`, must not turn a size into a float.
    never = math.inf if builtin is min else -math.inf
    values = [value for value in values if not (isinstance(value, float) and value == never)]
    if any(torch.is_tensor(value) and value.ndim for value in values):
        return at_users_line(builtin, values)
    if any(map(is_real, values)):
        function = torch.minimum if builtin is min else torch.maximum
        return TracedFloat(functools.reduce(function, (TracedFloat.of(v).tensor for v in values)))
    sizes = map(to_int, values)
    return functools.reduce(size_min if builtin is min else size_max, sizes)


def evaluate(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, for a function of `math` or `numpy` on sizes, or for `any` and `all`.

    Knows rounding, `sqrt`, `exp`, the logarithms, `pow`, `sin`, `cos`, `prod`, `min`, `max` and
    `clip`: `evaluate(math.sqrt, tokens)`. Any other function is called as it is.
    """
    args = tuple(list(arg) if isinstance(arg, Iterator) else arg for arg in args)
    values = [v for arg in args for v in (arg if isinstance(arg, (list, tuple)) else [arg])]
    name = getattr(function, "__name__", "")
    if not any(map(is_traced, values)):
        return _plainly(function, *args)
    if name in _ROUNDING and len(values) == 1:
        whole = TracedFloat.of(values[0]).rounded(_ROUNDING[name])
        is_numpy = getattr(function, "__module__", None) not in ("math", "builtins")
        return TracedFloat.of(whole) if is_numpy and is_real(values[0]) else whole
    if name in _REAL:
        first, *rest = (TracedFloat.of(value).tensor for value in values)
        if name == "log" and rest:
            return TracedFloat(first.log() / rest[0].log())
        return TracedFloat(getattr(first, _REAL[name])(*rest))
    match name:
        case "prod":
            return math.prod(values[1:], start=values[0])
        case "amin" | "min" | "minimum":
            return minimum(values)
        case "amax" | "max" | "maximum":
            return maximum(values)
        case "clip" if len(values) == 3 and not any(value is None for value in values):
            return minimum(maximum(values[:2]), values[2])
        case "any":
            return any_of(values)
        case "all":
            return select(any_of([select(value, False, True) for value in values]), False, True)
    return at_users_line(function, *args)


def _plainly(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`. torch.fx records calls of `math` only where the user's code makes them."""
    for arg in args:
        if isinstance(arg, torch.fx.Proxy):
            return arg.tracer.create_proxy("call_function", function, args, {})
    return function(*args)


def size_cache(cache: MutableMapping[Any, Any]) -> Any:
    """`cache`, a dict keyed by sizes. While tracing, an empty stand-in that takes traced keys."""
    return _Scratch() if is_tracing() else cache


class _Scratch:
    def __init__(self) -> None:
        # Each entry keeps its key, and with it the ids in it, alive.
        self._entries: dict[Any, tuple[Any, Any]] = {}

    def _identity(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return tuple(map(self._identity, key))
        return (None, id(key)) if is_traced(key) else key

    def __contains__(self, key: Any) -> bool:
        return self._identity(key) in self._entries

    def __getitem__(self, key: Any) -> Any:
        return self._entries[self._identity(key)][1]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._entries[self._identity(key)] = key, value
