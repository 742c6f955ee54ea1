"""Booleans and integers, where an exporter does not convert them as torch does."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.ops.operators.indices import cast, floating, promoted

from ._support import aten_patch, dynamo, name_of, named, operator_patch, tracer

_REAL_FUNCTIONS = (
    "acos asin atan cos erf exp log log10 log1p log2 logit logsumexp reciprocal rsqrt sigmoid sin"
    " sqrt tan tanh"
)
_BITWISE = {"bitwise_not": "Not", "__invert__": "Not"} | {
    spelling.format(kind.lower()): kind
    for kind in ("And", "Or", "Xor")
    for spelling in ("bitwise_{}", "__{}__", "__r{}__")
}


@aten_patch("boolean_fill", "constant_pad_nd fill full full_like index_fill new_full", when=tracer)
def boolean_fill(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """The tracer fails on a tensor that is filled with True or False."""
    key = next((key for key in ("fill_value", "value") if key in kwargs), None)
    value = kwargs.pop(key) if key else args[-1] if args else None
    if type(value) is not bool:
        return NotImplemented
    if name_of(operator) == "full":
        kwargs["dtype"] = kwargs.get("dtype") or torch.bool
    operator = torch.full_like if name_of(operator) == "fill" else operator
    return operator(*(args if key else args[:-1]), int(value), **kwargs)


@aten_patch("real_function", _REAL_FUNCTIONS)
def real_function(operator: Any, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The graph of a function such as `sin` of whole numbers does not load, or rounds."""
    if not isinstance(input, Tensor) or input.is_floating_point():
        return NotImplemented
    return operator(floating(input), *args, **kwargs)


@operator_patch("softmax_type", *named("softmax log_softmax", torch, Tensor, F), when=tracer)
def softmax_type(operator: Any, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The tracer converts to `dtype` after the softmax, and torch before."""
    dtype = next((x for x in (*args, *kwargs.values()) if isinstance(x, torch.dtype)), input.dtype)
    return NotImplemented if dtype == input.dtype else operator(input.to(dtype), *args, **kwargs)


@operator_patch("bitwise", *named(" ".join(_BITWISE)), when=tracer)
def bitwise(operator: Any, input: Any, other: Any = None) -> Any:
    """The tracer refuses most bitwise operators on integers, and `^` on booleans."""
    kind = _BITWISE[name_of(operator)]
    if kind == "Not":
        return NotImplemented if input.dtype == torch.bool else cast(-1 - input.long(), input.dtype)
    a, b = promoted(input, other)
    if a.dtype == torch.bool:
        return a != b if kind == "Xor" else NotImplemented
    if not can_emit(since=18):
        return NotImplemented
    return onnx_node(f"Bitwise{kind}", [a, b], compute=getattr(torch, f"bitwise_{kind.lower()}"))


@aten_patch("boolean_addition", "add", when=tracer)
def boolean_addition(input: Any, other: Any, *, alpha: Any = 1) -> Any:
    """The tracer refuses to add booleans."""
    if getattr(input, "dtype", None) != torch.bool or torch.result_type(input, other) != torch.bool:
        return NotImplemented
    a, b = promoted(input, other)
    return a | (b if alpha else torch.zeros_like(b))


@operator_patch("reversed_subtraction", *named("rsub __rsub__"), when=dynamo)
def reversed_subtraction(input: Tensor, other: Any) -> Any:
    """Dynamo fails on `1.0 - mask` for a mask of integers."""
    if not isinstance(other, float) or input.is_floating_point() or input.dtype == torch.bool:
        return NotImplemented
    return other - floating(input)
