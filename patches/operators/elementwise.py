"""Functions of one or two numbers that an exporter lacks, or gets wrong at their edges."""

import functools
import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from exportable.capture.export_call import ExportCall
from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.capture.sizes import is_static
from exportable.ops.operators.indices import cast, floating, promoted, wide
from exportable.torch_internals import on_real_tensors

from ._support import aten_patch, name_of, operator_patch, tracer

#: `sqrt(-log(1 - x * x))` stays below this for every float32 `x` inside (-1, 1).
_REACH = 4.0


def _tracer_emits(call: ExportCall) -> bool:
    return tracer() and can_emit()


@aten_patch("hyperbolic", "acosh asinh atanh cosh sinh", when=_tracer_emits)
def hyperbolic(operator: Any, input: Tensor) -> Tensor:
    """The tracer has no translation of the hyperbolic functions, although ONNX has them."""
    name = name_of(operator)
    return onnx_node(name.title(), [floating(input)], compute=getattr(torch, name))


@aten_patch("trunc", when=tracer)
def trunc(input: Tensor) -> Tensor:
    """The tracer has no translation."""
    if not input.is_floating_point():
        return input.clone()
    return torch.where(input < 0, input.ceil(), input.floor())


@aten_patch("exp2", when=tracer)
def exp2(input: Tensor) -> Tensor:
    """The tracer has no translation."""
    return 2.0 ** floating(input)


@aten_patch("expm1", when=tracer)
def expm1(input: Tensor) -> Tensor:
    """The tracer has no translation."""
    x = floating(input)
    return (x / 2).tanh() * (x.exp() + 1)  # which keeps its digits near 0


@aten_patch("erfc", when=tracer)
def erfc(input: Tensor) -> Tensor:
    """The tracer has no translation."""
    return 1 - floating(input).erf()


@aten_patch("erfinv", "erfinv special_erfinv")
def erfinv(input: Tensor) -> Any:
    """Neither exporter has a translation. It becomes a polynomial that is right to float32."""
    if input.dtype == torch.float64:
        return NotImplemented
    given = floating(input)
    x = cast(given, wide(given.dtype))
    t = (-((1 - x) * (1 + x)).log()).abs().sqrt() * (2 / _REACH) - 1
    first, *others = _erfinv_series()
    later, last = torch.zeros_like(t), torch.zeros_like(t)
    for coefficient in reversed(others):  # Clenshaw's sum of a Chebyshev series
        later, last = last, 2 * t * last - later + coefficient
    y = x * torch.where(x.abs() == 1, math.inf, t * last - later + first)
    return cast(y, given.dtype)


@functools.cache
def _erfinv_series() -> list[float]:
    """`erfinv(x) / x` as a Chebyshev series in `sqrt(-log(1 - x * x))`, in which it is smooth."""

    def ratio(t: Any) -> Any:
        x = np.sqrt(-np.expm1(-(((t + 1) * _REACH / 2) ** 2)))
        with on_real_tensors():
            return torch.from_numpy(x).erfinv().numpy() / x

    return np.polynomial.chebyshev.chebinterpolate(ratio, 20).tolist()


def _negative(x: Tensor) -> Tensor:
    return (x < 0) | (x.reciprocal() < 0) if x.is_floating_point() else x.long() < 0


@aten_patch("signbit")
def signbit(input: Tensor) -> Tensor:
    """The tracer has no translation, and dynamo's misses -0.0. The sign of a NaN is not read."""
    return _negative(input)


@aten_patch("copysign")
def copysign(input: Tensor, other: Any) -> Tensor:
    """Neither exporter has a translation."""
    a, b = map(floating, promoted(input, other))
    return torch.where(_negative(b), -a.abs(), a.abs())


@aten_patch("angle", when=tracer)
def angle(input: Tensor) -> Tensor:
    """The tracer has no translation."""
    x = floating(input)
    return torch.where(x.isnan(), x, (x < 0).to(x.dtype) * math.pi)


@aten_patch("atan2", "atan2 arctan2")
def atan2(input: Tensor, other: Tensor) -> Tensor:
    """Where an operand is zero, the tracer gives NaN, and both exporters the wrong side of pi."""
    y, x = map(floating, promoted(input, other))
    rise, run = y.abs(), x.abs()
    slope = torch.where(rise == run, rise.sign(), rise / run)  # for 0 / 0 and inf / inf
    turn = torch.where(_negative(x), math.pi - slope.atan(), slope.atan())
    return torch.where(_negative(y), -turn, turn)


@aten_patch("fmax_fmin", "fmax fmin")
def fmax_fmin(operator: Any, input: Tensor, other: Tensor) -> Tensor:
    """Neither exporter has a translation."""
    a, b = promoted(input, other)
    better = a >= b if name_of(operator) == "fmax" else a <= b
    return torch.where(better | b.isnan() if b.is_floating_point() else better, a, b)


@aten_patch("hypot")
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """Neither exporter has a translation."""
    a, b = (x.abs() for x in promoted(input, other))
    long, short = torch.where(a > b, a, b), torch.where(a > b, b, a)
    ratio = torch.where(a == b, torch.ones_like(long), short / long)  # a square might overflow
    return torch.where(a.isinf() | b.isinf(), math.inf, long * (1 + ratio * ratio).sqrt())


@aten_patch("frexp")
def frexp(input: Tensor) -> Any:
    """Neither exporter has a translation."""
    x = cast(input, wide(input.dtype))
    usual = (x != 0) & x.isfinite()
    guess = torch.where(usual, x.abs().log2().floor(), 0.0)
    half = (guess / 2).floor()  # in two steps, since 2 ** guess may be out of range
    mantissa = x / 2.0**half / 2.0 ** (guess - half)
    # The logarithm may round across a whole number.
    step = (mantissa.abs() >= 1).to(x.dtype) + (mantissa.abs() >= 2).to(x.dtype)
    step = torch.where(usual, step, 0.0)
    results = cast(mantissa / 2.0**step, input.dtype), (guess + step).to(torch.int32)
    return torch.return_types.frexp(results)  # type: ignore[attr-defined]


@aten_patch("logit", "logit special_logit")
def logit(input: Tensor, eps: float | None = None) -> Any:
    """With an `eps` above one half, both exporters clamp in another order than torch."""
    if eps is None or not is_static(eps) or eps <= 0.5:
        return NotImplemented
    x = floating(input)
    z = torch.where(x < eps, eps, torch.where(x > 1 - eps, 1 - eps, x))
    return (z / (1 - z)).log()


@aten_patch("softplus", when=tracer)
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """The tracer ignores `threshold`."""
    if threshold >= 20:  # past which the function is linear in float32 anyway
        return NotImplemented
    return torch.where(input * beta > threshold, input, F.softplus(input, beta))


@operator_patch("log_sigmoid", F.logsigmoid)
def log_sigmoid(input: Tensor) -> Tensor:
    """The exporters take the logarithm of a sigmoid, which is -inf for very negative values."""
    return -F.softplus(-input)


@aten_patch("threshold", when=tracer)
def threshold(input: Tensor, threshold: Any, value: Any, inplace: bool = False) -> Any:
    """The tracer refuses any threshold or value but 0."""
    if inplace or (is_static(threshold, value) and threshold == value == 0):
        return NotImplemented
    return input.masked_fill(input <= threshold, value)
