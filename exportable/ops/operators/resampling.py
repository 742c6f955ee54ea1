"""`F.interpolate` with any scale factor, and with antialiasing, as torch computes it."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch

from exportable.capture.computed_sizes import size_from
from exportable.capture.export_call import current_target
from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.capture.recording import by_tracer
from exportable.capture.sizes import Size, ceil_div, example_value, is_static, shape_of, size_tensor
from exportable.ops.operators.indices import as_scalar, cast, take, trailed, wide

#: The number of taps of each mode's filter.
TAPS = {
    "nearest": 1,
    "nearest-exact": 1,
    "linear": 2,
    "bilinear": 2,
    "trilinear": 2,
    "bicubic": 4,
    "lanczos": 6,
}
#: Lifts a product that float32 has left just under a whole number.
_LIFT = 2**-22
#: Two ways to round a scaled size are taken to agree if they do up to this size.
_LARGEST_SIZE = 8192


def scaled_size(size: Size, factor: Any) -> Size:
    """`floor(size * factor)`, which Python computes in float64 and a graph in float32."""
    if is_static(size, factor):
        return math.floor(size * factor)
    if isinstance(size, torch.Tensor) or isinstance(factor, torch.Tensor):
        result = _scaled_tensor(size, factor)
        return result if by_tracer() else result.item()
    if isinstance(factor, (int, torch.SymInt)):
        return size * factor
    if isinstance(factor, float) and (ratio := _ratio(factor)):
        sizes = np.arange(1, _LARGEST_SIZE + 1)
        exact = (np.floor(sizes * factor) == sizes * ratio.numerator // ratio.denominator).all()
        if exact or not current_target().float64:
            return size * ratio.numerator // ratio.denominator
        example = example_value(size)
        return size_from(_scaled_tensor(size, factor), 1, example and math.floor(example * factor))
    return torch.sym_int(_nudged(size * factor, _LIFT))


def _nudged(value: Any, share: float) -> Any:
    """`value * (1 + share)`. Dynamo's optimiser would take that factor for 1, and drop it."""
    return value + value * share


def _scaled_tensor(size: Size, factor: Any) -> torch.Tensor:
    ratio = _ratio(factor) if isinstance(factor, (int, float)) else None
    if ratio and (not current_target().float64 or ratio == factor):
        return size_tensor(size) * ratio.numerator // ratio.denominator
    precise = isinstance(factor, float) or getattr(factor, "dtype", None) == torch.float64
    dtype = torch.float64 if precise else torch.float32
    # With an axis, because the tracer narrows 0-d float64 tensors; from a list, because dynamo
    # narrows Python numbers.
    if isinstance(factor, float):
        factor = torch.tensor([factor], dtype=dtype)
    result = as_scalar(size, dtype, None).reshape(1) * as_scalar(factor, dtype, None).reshape(1)
    return (result if precise else _nudged(result, _LIFT)).long().reshape(())


def _ratio(factor: float) -> Fraction | None:
    ratio = Fraction(factor).limit_denominator(1024)
    return ratio if float(ratio) == factor else None


def resize_rounds_alike(size: Size, factor: float) -> bool:
    """Whether ONNX's Resize, in float32, finds torch's output size for every value of `size`."""
    sizes = np.array([size]) if is_static(size) else np.arange(1, _LARGEST_SIZE + 1)
    narrow = sizes.astype(np.float32) * np.float32(factor)
    return bool((np.floor(narrow) == np.floor(sizes * float(factor))).all())


def nearest_sizes_alike(old: int, new: int) -> bool:
    """Whether Resize, which divides by the scale, picks the pixels that torch does."""
    n, m = np.float32(old), np.float32(new)
    return _same_pixels(new, m / n, n / m)


def nearest_scales_alike(factor: float) -> bool:
    """As `nearest_sizes_alike`, for one scale factor at every size."""
    return _same_pixels(_LARGEST_SIZE, np.float32(factor), np.float32(1 / factor))


def _same_pixels(count: int, scale: np.float32, step: np.float32) -> bool:
    places = np.arange(count, dtype=np.float32)
    return bool((np.floor(places / scale) == np.floor(places * step)).all())


