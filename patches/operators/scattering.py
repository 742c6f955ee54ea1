"""Operators that write or accumulate by index."""

from typing import Any

import torch
from torch import Tensor

import exportable
from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.capture.sizes import is_static, size_tensor
from exportable.ops.operators.assignment import assigned, parse_key
from exportable.ops.operators.indices import as_scalar, cast, trailed

from ._support import aten_patch, known_wrong, name_of, tracer

#: Torch's names of reductions: ONNX's, and the first opset that has it.
_REDUCTIONS = {
    "add": ("add", 16),
    "sum": ("add", 16),
    "multiply": ("mul", 16),
    "prod": ("mul", 16),
    "amax": ("max", 18),
    "amin": ("min", 18),
}


@aten_patch("index_add", when=tracer)
def index_add(
    operator: Any, input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1
) -> Any:
    """Of the values for an index that occurs more than once, the tracer adds only the last."""
    if not input.ndim or not _can_accumulate(operator):
        return NotImplemented
    scaled = source if is_static(alpha) and alpha == 1 else source * alpha
    return input.scatter_add(
        dim % input.ndim, _spread(index, dim, source), cast(scaled, input.dtype)
    )


@aten_patch("index_reduce")
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """Neither exporter has a translation."""
    x, source = (input, source) if input.ndim else (input[None], source.reshape(-1))
    y = x.scatter_reduce(
        dim, _spread(index, dim, source), source, reduce, include_self=include_self
    )
    return y if input.ndim else y[0]


def _spread(index: Tensor, dim: int, source: Tensor) -> Tensor:
    """An index along `dim`, repeated for each element of `source`."""
    return trailed(index.long(), source.ndim - dim % source.ndim - 1).expand_as(source)


@aten_patch("index_put", when=tracer)
def index_put(
    operator: Any, input: Tensor, indices: Any, values: Tensor, accumulate: bool = False
) -> Any:
    """With `accumulate`, the tracer adds only the last value for an index that occurs twice. With
    a mask, it does not broadcast the values.
    """
    key = tuple(slice(None) if index is None else index for index in indices)
    masks = [getattr(index, "dtype", None) == torch.bool for index in key]
    if (all if accumulate else any)(masks) and (items := parse_key(input, key)):
        return assigned(input, items, input[key] + values if accumulate else values)
    if not accumulate or not _can_accumulate(operator):
        return NotImplemented
    places = torch.arange(input.numel(), device=input.device).reshape_as(input)[key]
    flat = input.reshape(-1).scatter_add(0, places.flatten(), values.expand_as(places).flatten())
    return flat.reshape_as(input)


@aten_patch("put")
def put(
    operator: Any, input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False
) -> Any:
    """Neither exporter has a translation."""
    if accumulate and not _can_accumulate(operator):
        return NotImplemented
    places = index.reshape(-1) % size_tensor(input.numel(), index.device)
    scatter = torch.scatter_add if accumulate else torch.scatter
    return scatter(input.reshape(-1), 0, places, source.reshape(-1)).reshape(input.shape)


@aten_patch("slice_scatter", when=tracer)
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Tensor:
    """The tracer has no translation."""
    result = input.clone()
    result[(*[slice(None)] * (dim % input.ndim), slice(start, end, step))] = src  # type: ignore[index]
    return result


@aten_patch("scatter_mean", "scatter_reduce")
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
    if reduce != "mean" or not _can_accumulate(operator):
        return NotImplemented
    start = input if include_self else torch.zeros_like(input)
    total = start.scatter_reduce(dim, index, src, "sum")
    count = torch.full_like(input, int(include_self))
    count = count.scatter_reduce(dim, index, torch.ones_like(src), "sum")
    divisor = count + (count == 0).to(count.dtype)
    mean = total / divisor if input.is_floating_point() else total // divisor
    return torch.where(count > 0, mean, input)


@aten_patch("scatter_reduce", "scatter_reduce scatter")
def scatter_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Any = None,
    reduce: str | None = None,
    *,
    value: Any = None,
    include_self: bool = True,
) -> Any:
    """The tracer refuses `include_self=False`, and neither exporter takes `scatter(reduce=...)`."""
    if reduce is None or reduce not in _REDUCTIONS:
        return NotImplemented
    (reduction, since), source = _REDUCTIONS[reduce], value if src is None else src
    if not can_emit(since):
        return NotImplemented
    x, index = input if input.ndim else input[None], index if index.ndim else index[None]
    if isinstance(source, Tensor) and source.ndim:
        source = source[tuple(slice(size) for size in index.shape)]
    else:
        source = as_scalar(source, x.dtype, x.device).expand(index.shape)
    axis, index = dim % x.ndim, index.long()
    if not include_self:
        # A sum or a product starts afresh, and an extreme from any one of its values.
        start: Any = {"add": torch.zeros_like, "mul": torch.ones_like}.get(reduction, torch.clone)
        x = x.scatter(axis, index, start(source))
    plain = {"add": "sum", "multiply": "prod"}.get(reduce, reduce)
    y = onnx_node(
        "ScatterElements",
        [x, index, source],
        {"axis": axis, "reduction": reduction},
        shape=x.shape,
        compute=lambda x, index, source: x.scatter_reduce(axis, index, source, plain),
    )
    return y if input.ndim else y[0]


def accumulates(since: int = 16) -> bool:
    """Whether the export's opset has a scatter's reduction: sums since 16, extremes since 18."""
    return (exportable.current_export().opset or since) >= since


def _can_accumulate(operator: Any) -> bool:
    if accumulates():
        return True
    known_wrong(
        f"before opset 16, {name_of(operator)} is wrong for an index that occurs more than once",
        "Export at opset 16 or later.",
    )
    return False
