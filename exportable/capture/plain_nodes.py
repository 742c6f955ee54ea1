"""Constants and zero padding that cost one node each, where the exporters would spend several."""

import contextlib

import numpy as np
import torch
import torch.nn.functional as F

from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.capture.recording import by_tracer
from exportable.capture.sizes import shape_of
from exportable.torch_internals import untraced


def constant(values: np.ndarray, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """`values` as a constant of the graph."""
    with untraced() if by_tracer() else contextlib.nullcontext():
        return torch.tensor(values, dtype=dtype, device=device)


def zero_padded(x: torch.Tensor, axis: int, before: int, after: int) -> torch.Tensor:
    """`x` with zeros added at the two ends of one axis."""
    if before == after == 0:
        return x
    axis %= x.dim()
    amounts = (0, 0) * (x.dim() - 1 - axis) + (before, after)
    if not (by_tracer() and can_emit(since=11)):
        return F.pad(x, amounts)
    # The tracer reorders F.pad's amounts in the graph, with seven nodes that it does not fold.
    pads = np.zeros((2, x.dim()))
    pads[:, axis] = before, after
    inputs = [x, constant(pads.ravel(), torch.int64, x.device)]
    shape = list(shape_of(x))
    shape[axis] = shape[axis] + (before + after)
    return onnx_node("Pad", inputs, shape=shape, compute=lambda x, _: F.pad(x, amounts))
