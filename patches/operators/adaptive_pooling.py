"""Adaptive average and max pooling, 1-D to 3-D."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import exportable
from exportable.capture.onnx_nodes import if_fixed, onnx_node
from exportable.capture.sizes import fixed, is_static
from exportable.ops.operators import pooling
from exportable.ops.operators.indices import per_axis

from ._support import named, operator_patch, tracer


def _register(rank: int) -> None:
    average, maximum = f"adaptive_avg_pool{rank}d", f"adaptive_max_pool{rank}d"

    @operator_patch(average, *named(average, F))
    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Any:
        """The tracer refuses sizes that vary or don't divide evenly, and dynamo freezes the
        example's windows into the graph.
        """
        sizes = per_axis(output_size, rank)
        if _is_global(input, sizes, rank) or _dynamo_manages(input, sizes, rank):
            return NotImplemented
        return _pooled(input, sizes, pooling.average, _even_average)

    @operator_patch(maximum, *named(f"{maximum} {maximum}_with_indices", F))
    def adaptive_max_pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        """The tracer refuses sizes that vary or don't divide evenly, and dynamo those that vary."""
        sizes = per_axis(output_size, rank)
        if input.ndim - rank not in (1, 2) or len(sizes) != rank:
            return NotImplemented
        if return_indices:
            return pooling.maximum_with_indices(input, _windows(input, sizes))
        if tracer() and _is_global(input, sizes, rank):
            return NotImplemented
        return _pooled(input, sizes, pooling.maximum, getattr(F, f"max_pool{rank}d"))


for _rank in (1, 2, 3):
    _register(_rank)


@operator_patch("adaptive_max_pool1d_with_indices", torch.adaptive_max_pool1d)
def adaptive_max_pool1d(input: Tensor, output_size: Any) -> Any:
    """`torch.adaptive_max_pool1d`, which always returns indices, fails as the `F` form does."""
    return F.adaptive_max_pool1d(input, output_size, return_indices=True)


def _is_global(x: Tensor, sizes: list[Any], rank: int) -> bool:
    # Without a batch axis, the tracer's global pooling skips the first axis of the plane.
    return x.ndim == rank + 2 and is_static(sizes) and sizes == [1] * rank


def _dynamo_manages(x: Tensor, sizes: list[Any], rank: int) -> bool:
    invalid = x.ndim - rank not in (1, 2) or len(sizes) != rank
    return invalid or (not tracer() and rank < 3 and is_static(sizes, x.shape[-rank:]))


def _even_average(x: Tensor, kernel: list[int]) -> Tensor:
    """The node that the tracer itself writes for equal windows."""
    pool = getattr(F, f"avg_pool{len(kernel)}d")
    attributes = {"kernel_shape": kernel, "strides": kernel}
    return onnx_node("AveragePool", [x], attributes, compute=lambda x: pool(x, kernel))


def _windows(x: Tensor, sizes: list[Any]) -> list[pooling.Windows | None]:
    return [pooling.adaptive_windows(x, axis, n) for axis, n in enumerate(sizes, -len(sizes))]


def _pooled(
    x: Tensor, sizes: list[Any], gathered: Callable[..., Tensor], plain: Callable[..., Tensor]
) -> Tensor:
    """Ordinary pooling where the windows are equal and can't change, else gathered windows."""
    plane = x.shape[-len(sizes) :]
    if x.ndim == len(sizes) + 2 and (tracer() or is_static(plane, sizes)):
        read = fixed if tracer() else int
        counts = [n if m is None else m for n, m in zip(plane, sizes, strict=True)]
        parts = [
            divmod(read(n), read(m) or read(n) + 1) for n, m in zip(plane, counts, strict=True)
        ]
        if not any(rest for _, rest in parts):
            frozen = plain(x, [kernel for kernel, _ in parts])
            if not (tracer() and exportable.current_export().dynamic):
                return frozen
            return if_fixed([*plane, *counts], frozen, gathered(x, _windows(x, sizes)))
    result = gathered(x, _windows(x, sizes))
    return x.clone() if result is x else result
