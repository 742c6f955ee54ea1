"""Medians and quantiles along the last axis, from a sort."""

import torch

from exportable.capture.sizes import Size, shape_of, size_tensor
from exportable.ops.operators.indices import cast
from exportable.torch_internals import on_real_tensors


def _sorted(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The order of `x` with NaN last, which TopK does not promise, and how many are not NaN."""
    size = size_tensor(shape_of(x)[-1], x.device)
    if not x.is_floating_point():
        return x.long().sort(-1).indices, size + torch.zeros_like(x[..., :1], dtype=torch.int64)
    missing = x.isnan()
    order = torch.where(missing, torch.inf, x).sort(-1).indices
    return order, size - missing.long().sum(-1, keepdim=True)


def kth_smallest(x: torch.Tensor, k: Size) -> tuple[torch.Tensor, torch.Tensor]:
    """The value and index, each `(..., 1)`, at rank `k`, counted from 1."""
    order, count = _sorted(x)
    index = order.gather(-1, torch.zeros_like(count) + size_tensor(k - 1, x.device))
    return x.gather(-1, index), index


def median(x: torch.Tensor, skip_nan: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """The lower median and its index, each `(..., 1)`. Unless skipped, the first NaN wins."""
    order, count = _sorted(x)
    index = order.gather(-1, torch.where(count > 0, count - 1, count) // 2)
    if x.is_floating_point() and not skip_nan:
        found, first = x.isnan().float().max(-1, keepdim=True)
        index = torch.where(found > 0, first, index)
    return x.gather(-1, index), index


def _rank_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type in which this version of torch computes ranks: 0.3 * 30 is 9 only in float32."""
    with on_real_tensors():
        rank = torch.arange(31, dtype=torch.float32).quantile(0.3, interpolation="higher").item()
    return dtype if rank == 9 else torch.float64


def quantile(x: torch.Tensor, q: torch.Tensor, interpolation: str, skip_nan: bool) -> torch.Tensor:
    """The quantiles `q: (k,)` of `x: (..., n)`, as `(..., k)`."""
    order, count = _sorted(x)
    # Where a rank is rounded, its last bit can choose another value.
    work = x.dtype if interpolation == "linear" else _rank_dtype(x.dtype)
    rank = cast(cast(q, x.dtype), work) * (count - 1).clamp(min=0).to(work)

    def at(ranks: torch.Tensor) -> torch.Tensor:
        return x.gather(-1, order.gather(-1, ranks.long()))

    if interpolation in ("linear", "midpoint"):
        below, above = at(rank.floor()), at(rank.ceil())
        share = rank - rank.floor() if interpolation == "linear" else 0.5
        result = below + share * (above - below)
    else:
        rounded = {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}
        result = at(rounded[interpolation](rank))
    if skip_nan:
        return result
    return torch.where(count < size_tensor(shape_of(x)[-1], x.device), torch.nan, result)