def resize(
    x: torch.Tensor,
    sizes: Sequence[Size],
    factors: Sequence[Any] | None,
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> torch.Tensor:
    """`x: (batch, channels, *space)` resampled to `sizes`.

    Samples are `1 / factors` apart if `factors` is given, and else spread over the input.
    """
    spacing = [None] * len(sizes) if factors is None or align_corners else factors

    def gathered(x: torch.Tensor, *_: Any) -> torch.Tensor:
        steps = list(enumerate(zip(sizes, spacing, strict=True), 2))
        # A gather along the last axis is the slow one, so it comes before the map has grown.
        for axis, (size, factor) in reversed(steps) if TAPS[mode] == 1 else steps:
            x = _resample(x, axis, size, factor, mode, align_corners, antialias)
        return x

    if not _resize_serves(factors, mode, align_corners, antialias):
        return gathered(x)
    attributes: dict[str, Any] = {
        "mode": "cubic" if mode == "bicubic" else "linear",
        "coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel",
    }
    if antialias:
        attributes |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    shape = (*shape_of(x)[:2], *sizes)
    if factors is None or align_corners:
        inputs = [x, None, None, size_tensor(shape)]
    else:
        axes = zip(shape_of(x)[2:], factors, strict=True)
        copies = antialias or mode != "bicubic"
        scales = [1.0, 1.0, *(_resize_scale(n, factor, copies) for n, factor in axes)]
        inputs = [x, None, torch.stack([as_scalar(s, torch.float32, None) for s in scales])]
    return onnx_node("Resize", inputs, attributes, shape=shape, compute=gathered)


def _resize_serves(
    factors: Sequence[Any] | None, mode: str, align_corners: bool, antialias: bool
) -> bool:
    if TAPS[mode] not in (2, 4):
        return False
    if antialias:
        return can_emit(18) and not align_corners and current_target().antialias
    # At an unchanged size onnxruntime copies, where torch's bicubic still applies the factor.
    return can_emit(13) and (mode != "bicubic" or is_static(factors))


def _resize_scale(size: Size, factor: Any, copies: bool) -> Any:
    """`factor`, moved by a few float32 steps if need be so that Resize finds torch's size."""
    if is_static(factor) and resize_rounds_alike(size, factor) and not 1 < factor < 2:
        return factor
    n = as_scalar(size, torch.float32, None)
    m = _scaled_tensor(size, factor).to(torch.float32)
    scale = torch.maximum(as_scalar(factor, torch.float32, None), _nudged(m / n, _LIFT))
    scale = torch.minimum(scale, _nudged((m + 1) / n, -_LIFT))
    return torch.where(m == n, 1.0, scale) if copies else scale


def _resample(
    x: torch.Tensor,
    axis: int,
    size: Size,
    factor: Any,
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> torch.Tensor:
    """One axis of `resize`, as a weighted sum of gathered samples."""
    dtype, taps, old_size = wide(x.dtype), TAPS[mode], shape_of(x)[axis]
    n, m = as_scalar(old_size, dtype, x.device), as_scalar(size, dtype, x.device)
    if align_corners:
        step = torch.where(m > 1, (n - 1) / (m - 1).clamp(min=1.0), 0.0)
    elif factor is None:
        step = n / m
    else:
        step = as_scalar(1 / factor, dtype, x.device)
        if antialias or taps == 2:  # torch copies an axis whose size stays the same
            step = torch.where(m == n, 1.0, step)

    def samples(places: torch.Tensor) -> torch.Tensor:
        return take(x, axis, torch.minimum(places.clamp(min=0.0), n - 1).long())

    i = torch.arange(size, device=x.device).to(dtype)
    if taps == 1:
        return samples(step * (i + 0.5 if mode == "nearest-exact" else i))

    center = (step * i if align_corners and not antialias else step * (i + 0.5) - 0.5)[:, None]
    if antialias:
        stretch = step.clamp(min=1.0)
        count = taps * ceil_div(old_size, size) * (2 if align_corners else 1) + 1
        places = (center - stretch * (taps / 2) + 1).floor()
        places = places + torch.arange(count, device=x.device).to(dtype)
        weights = _filter(((places - center) / stretch).abs(), taps, -0.5)
        weights = torch.where((places >= 0) & (places < n), weights, 0.0)
        weights = weights / weights.sum(1, keepdim=True)
    else:
        places = center.floor() + torch.arange(1 - taps // 2, 1 + taps // 2, device=x.device)
        weights = _filter((places - center).abs(), taps, -0.75)
    return (samples(places) * trailed(cast(weights, x.dtype), x.ndim - 1 - axis)).sum(axis + 1)


def _filter(t: torch.Tensor, taps: int, a: float) -> torch.Tensor:
    """The triangle, cubic (with parameter `a`) or Lanczos filter at distances `t >= 0`."""
    if taps == 2:
        return (1 - t).clamp(min=0.0)
    if taps == 4:
        near, far = ((a + 2) * t - (a + 3)) * t * t + 1, (((t - 5) * t + 8) * t - 4) * a
        return torch.where(t < 1, near, torch.where(t < 2, far, 0.0))
    angle = (t * math.pi).clamp(min=1e-6)
    return torch.where(t < 3, 3 * angle.sin() * (angle / 3).sin() / (angle * angle), 0.0)
