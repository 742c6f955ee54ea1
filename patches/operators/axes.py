"""Ways of naming axes that torch takes and an exporter does not."""

from typing import Any

import torch
from torch import Tensor

from exportable.capture.sizes import example_value, is_static
from exportable.ops.operators.indices import per_axis

from ._support import aten_patch, dynamo, name_of, named, operator_patch, tracer


@aten_patch("permute", when=tracer)
def permute(input: Tensor, *order: Any, dims: Any = None) -> Any:
    """The tracer writes a negative axis into Transpose, and the graph doesn't load."""
    axes = per_axis(dims if dims is not None else order[0] if len(order) == 1 else order, 1)
    if not is_static(axes) or min(axes, default=0) >= 0:
        return NotImplemented
    return input.permute([axis % input.ndim for axis in axes])


@aten_patch("flip", when=tracer)
def flip(input: Tensor, dims: Any) -> Any:
    """The tracer's graph doesn't load if there is no axis to flip."""
    return input.clone() if dims in ((), []) or not input.ndim else NotImplemented


@operator_patch("squeeze_axes", *named("squeeze"))
def squeeze_axes(input: Tensor, dim: Any) -> Any:
    """The tracer refuses several axes at once. Dynamo's graph fails on an axis that is not 1."""
    axes = per_axis(dim, 1)
    if not is_static(axes) or (tracer() and isinstance(dim, int) and input.ndim):
        return NotImplemented
    if not input.ndim:
        return input.view_as(input)
    ones = [a % input.ndim for a in axes if example_value(input.shape[a]) in (1, None)]
    if dynamo() and axes and len(ones) == len(axes):
        return NotImplemented
    result = input if ones else input.view_as(input)
    for axis in sorted(ones, reverse=True):
        result = result.squeeze(axis)
    return result


@aten_patch(
    "scalar_along_axis",
    "gather index_add index_copy index_fill index_select scatter scatter_add",
    when=tracer,
)
def scalar_along_axis(operator: Any, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Torch takes a scalar for a vector of one element here, and ONNX does not."""
    if input.ndim or len(args) < 2 or not isinstance(args[1], Tensor):
        return NotImplemented
    name, (_, index, *others) = name_of(operator), args
    if name != "index_fill":
        others = [x.reshape(-1) if isinstance(x, Tensor) else x for x in others]
    result = getattr(torch, name)(input[None], 0, index.reshape(-1), *others, **kwargs)
    return result.reshape(index.shape if name == "gather" else ())
