"""Booleans and integers, where an exporter does not convert them as torch does."""

from typing import Any

import torch
from torch import Tensor

from exportable.ops.operators.indices import floating

from ._support import aten_patch, dynamo, name_of, named, operator_patch, tracer


@aten_patch("boolean_fill", "fill full full_like new_full", when=tracer)
def boolean_fill(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """The tracer fails on a tensor that is filled with True or False."""
    key = next((key for key in ("fill_value", "value") if key in kwargs), None)
    value = kwargs.pop(key) if key else args[-1]
    if type(value) is not bool:
        return NotImplemented
    if name_of(operator) == "full":
        kwargs["dtype"] = kwargs.get("dtype") or torch.bool
    operator = torch.full_like if name_of(operator) == "fill" else operator
    return operator(*(args if key else args[:-1]), int(value), **kwargs)


@operator_patch("reversed_subtraction", *named("rsub __rsub__"), when=dynamo)
def reversed_subtraction(input: Tensor, other: Any) -> Any:
    """Dynamo fails on `1.0 - mask` for a mask of integers."""
    if not isinstance(other, float) or input.is_floating_point() or input.dtype == torch.bool:
        return NotImplemented
    return other - floating(input)
