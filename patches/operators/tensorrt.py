"""Graph forms that TensorRT needs: constant pads, and no If, sequence or option that it lacks."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportable.capture.computed_sizes import split_by
from exportable.capture.export_call import ExportCall
from exportable.capture.onnx_nodes import can_emit, if_fixed, onnx_node
from exportable.capture.sizes import ceil_div, fixed, is_static, shape_of
from exportable.ops.operators import grids, pooling
from exportable.ops.operators.indices import as_scalar, per_axis
from exportable.targets import TARGETS
from exportable.torch_internals import untraced

from ._support import aten_patch, either, name_of, named, operator_patch, tracer

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}
_BORDERS = ("zeros", "border", "reflection")


def _traced_for_tensorrt(call: ExportCall) -> bool:
    return TARGETS[call.target].builds_engine and tracer()


def _for_tensorrt(call: ExportCall) -> bool:
    return TARGETS[call.target].builds_engine and either(call)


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


def _at_least(x: Tensor, rank: int) -> Tensor:
    x = x[(None,) * (min(rank, 2) - x.ndim)] if x.ndim < min(rank, 2) else x
    return x[..., None] if x.ndim < rank else x


@aten_patch("at_least", "atleast_1d atleast_2d atleast_3d", when=_for_tensorrt)
def at_least(operator: Any, *tensors: Any) -> Any:
    """The exporters make a sequence or an If."""
    rank = int(name_of(operator)[-2])
    given = tensors[0] if len(tensors) == 1 else tensors
    if isinstance(given, Tensor):
        return _at_least(given, rank)
    return tuple(_at_least(x, rank) for x in given)


@aten_patch("stacks", "hstack vstack row_stack dstack column_stack", when=_for_tensorrt)
def stack(operator: Any, tensors: Any) -> Any:
    """The exporters make a sequence, which TensorRT lacks."""
    if not isinstance(tensors, (list, tuple)) or not tensors:
        return NotImplemented
    name = name_of(operator)
    if name == "column_stack":
        return torch.cat([x.reshape(-1, 1) if x.ndim < 2 else x for x in tensors], 1)
    rank, axis = {"hstack": (1, int(tensors[0].ndim > 1)), "dstack": (3, 2)}.get(name, (2, 0))
    return torch.cat([_at_least(x, rank) for x in tensors], axis)


@aten_patch("sections", "tensor_split", when=_traced_for_tensorrt)
def tensor_split(input: Tensor, sections: Any, dim: int = 0) -> Any:
    """The tracer makes a sequence, which TensorRT lacks."""
    if type(sections) is not int or sections < 1 or not input.ndim:
        return NotImplemented
    size = shape_of(input)[dim]
    return tuple(split_by(input, [ceil_div(size - i, sections) for i in range(sections)], dim))


@aten_patch("tile", when=_traced_for_tensorrt)
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    """The tracer compares the numbers of axes in the graph, with two If nodes."""
    dims = dims if dims is not None else counts[0] if len(counts) == 1 else counts
    dims = per_axis(dims, 1)
    return input.repeat([*[1] * (input.ndim - len(dims)), *dims])


_MAX_POOLS = " ".join(f"max_pool{n}d max_pool{n}d_with_indices" for n in (1, 2, 3))


@operator_patch(
    "gathered_max_pool", *named(_MAX_POOLS, F, torch, torch.ops.aten), when=_for_tensorrt
)
def max_pool(
    operator: Any,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """TensorRT's MaxPool has no indices and no dilation, so the windows are gathered."""
    name = name_of(operator)
    rank, return_indices = int(name[8]), return_indices or name.endswith("indices")
    if stride is None or (isinstance(stride, (list, tuple)) and not stride):
        stride = kernel_size
    arguments = [per_axis(value, rank) for value in (kernel_size, stride, padding, dilation)]
    if not return_indices and is_static(arguments[3]) and set(arguments[3]) == {1}:
        return NotImplemented
    windows = [
        pooling.sliding_windows(input, axis, *values, ceil_mode=ceil_mode)
        for axis, values in enumerate(zip(*arguments, strict=True), -rank)
    ]
    return (pooling.maximum_with_indices if return_indices else pooling.maximum)(input, windows)


def _lacks_volumes(call: ExportCall) -> bool:
    return not TARGETS[call.target].samples_volumes and either(call)


@operator_patch("gathered_grid_sample", F.grid_sample, when=_lacks_volumes)
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Any:
    """Before 11.2, TensorRT's GridSample takes no volumes, so their voxels are gathered."""
    if input.ndim != 5 or mode not in ("bilinear", "nearest") or padding_mode not in _BORDERS:
        return NotImplemented
    return grids.sample(input, grid, mode == "nearest", padding_mode, bool(align_corners))


@aten_patch("gathered_grid_sampler", "grid_sampler grid_sampler_3d", when=_lacks_volumes)
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Any:
    """The same, for the operator behind `F.grid_sample`."""
    if input.ndim != 5 or interpolation_mode > 1:
        return NotImplemented
    return grids.sample(input, grid, interpolation_mode == 1, _BORDERS[padding_mode], align_corners)
