"""Reductions whose graphs fail, or are wrong, for some arguments or types."""

from typing import Any

import torch
from torch import Tensor

from exportable.capture.sizes import example_value, is_static, shape_of
from exportable.ops.operators.indices import as_scalar, cast, floating, per_axis, product, wide

from ._support import aten_patch, dynamo, name_of, tracer


def _axes(x: Tensor, dim: Any) -> list[int]:
    given = [] if dim is None or not x.ndim else per_axis(dim, 1)
    return [axis % x.ndim for axis in given] or list(range(x.ndim))


@aten_patch("any_all", "any all", when=tracer)
def any_all(operator: Any, input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """The tracer is wrong for numbers, which it adds up, and fails on several axes."""
    several = isinstance(dim, (list, tuple))
    if (
        input.dtype == torch.bool
        and input.ndim
        and not several
        and (dim is not None or not keepdim)
    ):
        return NotImplemented
    is_any = name_of(operator) == "any"
    truth = input if input.dtype == torch.bool else input != 0
    count = (truth if is_any else ~truth).long()
    if input.ndim and not (several and not dim):
        count = count.sum(_axes(input, dim), keepdim)
    return cast(count > 0 if is_any else count == 0, operator(input.new_ones(())).dtype)


@aten_patch("amax_amin", "amax amin aminmax", when=dynamo)
def amax_amin(operator: Any, input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """Dynamo fails unless it is given the axes."""
    if dim not in (None, (), []) and input.ndim:
        return NotImplemented
    low, high = (
        reduce(input, _axes(input, dim), keepdim) if input.ndim else input.clone()
        for reduce in (torch.amin, torch.amax)
    )
    both = torch.return_types.aminmax((low, high))  # type: ignore[attr-defined]
    return {"amin": low, "amax": high, "aminmax": both}[name_of(operator)]


@aten_patch("variance", "var std var_mean std_mean")
def variance(
    operator: Any,
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Any = None,
) -> Any:
    """With a `correction` above 1, both exporters give a negative variance for too few values.
    The tracer rounds the correction, and ignores `keepdim` where no axis is named.
    """
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = int(unbiased is None or unbiased)
    named_axes = dim not in (None, (), []) and input.ndim
    usual = is_static(correction) and correction in (0, 1)
    if (usual and (dynamo() or named_axes or not keepdim) and input.ndim) or not is_static(dim):
        return NotImplemented
    x, axes = cast(input, wide(input.dtype)), _axes(input, dim)
    count = as_scalar(product([shape_of(x)[axis] for axis in axes] or [1]), x.dtype, x.device)
    gaps = x - (x.mean(axes, keepdim=True) if axes else x)
    squares = (gaps * gaps).sum(axes, keepdim) if axes else gaps * gaps
    spread, name = squares / (count - correction).relu(), name_of(operator)
    spread = cast(spread.sqrt() if name.startswith("std") else spread, input.dtype)
    if not name.endswith("_mean"):
        return spread
    return spread, input.mean(axes, keepdim) if axes else input.clone()


@aten_patch("covariance", "cov corrcoef")
def covariance(
    operator: Any,
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Any:
    """Neither exporter has a translation. A matrix of one row gives a scalar only if the example
    has one row.
    """
    x = floating(input)
    x = x if x.ndim == 2 else x.reshape(1, -1)
    counts, trust = (torch.ones_like(x[0]) if w is None else w.to(x) for w in (fweights, aweights))
    weights = counts * trust
    total = weights.sum()
    gaps = x - (x * weights).sum(1, keepdim=True) / total
    freedom = total - correction * (weights * trust).sum() / total
    result = gaps @ (gaps * weights).t() / freedom.relu()
    if name_of(operator) == "corrcoef":
        spread = ((gaps * gaps).sum(1) / freedom.relu()).sqrt()
        result = (result / spread[:, None] / spread).clamp(-1.0, 1.0)
    return result.reshape(()) if example_value(x.shape[0]) == 1 else result
