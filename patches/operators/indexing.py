"""Operators that repeat, look up or accumulate by index, which export with wrong results."""

from typing import Any

import torch
from torch import Tensor

import exportable
from exportable.capture.sizes import is_static
from exportable.ops.operators import views
from exportable.ops.operators.indices import trailed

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
    if not isinstance(input, Tensor) or is_static(*boundaries.shape):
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
    if not _can_accumulate(operator):
        return NotImplemented
    axis = dim % input.ndim
    places = trailed(index.long(), input.ndim - axis - 1).expand_as(source)
    scaled = source if is_static(alpha) and alpha == 1 else source * alpha
    return _delivered(operator, input, input.scatter_add(axis, places, scaled))


@operator_patch("index_put", *named("index_put index_put_"), when=tracer)
def index_put(
    operator: Any, input: Tensor, indices: Any, values: Tensor, accumulate: bool = False
) -> Any:
    """With `accumulate`, the tracer adds only the last value for an index that occurs twice."""
    masks = all(index.dtype == torch.bool for index in indices)
    if not accumulate or masks or not _can_accumulate(operator):
        return NotImplemented
    places = torch.arange(input.numel(), device=input.device).reshape_as(input)[tuple(indices)]
    flat = input.reshape(-1).scatter_add(0, places.flatten(), values.expand_as(places).flatten())
    return _delivered(operator, input, flat.reshape_as(input))


@operator_patch("scatter_mean", *named("scatter_reduce scatter_reduce_"))
def scatter_mean(
    operator: Any,
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Any:
    """For `reduce="mean"`, dynamo keeps the last value, and the tracer has no translation."""
    if reduce != "mean" or not input.ndim or not _can_accumulate(operator):
        return NotImplemented
    start = input if include_self else torch.zeros_like(input)
    total = start.scatter_add(dim, index, src)
    ones = torch.ones_like(src)
    count = torch.full_like(input, int(include_self)).scatter_add(dim, index, ones)
    divisor = count + (count == 0).to(count.dtype)
    mean = total / divisor if input.is_floating_point() else total // divisor
    return _delivered(operator, input, torch.where(count > 0, mean, input))


def _can_accumulate(operator: Any) -> bool:
    if (exportable.current_export().opset or 16) >= 16:
        return True
    known_wrong(
        f"before opset 16, {name_of(operator)} is wrong for an index that occurs more than once",
        "Export at opset 16 or later.",
    )
    return False


def _delivered(operator: Any, input: Tensor, result: Tensor) -> Tensor:
    """`result`, written to `input` if `operator` works in place."""
    if not name_of(operator).endswith("_"):
        return result
    views.write(input, result)
    return input
