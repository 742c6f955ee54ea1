"""Instance, layer, group and RMS normalisation."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import exportable
from exportable.capture.export_call import current_target
from exportable.capture.onnx_nodes import can_emit, if_fixed, onnx_node
from exportable.capture.sizes import fixed, is_static, settle, shape_of
from exportable.ops.operators import norms
from exportable.ops.operators.indices import per_axis, product

from ._support import dynamo, operator_patch, tracer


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
    if current_target().builds_engine or (tracer() and not complete):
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
    groups = settle(num_groups)
    if (
        is_static(groups)
        and not current_target().builds_engine
        and not exportable.current_export().ragged
    ):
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
    if is_static(normalized_shape):
        return NotImplemented
    shape = per_axis(normalized_shape, 1)
    frozen = F.layer_norm(input, [fixed(n) for n in shape], weight, bias, eps)
    if is_static(shape):
        return frozen
    if can_emit(since=17):
        general = onnx_node(
            "LayerNormalization",
            (input, input.new_ones(shape) if weight is None else weight, bias),
            {"axis": -len(shape), "epsilon": float(eps)},
            compute=lambda *_: frozen,
        )
    else:
        general = norms.standardized(input, tuple(range(-len(shape), 0)), eps)
        general = norms.scaled_and_shifted(general, weight, bias)
    return if_fixed(shape, frozen, general)


@operator_patch("rms_norm", F.rms_norm, torch.rms_norm, when=tracer)
def rms_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """The tracer has no translation of RMS normalisation."""
    return norms.rms_norm(input, len(per_axis(normalized_shape, 1)), weight, eps)


@operator_patch("batch_statistics", F.batch_norm, when=dynamo)
def batch_statistics(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """In training mode dynamo's graph uses the running statistics, and torch the batch's own.

    The graph does not update the running ones.
    """
    if not training or running_mean is None:
        return NotImplemented
    y = norms.standardized(input, (0, *range(2, input.ndim)), eps)
    return norms.scaled_and_shifted(y, weight, bias, input.ndim - 2)
