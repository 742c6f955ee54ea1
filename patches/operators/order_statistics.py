"""Median, k-th value, quantile and their forms that skip NaN."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exportable.capture.sizes import settle
from exportable.ops.operators import order_statistics
from exportable.ops.operators.indices import as_scalar

from ._support import named, operator_patch

_INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")
_RESULTS: Any = torch.return_types


def _along(
    pick: Callable[[Tensor], tuple[Tensor, Tensor]], x: Tensor, dim: int, keepdim: bool
) -> tuple[Tensor, ...]:
    """Run `pick`, which reduces the last axis to size 1, along `dim`."""
    dim %= x.ndim
    results = pick(x if dim == x.ndim - 1 else x.transpose(dim, -1))
    if dim != x.ndim - 1:
        results = results[0].transpose(dim, -1), results[1].transpose(dim, -1)
    return results if keepdim else tuple(y.select(dim, 0) for y in results)


def _register(prefix: str) -> None:
    skip_nan = prefix == "nan"

    @operator_patch(f"{prefix}median", *named(f"{prefix}median"))
    def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        """Neither exporter has a translation."""
        if dim is None:
            return order_statistics.median(input.reshape(-1), skip_nan)[0][0]
        if input.ndim == 0:
            return NotImplemented
        results = _along(lambda x: order_statistics.median(x, skip_nan), input, dim, keepdim)
        return getattr(_RESULTS, f"{prefix}median")(results)

    @operator_patch(f"{prefix}quantile", *named(f"{prefix}quantile"))
    def quantile(
        input: Tensor,
        q: Any,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
    ) -> Any:
        """The tracer has no translation, and dynamo's fails or freezes the number of values."""
        several = isinstance(q, Tensor) and q.ndim > 0
        invalid = isinstance(q, (int, float)) and not 0 <= q <= 1
        if invalid or interpolation not in _INTERPOLATIONS or not input.is_floating_point():
            return NotImplemented
        q = q if several else as_scalar(q, input.dtype, input.device)[None]
        x = input.reshape(-1) if dim is None or not input.ndim else input.movedim(dim, -1)
        y = order_statistics.quantile(x, q, interpolation, skip_nan)
        y = y.movedim(-1, 0) if several else y[..., 0]
        if keepdim and input.ndim:
            for axis in range(input.ndim) if dim is None else [dim % input.ndim]:
                y = y.unsqueeze(axis + several)
        return y


_register("")
_register("nan")


@operator_patch("kthvalue", *named("kthvalue"))
def kthvalue(input: Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    """Neither exporter has a translation."""
    if input.ndim == 0:
        return NotImplemented
    results = _along(lambda x: order_statistics.kth_smallest(x, settle(k)), input, dim, keepdim)
    return _RESULTS.kthvalue(results)
