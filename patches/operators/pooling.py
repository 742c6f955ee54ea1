"""Pooling with a kernel, stride or padding computed from sizes, and unpooling; 1-D to 3-D."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportable.capture.export_call import current_target
from exportable.capture.onnx_nodes import if_fixed
from exportable.capture.sizes import fixed, is_static, settle, shape_of
from exportable.ops.operators import pooling
from exportable.ops.operators.indices import operand, per_axis, product

from ._support import named, operator_patch, tracer


def _register(rank: int) -> None:
    average, maximum, power = (f"{kind}_pool{rank}d" for kind in ("avg", "max", "lp"))

    def geometry(kernel: Any, stride: Any, *others: Any) -> list[list[Any]]:
        missing = stride is None or (isinstance(stride, (list, tuple)) and not stride)
        return [per_axis(v, rank) for v in (kernel, kernel if missing else stride, *others)]

    def windows(x: Tensor, arguments: list[list[Any]], **options: bool) -> list[Any]:
        axes = enumerate(zip(*arguments, strict=True), -rank)
        return [pooling.sliding_windows(x, axis, *values, **options) for axis, values in axes]

    @operator_patch(average, *named(average, F))
    def avg_pool(
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: Any = None,
    ) -> Any:
        """A kernel computed from sizes is refused or frozen, and `divisor_override` is ignored."""
        if tracer() and input.ndim == rank + 1:  # ONNX pools need a batch axis
            others = (stride, padding, ceil_mode, count_include_pad, divisor_override)
            result = avg_pool(input[None], kernel_size, *others)
            if result is NotImplemented:
                result = getattr(F, average)(input[None], kernel_size, stride or [], *others[1:4])
            return result[0]
        if is_static(kernel_size, stride, padding) and divisor_override is None:
            return NotImplemented
        arguments = geometry(kernel_size, stride, padding)
        options = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}

        def general() -> Tensor:
            divisor = settle(divisor_override)
            return pooling.average(input, windows(input, arguments, **options), divisor)

        if divisor_override is not None:
            return general()
        return _best(getattr(F, average), input, arguments, options, general)

    @operator_patch(maximum, *named(f"{maximum} {maximum}_with_indices", F), *named(maximum, torch))
    def max_pool(
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """A kernel, stride, padding or dilation computed from sizes is refused or frozen. The
        tracer's graph does not load if there is no batch axis.
        """
        if is_static(kernel_size, stride, padding, dilation):
            if tracer() and input.ndim == rank + 1:
                arguments = geometry(kernel_size, stride, padding, dilation)
                y = getattr(F, maximum)(input[None], *arguments, ceil_mode, return_indices)
                return (y[0][0], y[1][0]) if return_indices else y[0]
            return NotImplemented
        arguments = geometry(kernel_size, stride, padding, dilation)
        options = {"ceil_mode": ceil_mode}
        if return_indices:
            return pooling.maximum_with_indices(input, windows(input, arguments, **options))

        def general() -> Tensor:
            return pooling.maximum(input, windows(input, arguments, **options))

        return _best(getattr(F, maximum), input, arguments, options, general)

    @operator_patch(power, *named(power, F))
    def lp_pool(
        input: Tensor, norm_type: Any, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
    ) -> Any:
        """A kernel or stride computed from sizes is refused or frozen."""
        if is_static(kernel_size, stride) or not is_static(norm_type) or norm_type == 0:
            return NotImplemented
        kernel, stride = geometry(kernel_size, stride)
        if abs(norm_type) == torch.inf:
            sign = 1 if norm_type > 0 else -1
            return sign * getattr(F, maximum)(sign * input.abs(), kernel, stride, 0, 1, ceil_mode)
        mean = getattr(F, average)(input.pow(norm_type), kernel, stride, 0, ceil_mode)
        return (mean * operand(product(kernel), mean)).pow(1 / norm_type)

    @operator_patch(f"max_unpool{rank}d", *named(f"max_unpool{rank}d", F))
    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        output_size: Any = None,
    ) -> Any:
        """The tracer has no translation of unpooling, and dynamo's needs a ScatterND."""
        if not tracer() and not current_target().builds_engine:
            return NotImplemented
        if output_size is None:
            axes = zip(
                shape_of(input)[-rank:], *geometry(kernel_size, stride, padding), strict=True
            )
            output_size = [(n - 1) * step + kernel - 2 * pad for n, kernel, step, pad in axes]
        return pooling.unpool(input, indices, settle(output_size)[-rank:])


for _rank in (1, 2, 3):
    _register(_rank)


def _best(
    plain: Callable[..., Tensor],
    x: Tensor,
    arguments: list[list[Any]],
    options: dict[str, bool],
    general: Callable[[], Tensor],
) -> Tensor:
    """ONNX's own pooling if the tracer finds that `arguments` can't vary, else `general()`."""
    if not tracer() or x.ndim != len(arguments[0]) + 2:
        return general()
    frozen = plain(x, *([fixed(v) for v in values] for values in arguments), **options)
    if is_static(arguments):
        return frozen
    return if_fixed([v for values in arguments for v in values], frozen, general())
