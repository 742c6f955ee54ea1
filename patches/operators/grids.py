"""`linspace`, `logspace` and `affine_grid`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportable.capture.export_call import current_target
from exportable.capture.onnx_nodes import can_emit
from exportable.capture.sizes import is_static, settle
from exportable.ops.operators import grids
from exportable.ops.operators.indices import as_scalar, cast, wide
from exportable.torch_internals import untraced

from ._support import aten_patch, operator_patch, tracer


@operator_patch("linspace", torch.linspace)
def linspace(
    start: Any,
    end: Any,
    steps: Any,
    *,
    dtype: torch.dtype | None = None,
    device: Any = None,
    layout: torch.layout = torch.strided,
    requires_grad: bool = False,
) -> Any:
    """Dynamo freezes a number of steps that comes from a size. The tracer gives NaN for one step,
    ignores `dtype`, and misses the end point.
    """
    dtype = dtype or torch.get_default_dtype()
    if dtype.is_complex or isinstance(start, complex) or isinstance(end, complex):
        return NotImplemented
    arguments = settle((start, end, steps))
    if not is_static(arguments):
        return grids.linspace(*arguments, dtype, device)  # type: ignore[call-arg]
    if not tracer():
        return NotImplemented
    with untraced():
        return torch.linspace(*arguments, dtype=dtype, device=device)


@operator_patch("logspace", torch.logspace)
def logspace(
    start: Any, end: Any, steps: Any, base: float = 10.0, *, dtype: Any = None, device: Any = None
) -> Any:
    """The tracer has no translation, and dynamo freezes the number of steps."""
    dtype = dtype or torch.get_default_dtype()
    if not dtype.is_floating_point or (not tracer() and is_static(start, end, steps)):
        return NotImplemented
    work = torch.promote_types(dtype, torch.float32)
    return cast(base ** torch.linspace(start, end, steps, dtype=work, device=device), dtype)


@operator_patch("affine_grid", F.affine_grid, torch.affine_grid_generator)
def affine_grid(theta: Tensor, size: Any, align_corners: bool | None = None) -> Any:
    """Dynamo freezes the grid's size, and the tracer has no translation before opset 20."""
    if len(size) not in (4, 5) or theta.ndim != 3:
        return NotImplemented
    plane = settle(list(size)[2:])
    # onnxruntime's AffineGrid differs from torch on an axis of one point with `align_corners`.
    is_usual = is_static(plane) and current_target().has("AffineGrid")
    if is_usual and (not tracer() or (can_emit(since=20) and min(plane) > 1)):
        return NotImplemented
    return grids.affine_grid(theta, plane, bool(align_corners))


@aten_patch("grid_sampler", "grid_sampler_2d grid_sampler_3d")
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """The exporters know these only by the name that `F.grid_sample` calls."""
    return torch.grid_sampler(input, grid, interpolation_mode, padding_mode, align_corners)


@aten_patch("hann_window", when=tracer)
def hann_window(
    window_length: Any, periodic: bool = True, *, dtype: Any = None, device: Any = None
) -> Tensor:
    """For a window of one sample, the tracer gives 0 or NaN where torch gives 1."""
    dtype = dtype or torch.get_default_dtype()
    length = as_scalar(window_length, wide(dtype), device)
    steps = torch.arange(window_length, device=device).to(wide(dtype))
    wave = (steps * torch.pi / (length if periodic else length - 1)).sin()
    return cast(torch.where(length == 1, 1.0, wave * wave), dtype)
