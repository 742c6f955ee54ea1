"""Layers of 3-D networks, in the forms that onnxruntime's CPU provider runs fastest."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from exportable.capture.export_call import ExportCall
from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.capture.sizes import fixed, is_static
from exportable.ops.conv3d.choice import fastest_conv3d
from exportable.targets import TARGETS

from ._support import operator_patch


def _for_cpu(call: ExportCall) -> bool:
    return TARGETS[call.target].cpu_only


@operator_patch("conv3d", F.conv3d, when=_for_cpu)
def conv3d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> torch.Tensor:
    """onnxruntime's CPU provider has blocked kernels for 2-D convolutions, but not for 3-D ones.

    Only for `target="cpu"`, and only for float32 layers where the 2-D form is expected to be
    faster. A layer with groups is rewritten here. The others are left to a graph pass, which runs
    if this patch did and the opset is 13 or later. It computes a slab of frames at a time, with the
    norms, activations and resizing between the layers.

    Most layers take Winograd's algorithm along the depth, with under half the multiplications.
    Its rounding error follows the largest values within eight frames, and a NaN or an infinity in
    the input can reach that many frames of the output.
    """
    # The blocked kernels take only float32 weights that are constants of the graph.
    is_constant = isinstance(weight, torch.nn.Parameter)
    if not is_constant or not input.dtype == weight.dtype == torch.float32:
        return NotImplemented
    if fixed(groups) == 1:
        return F.conv3d(input, weight, bias, stride, padding, dilation, groups)
    y = fastest_conv3d(input, weight, bias, stride, padding, dilation, groups)
    return NotImplemented if y is None else y


@operator_patch("prelu3d", F.prelu, when=_for_cpu)
def prelu(input: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """onnxruntime's CPU provider runs PRelu one value at a time, slower than four vector passes.

    Only for `target="cpu"`, and only for float32 volumes with a slope for each channel.
    """
    if input.dim() != 5 or weight.dim() != 1 or not input.dtype == weight.dtype == torch.float32:
        return NotImplemented
    if fixed(weight.shape[0]) == 1:  # the pass of `operators.conv3d` makes it a LeakyRelu
        return NotImplemented
    return input.clamp(max=0) * weight.reshape(-1, 1, 1, 1) + input.relu()


@operator_patch("group_norm3d", F.group_norm, when=lambda call: _for_cpu(call) and not call.ragged)
def group_norm(
    input: torch.Tensor,
    num_groups: int,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    eps: float = 1e-5,
) -> torch.Tensor:
    """With one channel a group, group norm exports as three passes where instance norm is one.

    Only for `target="cpu"`, and only for float32 volumes.
    """
    if weight is None or bias is None or input.dim() != 5 or input.dtype != torch.float32:
        return NotImplemented
    if not (can_emit() and is_static(num_groups) and num_groups == fixed(weight.shape[0])):
        return NotImplemented
    return onnx_node(
        "InstanceNormalization",
        [input, weight, bias],
        {"epsilon": float(eps)},
        shape=input.shape,
        compute=lambda x, weight, bias: F.group_norm(x, num_groups, weight, bias, eps),
    )
