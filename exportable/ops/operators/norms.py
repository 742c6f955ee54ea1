"""Normalisation over axes whose sizes the exporter may not know."""

from collections.abc import Sequence
from typing import Any

import torch

from exportable.capture.export_call import current_export, current_target
from exportable.capture.onnx_nodes import can_emit, inferred_sizes, lowered
from exportable.capture.recording import by_tracer
from exportable.ops.operators.indices import cast, trailed, wide
from exportable.torch_internals import untraced


def standardized(x: torch.Tensor, axes: Sequence[int], eps: float) -> torch.Tensor:
    """`(x - mean) / sqrt(variance + eps)` over `axes`, from plain reductions.

    Half types are widened. A runtime may narrow the graph again, so the deviations are also scaled
    to at most 1 before they are squared: in float16, the square of 256 is infinite.
    """
    y = cast(x, wide(x.dtype))
    y = y - y.mean(list(axes), keepdim=True)
    scale = y.abs().amax(list(axes), keepdim=True).clamp(min=1.0)
    y = y / scale
    variance = (y * y).mean(list(axes), keepdim=True)
    # Below a scale of 1 nothing is rescaled, so eps keeps a constant input from giving 0 / 0.
    return cast(y / (variance + eps / scale / scale).sqrt(), x.dtype)


def scaled_and_shifted(
    x: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None, trailing: int = 0
) -> torch.Tensor:
    """`x * weight + bias`, where `x` has `trailing` axes after those of `weight` and `bias`."""
    if weight is not None:
        x = x * trailed(cast(weight, x.dtype), trailing)
    if bias is not None:
        x = x + trailed(cast(bias, x.dtype), trailing)
    return x


def instance_norm(
    x: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None, eps: float
) -> torch.Tensor:
    """Normalise `x: (batch, channels, *space)` over `space`, whatever is known of `channels`."""
    call = current_export()
    if current_target().builds_engine or not (by_tracer() and can_emit()):
        y = standardized(x, tuple(range(2, x.ndim)), eps)
        return scaled_and_shifted(y, weight, bias, x.ndim - 2)

    dtype = x.dtype
    with untraced():
        result = torch.nn.functional.instance_norm(x, weight=weight, bias=bias, eps=eps)
        example_channels = x.shape[1]

    def symbolic(g: Any, x: Any, weight: Any, bias: Any) -> Any:
        sizes = inferred_sizes(x)
        channels = (sizes and sizes[1]) if call.dynamic else example_channels
        if not channels:
            count = g.op("Gather", g.op("Shape", x), g.op("Constant", value_t=torch.tensor([1])))

        def filled(value: float) -> Any:
            if channels:
                return g.op("Constant", value_t=torch.full((channels,), value, dtype=dtype))
            return g.op("ConstantOfShape", count, value_t=torch.tensor([value], dtype=dtype))

        weight = filled(1) if weight is None else weight
        bias = filled(0) if bias is None else bias
        return g.op("InstanceNormalization", x, weight, bias, epsilon_f=eps)

    return lowered(symbolic, (x, weight, bias), result)


def rms_norm(
    x: torch.Tensor, rank: int, weight: torch.Tensor | None, eps: float | None
) -> torch.Tensor:
    """Divide `x` by its root mean square over the last `rank` axes."""
    y = cast(x, wide(x.dtype))
    eps = torch.finfo(y.dtype).eps if eps is None else eps
    y = y / ((y * y).mean(tuple(range(-rank, 0)), keepdim=True) + eps).sqrt()
    return cast(scaled_and_shifted(y, weight, None), x.dtype)
