"""Read what the trace that `torch.jit.trace` is recording knows about a value."""

import math
from typing import Any

import torch

from exportable.capture.recording import by_tracer
from exportable.torch_internals import traced_value, untraced

_SIZES = ("aten::size", "aten::numel")
_SAME_VALUES = (
    *("prim::NumToTensor", "aten::Int", "aten::ScalarImplicit", "aten::detach", "aten::clone"),
    *("aten::view", "aten::reshape", "aten::flatten", "aten::squeeze", "aten::unsqueeze"),
    *("aten::select", "aten::slice", "aten::index", "aten::expand", "aten::to"),
)
_POSITIONS = ("aten::argmax", "aten::argmin", "aten::argsort", "aten::nonzero")
_VALUES_AND_POSITIONS = ("aten::topk", "aten::sort", "aten::max", "aten::min")


def from_sizes(x: torch.Tensor) -> bool:
    """Whether `x` was computed from sizes and constants alone."""
    pending, seen = [traced_value(x)], set()
    while pending:
        value = pending.pop()
        kind = value.node().kind()
        if kind == "prim::Param" or "rand" in kind:
            return False
        if kind not in _SIZES and value.unique() not in seen:
            seen.add(value.unique())
            pending.extend(value.node().inputs())
    return True


def is_size_of(size: Any, x: torch.Tensor, axis: int) -> bool:
    """Whether `size` is known to equal `x.shape[axis]` at every input shape."""
    if not (isinstance(size, torch.Tensor) and by_tracer()):
        # Comparing symbolic sizes with == would record an assumption; their formulas don't.
        return str(size) == str(x.shape[axis])
    node = traced_value(size).node()
    if node.kind() != "prim::NumToTensor" or node.input().node().kind() != "aten::size":
        return False
    source, dim = node.input().node().inputs()
    same_tensor = source.unique() == traced_value(x).unique()
    return same_tensor and dim.toIValue() in (axis % x.ndim, axis % x.ndim - x.ndim)


def never_negative(x: torch.Tensor | float) -> bool:
    """Whether the way `x` was computed shows that it is at least 0 for every input."""
    if not isinstance(x, torch.Tensor):
        return x >= 0
    return _least(traced_value(x), depth=12) >= 0


def _least(value: Any, depth: int) -> float:
    """A lower bound of a value in the trace."""
    node = value.node()
    kind, inputs = node.kind(), list(node.inputs())
    if kind == "prim::Constant":
        return _extremes(value)[0]
    if kind in _SIZES or kind in _POSITIONS or (kind in _VALUES_AND_POSITIONS and value.offset()):
        return 0
    if depth == 0:
        return -math.inf
    if kind in _SAME_VALUES:
        least = _least(inputs[0], depth - 1)
        return least // 1 if math.isfinite(least) else least  # a cast may round down
    if kind == "aten::arange" and len(inputs) == 5:  # the form with no start
        return 0
    if kind == "aten::remainder":
        return 0 if _least(inputs[1], depth - 1) >= 0 else -math.inf
    if kind in ("aten::add", "aten::sub") and inputs[2].toIValue() == 1:
        other = _least(inputs[1], depth - 1) if kind == "aten::add" else -_extremes(inputs[1])[1]
        return _least(inputs[0], depth - 1) + other
    if kind in ("aten::mul", "aten::div", "aten::floor_divide"):
        return 0 if all(_least(v, depth - 1) >= 0 for v in inputs[:2]) else -math.inf
    return -math.inf


def _extremes(value: Any) -> tuple[float, float]:
    """The least and greatest number in a constant; infinite for anything else."""
    with untraced():
        constant = value.toIValue()
        if isinstance(constant, (int, float)):
            return constant, constant
        if isinstance(constant, torch.Tensor) and constant.numel():
            return constant.min().item(), constant.max().item()
    return -math.inf, math.inf
