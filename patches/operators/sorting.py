"""Stable sorts, searches in sorted values, and runs and counts of equal values."""

import builtins
from typing import Any

import torch
from torch import Tensor

from exportable.capture.export_call import current_target
from exportable.capture.sizes import is_static, shape_of, size_tensor
from exportable.ops.operators import grids
from exportable.ops.operators.indices import as_scalar, cast, promoted, sliced, take

from ._support import aten_patch, name_of, named, operator_patch, tracer
from .scattering import accumulates

_RESULTS: Any = torch.return_types


@aten_patch("sort", "sort argsort")
def sort(
    operator: Any,
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    *,
    stable: bool | None = None,
) -> Any:
    """Neither exporter takes `stable=`, although ONNX's TopK keeps equal values in their order."""
    if stable is None and input.ndim:
        return NotImplemented
    if input.ndim:
        result = torch.sort(input, dim, descending)
    else:
        result = _RESULTS.sort((input.clone(), torch.zeros_like(input, dtype=torch.int64)))
    return result if name_of(operator) == "sort" else result[1]


@aten_patch("searchsorted")
def searchsorted(
    sorted_sequence: Tensor,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Neither exporter has a translation. Each value is compared with the whole sequence."""
    ordered = sorted_sequence if sorter is None else sorted_sequence.gather(-1, sorter)
    ordered, values = promoted(ordered, input)
    ordered, values = ordered[..., None, :] if ordered.ndim > 1 else ordered, values[..., None]
    # Counting the boundaries that are not above puts a NaN last, as torch does.
    above = ordered > values if right or side == "right" else ordered >= values
    return cast((~above).long().sum(-1), torch.int32 if out_int32 else torch.int64)


@aten_patch("isin")
def isin(
    elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """The tracer has no translation, and dynamo none for more than a few test elements."""
    values, tests = promoted(elements, test_elements)
    count = (values[..., None] == tests.reshape(-1)).long().sum(-1)
    return count == 0 if invert else count > 0


@aten_patch("unique_consecutive")
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The tracer has no translation, and dynamo one only for a vector of integers."""
    x, axis = (input.reshape(-1), 0) if dim is None else (input, dim % input.ndim)
    differs = (sliced(x, axis, 1, None) != sliced(x, axis, None, -1)).long()
    if x.ndim > 1:
        differs = differs.sum([other for other in range(x.ndim) if other != axis]).sign()
    opens = torch.cat([differs.new_ones(1), differs])[: x.shape[axis]]
    starts = opens.nonzero()[:, 0]
    results = [take(x, axis, starts)]
    if return_inverse:
        inverse = opens.cumsum(0) - 1
        results.append(inverse.reshape(input.shape) if dim is None else inverse)
    if return_counts:
        results.append(torch.cat([starts, size_tensor([x.shape[axis]], x.device)])[1:] - starts)
    return tuple(results) if len(results) > 1 else results[0]


@aten_patch("mode")
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """Neither exporter has a translation. The index is that of the mode's last occurrence."""
    if not input.ndim:
        return _RESULTS.mode((input.clone(), torch.zeros_like(input, dtype=torch.int64)))
    axis = dim % input.ndim
    x = input.long() if input.dtype == torch.bool else input
    ordered, order = x.sort(axis)
    counts = (ordered.unsqueeze(axis) == ordered.unsqueeze(axis + 1)).long().sum(axis + 1)
    count, first = counts.max(axis, keepdim=True)
    index = order.gather(axis, first + count - 1)
    results = input.gather(axis, index), index
    return _RESULTS.mode([y if keepdim else y.select(axis, 0) for y in results])


@aten_patch("nonzero_static")
def nonzero_static(input: Tensor, *, size: Any, fill_value: int = -1) -> Any:
    """Neither exporter has a translation."""
    if not input.ndim:
        return NotImplemented
    found = (input != 0).long().reshape(-1)
    rank, spare = found.cumsum(0) - 1, size_tensor(size, input.device)
    slots = torch.where((found > 0) & (rank < spare), rank, spare)
    everywhere = torch.arange(found.shape[0], device=input.device)
    # TensorRT wants no fewer places than indices.
    extra = 1 + found.shape[0] if current_target().builds_engine else 1
    places = found.new_full((size + extra,), -1).scatter(0, slots, everywhere)[:-extra]
    rest = places * (places > 0).long()
    columns: list[Tensor] = []
    for length in reversed(shape_of(input)):
        columns.insert(0, rest % size_tensor(length, input.device))
        rest = rest // size_tensor(length, input.device)
    return torch.stack(columns, 1).masked_fill((places < 0)[:, None], fill_value)


@aten_patch("histc")
def histc(input: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Any:
    """The tracer has no translation, and dynamo none for a range that is found from the values."""
    if not (input.is_floating_point() and is_static(bins, min, max) and accumulates()):
        return NotImplemented
    x = input.reshape(-1)
    low, high = _extent(x, min, max, spare=1, found=min == max)
    inside = (x >= low) & (x <= high)
    place = torch.where(inside, (x - low) * bins / (high - low), 0.0).clamp(max=bins - 1.0).long()
    return x.new_zeros(bins).scatter_add(0, place, inside.to(x.dtype))


@operator_patch("unique", *named("unique"), when=tracer)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Torch sorts even with `sorted=False`, and the tracer does not. It flattens the inverse."""
    if sorted and not (return_inverse and dim is None):
        return NotImplemented
    result = torch.unique(input, True, return_inverse, return_counts, dim)
    if not return_inverse or dim is not None:
        return result
    return result[0], result[1].reshape(input.shape), *result[2:]


@aten_patch("histogram")
def histogram(
    input: Tensor,
    bins: Any = 100,
    *,
    range: Any = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    """Neither exporter has a translation."""
    if not accumulates():
        return NotImplemented
    x, edges = input.reshape(-1), bins
    if not isinstance(bins, Tensor) or not bins.ndim:
        low, high = range or (0, 0)
        low, high = _extent(x, low, high, spare=0.5, found=range is None)
        edges = grids.linspace(low, high, bins + 1, x.dtype, x.device)
    count = shape_of(edges)[0]
    last = size_tensor(count - 1, x.device)
    low, high = torch.zeros_like(x, dtype=torch.int64), last + 1
    for _ in builtins.range(count.bit_length() if is_static(count) else 31):  # a binary search
        middle = (low + high) // 2
        passed = (x >= take(edges, 0, torch.minimum(middle, last))) & (low < high)
        low, high = torch.where(passed, middle + 1, low), torch.where(passed, high, middle)
    inside = ((x >= edges[0]) & (x <= edges[-1])).to(x.dtype)
    shares = inside if weight is None else inside * weight.reshape(-1)
    place = (torch.minimum(low, last) - 1) * inside.long()
    counts = x.new_zeros(count - 1).scatter_add(0, place, shares)
    if density:
        counts = counts / counts.sum() / (edges[1:] - edges[:-1])
    return _RESULTS.histogram((counts, edges))


def _extent(x: Tensor, low: Any, high: Any, spare: float, found: bool) -> tuple[Tensor, Tensor]:
    """A histogram's range, given or `found` from the values, and `spare` wider if it is a point."""
    low, high = (
        (x.min(), x.max()) if found else (as_scalar(n, x.dtype, x.device) for n in (low, high))
    )
    extra = (low == high).to(x.dtype) * spare
    return low - extra, high + extra
