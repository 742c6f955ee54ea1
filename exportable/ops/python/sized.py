"""Torch functions whose own form freezes, or refuses, an argument that is computed from sizes.

Each takes the arguments of its namesake, and outside an export simply calls it. TorchScript
compiles it as that namesake.
"""

# mypy: disable-error-code="no-redef, empty-body"

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from exportable.capture.sizes import size_tensor
from exportable.capture.traced_float import TracedFloat, is_real, is_traced
from exportable.ops.operators import rearranging, resampling
from exportable.torch_internals import script_overload, scripted_as, tree_map


@scripted_as("aten::tensor")
def tensor(data: Any, dtype: torch.dtype | None = None, device: Any = None) -> torch.Tensor:
    """`torch.tensor`, for sizes or nested sequences of them: `ops.tensor([w, h, w, h])`."""
    leaves = _numbers(data)
    if not any(map(is_traced, leaves)):
        return torch.tensor(data, dtype=dtype, device=device)
    if dtype is None:
        real = any(map(is_real, leaves))
        dtype = torch.get_default_dtype() if real else torch.int64
        if all(isinstance(x, bool) or getattr(x, "dtype", None) == torch.bool for x in leaves):
            dtype = torch.bool

    def precise(number: Any) -> Any:
        is_float = isinstance(number, (float, torch.SymFloat, TracedFloat))
        return TracedFloat.of(number).tensor.reshape(()) if is_float else number

    device = torch.get_default_device() if device is None else device
    return size_tensor(tree_map(precise, data), device, dtype).detach()


@scripted_as("aten::clamp")
def clamp(input: torch.Tensor, min: Any = None, max: Any = None) -> torch.Tensor:
    """`torch.clamp`, as Max and Min nodes in place of a Clip whose bounds are computed."""
    if not (is_traced(min) or is_traced(max)):
        return torch.clamp(input, min, max)
    if not input.is_floating_point() and any(map(is_real, (min, max))):
        input = input.to(torch.get_default_dtype())
    for function, bound in ((torch.maximum, min), (torch.minimum, max)):
        if bound is not None:
            dtype = input.dtype if input.is_floating_point() else None
            input = function(input, tensor(bound, dtype, input.device))
    return input


@scripted_as("aten::roll")
def roll(input: torch.Tensor, shifts: Any, dims: Any = ()) -> torch.Tensor:
    """`torch.roll`, by amounts that may be computed from sizes."""
    amounts, axes = _numbers(shifts), _numbers(() if dims is None else dims)
    if not any(map(is_traced, amounts)):
        return torch.roll(input, shifts, dims) if axes else torch.roll(input, shifts)
    if not axes:
        return roll(input.flatten(), shifts, 0).reshape_as(input)
    for amount, axis in zip(amounts, axes, strict=True):
        if isinstance(amount, TracedFloat):  # chosen from an int and a float
            amount = amount.rounded("trunc")
        input = rearranging.roll(input, amount, axis % input.ndim)
    return input


@script_overload
def interpolate(
    input: torch.Tensor,
    size: list[int] | None = None,
    scale_factor: float | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> torch.Tensor: ...
@script_overload
def interpolate(  # noqa: F811
    input: torch.Tensor,
    size: list[int] | None = None,
    scale_factor: list[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> torch.Tensor: ...
def interpolate(  # noqa: F811
    input: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> torch.Tensor:
    """`F.interpolate`, by a `scale_factor` that may be computed from sizes with `to_float`."""
    options = (mode, align_corners, recompute_scale_factor, antialias)
    if not torch.jit.is_scripting():  # noqa: SIM102
        if size is None and any(map(is_traced, _numbers(scale_factor))):
            return _scaled(input, _numbers(scale_factor), *options)
    return F.interpolate(input, size, scale_factor, *options)


def _scaled(
    input: torch.Tensor,
    factors: Sequence[Any],
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> torch.Tensor:
    plane = input.shape[2:]
    factors = [TracedFloat.of(f) for f in factors] * (len(plane) if len(factors) == 1 else 1)
    sizes = [(f * n).rounded("floor") for f, n in zip(factors, plane, strict=True)]
    if recompute_scale_factor or align_corners or mode == "area":
        return F.interpolate(input, sizes, None, mode, align_corners, None, antialias)
    factors = [factor.tensor.reshape(()) for factor in factors]
    return resampling.resize(input, sizes, factors, mode, False, antialias)


def _numbers(data: Any) -> list[Any]:
    if isinstance(data, (list, tuple)):
        return [number for item in data for number in _numbers(item)]
    return [data]
