"""Instance, layer, group and RMS normalisation."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import exportable
from exportable.capture.onnx_nodes import can_emit, if_fixed, onnx_node
from exportable.capture.sizes import shape_of
from exportable.capture.trace import example_size, frozen
from exportable.ops.operators import norms
from exportable.ops.operators.indices import all_static, per_axis, product

from ._support import operator_patch, tracer


@operator_patch("instance_norm", F.instance_norm)
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """The tracer refuses instance norm when the channel count is hidden, and freezes every size
    when there are running statistics.

    For the `tensorrt` target it becomes plain reductions that are stable in float16.
    """
    if not use_input_stats:
        if not tracer() or running_mean is None or running_var is None:
            return NotImplemented
        weight = torch.ones_like(running_mean) if weight is None else weight
        bias = torch.zeros_like(running_mean) if bias is None else bias
        return F.batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    complete = weight is not None and bias is not None and running_mean is None
    if _for_tensorrt() or (tracer() and not complete):
        return norms.instance_norm(input, weight, bias, eps)
    return NotImplemented


@operator_patch("group_norm", F.group_norm, torch.group_norm)
def group_norm(
    input: Tensor,
    num_groups: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Any:
    """A number of groups that is computed from a size is frozen into the graph, and the graph
    fails on an empty batch, as of regions when nothing was found.

    For the `tensorrt` target it becomes plain reductions, as instance norm does.
    """
    groups = frozen(num_groups)
    if all_static(groups) and not _for_tensorrt() and not exportable.current_export().ragged:
        if groups is num_groups:
            return NotImplemented
        return F.group_norm(input, groups, weight, bias, eps)
    # onnxruntime rewrites the reshape with a -1, which is ambiguous for an empty batch.
    spare = exportable.current_export().ragged
    x = torch.cat([input, input.new_zeros((1, *input.shape[1:]))]) if spare else input
    batch, channels, *space = shape_of(x)
    grouped = x.reshape(batch, groups, product([channels // groups, *space]))
    y = norms.instance_norm(grouped, None, None, eps).reshape_as(x)
    y = y.narrow(0, 0, input.shape[0]) if spare else y
    return norms.scaled_and_shifted(y, weight, bias, input.ndim - 2)


@operator_patch("layer_norm", F.layer_norm, torch.layer_norm, when=tracer)
def layer_norm(
    input: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    """The tracer refuses a `normalized_shape` that is read from a tensor's shape."""
    if all_static(normalized_shape):
        return NotImplemented
    shape = per_axis(normalized_shape, 1)
    fixed = F.layer_norm(input, [example_size(n) for n in shape], weight, bias, eps)
    if all_static(shape):
        return fixed
    if can_emit(since=17):
        general = onnx_node(
            "LayerNormalization",
            (input, input.new_ones(shape) if weight is None else weight, bias),
            {"axis": -len(shape), "epsilon": float(eps)},
            compute=lambda *_: fixed,
        )
    else:
        general = norms.standardized(input, tuple(range(-len(shape), 0)), eps)
        general = norms.scaled_and_shifted(general, weight, bias)
    return if_fixed(shape, fixed, general)


@operator_patch("rms_norm", F.rms_norm, torch.rms_norm, when=tracer)
def rms_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """The tracer has no translation of RMS normalisation."""
    return norms.rms_norm(input, len(per_axis(normalized_shape, 1)), weight, eps)


def _for_tensorrt() -> bool:
    return exportable.current_export().target == "tensorrt"
