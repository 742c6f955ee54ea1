"""A Python float whose value is only known when the graph runs.

Both exporters do float arithmetic on sizes in float32, where `int(h * 0.7)` is not what Python
gets at some sizes. This class does it in integers where that provably rounds alike, and else in
float64 tensors of shape `[1]`: the tracer narrows 0-d ones. All are on the CPU, as sizes are.
"""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import torch

from exportable.capture.recording import by_dynamo, by_tracer
from exportable.capture.sites import at_users_line
from exportable.capture.sizes import Size, ceil_div, size_tensor
from exportable.torch_internals import assume, is_fake, surely, tree_leaves, tree_map

_SMALL = 1024
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "truediv": operator.truediv,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "remainder": operator.mod,
    "pow": operator.pow,
}


class Ratio(NamedTuple):
    """A fraction that gives the same whole number as the float does, however it is rounded."""

    top: Size
    bottom: Size
    #: Whether the float is this very fraction, as it is if `bottom` is a power of two.
    exact: bool


def is_traced(value: Any) -> bool:
    """Whether turning `value` into a Python number would freeze it into a graph."""
    if isinstance(value, torch.Tensor):
        return by_tracer() or (by_dynamo() and is_fake(value))
    return isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool, TracedFloat))


def is_traced_size(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return by_tracer() and value.ndim == 0 and value.dtype == torch.int64
    return isinstance(value, torch.SymInt)


def is_real(number: Any) -> bool:
    if isinstance(number, torch.Tensor):
        return number.is_floating_point()
    return isinstance(number, (float, torch.SymFloat, TracedFloat))


def _binary(function: Callable[[Any, Any], Any], swapped: bool = False) -> Any:
    def method(self: "TracedFloat", other: Any) -> Any:
        a: Any
        b: Any
        if isinstance(other, torch.Tensor) and not is_traced_size(other):
            a, b = self.beside(other), other
        else:
            a, b = self, TracedFloat.of(other)
        a, b = (b, a) if swapped else (a, b)
        if isinstance(a, torch.Tensor):
            return function(a, b)
        result = function(a.tensor, b.tensor)
        if result.dtype == torch.bool:
            return result.reshape(())
        return TracedFloat(result, _combined(function, a, b))

    return method


class TracedFloat:
    def __init__(self, tensor: torch.Tensor, ratio: Ratio | None = None) -> None:
        self.tensor = tensor
        self.ratio = ratio
        #: Of a constant: the fraction that it acts as when it multiplies a whole number.
        self.factor: Fraction | None = None

    @classmethod
    def of(cls, value: Any) -> "TracedFloat":
        if isinstance(value, TracedFloat):
            return value
        if is_traced_size(value):
            return cls(size_tensor(value).reshape(1).double(), Ratio(value, 1, True))
        if isinstance(value, torch.Tensor):
            return cls(value.detach().reshape(1).to("cpu", torch.float64))
        if isinstance(value, torch.SymFloat):
            return cls(torch.scalar_tensor(value, device="cpu").reshape(1).double())
        result = cls(torch.tensor([float(value)], dtype=torch.float64, device="cpu"))
        if math.isfinite(value):
            true = Fraction(float(value))
            near = true.limit_denominator(_SMALL)
            if near == true and abs(true) < 2**31:
                result.ratio = Ratio(true.numerator, true.denominator, True)
            elif near and abs(true / near - 1) <= Fraction(1, 2**54):
                result.factor = near  # so close that no product is rounded away from a whole number
        return result

    def beside(self, other: torch.Tensor | None) -> torch.Tensor:
        """As a 0-d tensor that gives, with `other`, the dtype that a float would."""
        floating = other is not None and other.is_floating_point()
        dtype = other.dtype if other is not None and floating else torch.get_default_dtype()
        return self.tensor.to(dtype).reshape(())

    def rounded(self, mode: str) -> Size:
        """A size, by "floor", "ceil", "trunc" or "round" (to even)."""
        if self.ratio and (whole := _rounded_ratio(self.ratio, mode)) is not None:
            return whole
        # The cast truncates.
        tensor = self.tensor if mode == "trunc" else getattr(self.tensor, mode)()
        return as_size(tensor.long().reshape(()))

    __add__, __radd__ = _binary(operator.add), _binary(operator.add, True)
    __sub__, __rsub__ = _binary(operator.sub), _binary(operator.sub, True)
    __mul__, __rmul__ = _binary(operator.mul), _binary(operator.mul, True)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _binary(operator.truediv, True)
    __pow__, __rpow__ = _binary(operator.pow), _binary(operator.pow, True)
    __lt__, __le__ = _binary(operator.lt), _binary(operator.le)
    __gt__, __ge__ = _binary(operator.gt), _binary(operator.ge)
    __eq__, __ne__ = _binary(operator.eq), _binary(operator.ne)
    # Makes numpy scalars leave arithmetic to this class.
    __array_priority__ = 1000

    def __floordiv__(self, other: Any) -> Any:
        return _floored(self / other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _floored(other / self)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __neg__(self) -> "TracedFloat":
        return 0 - self

    def __pos__(self) -> "TracedFloat":
        return self

    def __abs__(self) -> "TracedFloat":
        return TracedFloat(self.tensor.abs())

    def __floor__(self) -> Size:
        return self.rounded("floor")

    def __ceil__(self) -> Size:
        return self.rounded("ceil")

    def __trunc__(self) -> Size:
        return self.rounded("trunc")

    def __round__(self, digits: int | None = None) -> Any:
        return self.rounded("round") if digits is None else round(float(self), digits)

    # These three freeze the value, as they would have without this class.
    def __float__(self) -> float:
        return at_users_line(float, self.tensor)

    def __int__(self) -> int:
        return at_users_line(int, self.rounded("trunc"))

    def __bool__(self) -> bool:
        return at_users_line(bool, self != 0)

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if by_tracer() else "<traced float>"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        arithmetic = _ARITHMETIC.get(getattr(func, "__name__", "").strip("_"))
        if arithmetic and len(args) == 2 and not kwargs and is_traced_size(args[0]):
            return arithmetic(cls.of(args[0]), args[1])
        if func is torch.arange and args and not {"end", "step", "out"} & {*(kwargs or ())}:
            return _arange(*args, **(kwargs or {}))
        other = next((x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)), None)
        args, kwargs = tree_map(
            lambda x: x.beside(other) if isinstance(x, cls) else x, (args, kwargs or {})
        )
        return func(*args, **kwargs)


def as_size(whole: torch.Tensor) -> Size:
    """A 0-d int64 tensor in the form that sizes take under the exporter in use."""
    return whole if by_tracer() else whole.item()


def _arange(*bounds: Any, dtype: Any = None, **options: Any) -> torch.Tensor:
    """`torch.arange`, whose number of steps torch works out in float64."""
    start, end, step = map(
        TracedFloat.of, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    )
    count = as_size(((end.tensor - start.tensor) / step.tensor).ceil().long().reshape(()))
    if isinstance(count, torch.SymInt):
        assume(count >= 0)
    places = torch.arange(count, **options).double()
    values = start.tensor.to(places.device) + places * step.tensor.to(places.device)
    return values.to(dtype or torch.get_default_dtype())


def _floored(value: Any) -> Any:
    if not isinstance(value, TracedFloat):
        return value.floor()
    return TracedFloat.of(value.rounded("floor"))


def _combined(function: Any, left: TracedFloat, right: TracedFloat) -> Ratio | None:
    if function in (operator.add, operator.mul) and (left.factor or _is_whole(left.ratio)):
        left, right = right, left
    if function is operator.mul:
        for whole, factor in ((left.ratio, right.factor), (right.ratio, left.factor)):
            if whole and factor and _is_whole(whole):
                return Ratio(_times(whole.top, factor.numerator), factor.denominator, False)
    a, b = left.ratio, right.ratio
    if a is None or b is None:
        return None
    exact = a.exact and b.exact
    if function in (operator.add, operator.sub) and (exact or _is_whole(b)):
        top = function(_times(a.top, b.bottom), _times(b.top, a.bottom))
        return Ratio(top, _times(a.bottom, b.bottom), exact)
    if function is operator.mul and exact:
        return Ratio(_times(a.top, b.top), _times(a.bottom, b.bottom), True)
    if function is operator.truediv and exact:  # one rounding, which never crosses a whole number
        halves = isinstance(b.top, int) and b.top > 0 and b.top.bit_count() == 1
        return Ratio(_times(a.top, b.bottom), _times(a.bottom, b.top), halves)
    return None


def _is_whole(ratio: Ratio | None) -> bool:
    return ratio is not None and ratio.exact and _is_one(ratio.bottom)


def _is_one(size: Size) -> bool:
    return isinstance(size, int) and size == 1


def _times(a: Size, b: Size) -> Size:
    return a if _is_one(b) else b if _is_one(a) else a * b


def _rounded_ratio(ratio: Ratio, mode: str) -> Size | None:
    top, bottom = ratio.top, ratio.bottom
    if _is_one(bottom):
        return top
    if by_tracer():
        top, bottom = size_tensor(top), size_tensor(bottom)
        rest = top % bottom  # it has the divisor's sign, so the divisions below leave no remainder
        floor = (top - rest) // bottom
        if mode == "ceil":
            return floor + (rest != 0).long()
        if mode == "trunc":
            return floor + ((rest != 0) & (floor < 0)).long()
        return floor if mode == "floor" else None
    if not surely(top >= 0) or not surely(bottom > 0):  # ONNX's division truncates
        return None
    if mode == "round":
        nearest = (2 * top + bottom) // (2 * bottom)
        if isinstance(bottom, int) and bottom % 2:
            return nearest
        # A half goes down instead if it is 0.5, 2.5, 4.5 and so on.
        return nearest - torch.sym_max(1 - (2 * top + 3 * bottom) % (4 * bottom), 0)
    return ceil_div(top, bottom) if mode == "ceil" else top // bottom
