"""`cumsum`, `cumprod`, `cummax`, `cummin` and `logcumsumexp`."""

from typing import Any

import torch
from torch import Tensor

from exportable.ops.operators.indices import cast, wide
from exportable.ops.operators.scans import running_maximum, scan

from ._support import aten_patch, name_of, tracer


def _accumulated(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    return cast(x, dtype or (x.dtype if x.is_floating_point() else torch.int64))


@aten_patch("cumsum", when=tracer)
def cumsum(input: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    """The tracer sums booleans and narrow integers in their own type, and fails on a scalar."""
    x = _accumulated(input, dtype)
    if not x.ndim:
        return x.clone()
    return NotImplemented if x is input else x.cumsum(dim, dtype=dtype)


@aten_patch("cumprod")
def cumprod(input: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    """Neither exporter has a translation."""
    x = _accumulated(input, dtype)
    work = cast(x, wide(x.dtype) if x.is_floating_point() else torch.int64)
    return cast(scan(work, dim % x.ndim, torch.prod, 1) if x.ndim else work, x.dtype).clone()


@aten_patch("cummax_cummin", "cummax cummin")
def cummax_cummin(operator: Any, input: Tensor, dim: int) -> Any:
    """Neither exporter has a translation."""
    name, x = name_of(operator), input if input.ndim else input[None]
    keys = x if x.is_floating_point() else x.long()
    if name == "cummin":
        keys = -keys if x.is_floating_point() else -1 - keys
    index = running_maximum(keys, dim % x.ndim)
    results = x.gather(dim, index), index
    return getattr(torch.return_types, name)([y if input.ndim else y[0] for y in results])


@aten_patch("logcumsumexp")
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """The tracer has no translation. Dynamo's gives -inf for values far below the largest."""
    if not input.ndim:
        return input.clone()
    return scan(input, dim % input.ndim, torch.logsumexp, -torch.inf).clone()


@aten_patch("vander", "linalg_vander")
def vander(x: Tensor, *, N: Any = None) -> Tensor:
    """Neither exporter has a translation."""
    x = _accumulated(x, None)
    return x[..., None] ** torch.arange(x.shape[-1] if N is None else N, device=x.device).to(
        x.dtype
    )
