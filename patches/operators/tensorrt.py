"""Graph forms that TensorRT's parser needs: constant pads, no If and no sequences."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportable.capture.export_call import ExportCall
from exportable.capture.onnx_nodes import can_emit, if_fixed, onnx_node
from exportable.capture.sizes import fixed, is_static
from exportable.ops.operators.indices import as_scalar, per_axis
from exportable.targets import TARGETS
from exportable.torch_internals import untraced

from ._support import named, operator_patch, tracer

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


def _traced_for_tensorrt(call: ExportCall) -> bool:
    return TARGETS[call.target].builds_engine and tracer()


@operator_patch("constant_pad", F.pad, when=_traced_for_tensorrt)
def pad(input: Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    """The tracer computes Pad's amounts in the graph even when they are constants."""
    amounts = per_axis(pad, 1)
    if mode not in _PAD_MODES or not can_emit(since=11) or len(amounts) % 2:
        return NotImplemented
    numbers = list(map(fixed, amounts))
    full = numbers + [0] * (2 * input.ndim - len(numbers))
    with untraced():
        pads = torch.tensor(full[-2::-2] + full[-1::-2])
    fill = None if value is None or mode != "constant" else as_scalar(value, input.dtype, None)
    frozen = onnx_node(
        "Pad",
        (input, pads, fill),
        {"mode": _PAD_MODES[mode]},
        compute=lambda *_: F.pad(input, numbers, mode, value),
    )
    return (
        frozen if is_static(amounts) else if_fixed(amounts, frozen, F.pad(input, pad, mode, value))
    )


@operator_patch("squeeze", *named("squeeze"), when=_traced_for_tensorrt)
def squeeze(input: Tensor, dim: Any) -> Any:
    """Where the tracer can't infer an axis's size, `squeeze(dim)` becomes an If whose branches
    differ in rank.

    The example decides, as it does under dynamo: an axis that is 1 there must always be 1, and
    any other is never squeezed.
    """
    if input.ndim == 0:
        return NotImplemented
    axes = [axis % input.ndim for axis in per_axis(dim, 1)]
    ones = [axis for axis in axes if fixed(input.shape[axis]) == 1]
    if not ones:
        return input[...]
    return input.reshape([n for axis, n in enumerate(input.shape) if axis not in ones])
