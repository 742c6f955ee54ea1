"""Operators that repeat, look up or accumulate by index, which export with wrong results."""

from typing import Any

import torch
from torch import Tensor

import exportable
from exportable.ops import views
from exportable.ops.indices import all_static, trailed

from ._support import dynamo, known_wrong, name_of, named, operator_patch, tracer


@operator_patch("repeat_interleave", *named("repeat_interleave"), when=dynamo)
def repeat_interleave(
    input: Tensor, repeats: Any, dim: int | None = None, *, output_size: Any = None
) -> Any:
    """Dynamo repeats nothing when the count is computed from a size."""
    if not isinstance(repeats, torch.SymInt):
        return NotImplemented
    x = input.flatten() if dim is None else input
    axis = (dim or 0) % x.ndim
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    return x.unsqueeze(axis + 1).expand(*before, repeats, *after).flatten(axis, axis + 1)


@operator_patch("bucketize", torch.bucketize, when=dynamo)
def bucketize(
    input: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Any:
    """Dynamo's search takes as many steps as the example's number of boundaries needs."""
    if not isinstance(input, Tensor) or all_static(*boundaries.shape):
        return NotImplemented
    # Counting the boundaries that are not above puts a NaN last, as torch does.
    above = boundaries > input[..., None] if right else boundaries >= input[..., None]
    return (~above).long().sum(-1).to(torch.int32 if out_int32 else torch.int64)


@operator_patch("index_add", *named("index_add index_add_"), when=tracer)
def index_add(
    operator: Any, input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1
) -> Any:
    """Of the values for an index that occurs more than once, the tracer adds only the last."""
    if not input.ndim or index.ndim != 1:
        return NotImplemented
    if (exportable.current_export().opset or 16) < 16:
        return known_wrong(
            "before opset 16, index_add is wrong for an index that occurs more than once",
            "Export at opset 16 or later.",
        )
    axis = dim % input.ndim
    places = trailed(index.long(), input.ndim - axis - 1).expand_as(source)
    scaled = source if all_static(alpha) and alpha == 1 else source * alpha
    result = input.scatter_add(axis, places, scaled)
    if not name_of(operator).endswith("_"):
        return result
    views.write(input, result)
    return input
