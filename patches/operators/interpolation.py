"""`F.interpolate`, and with it `nn.Upsample` and torchvision's `resize`."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from exportable.capture.export_call import current_target
from exportable.capture.onnx_nodes import if_fixed
from exportable.capture.sizes import fixed, is_static, shape_of
from exportable.ops.operators.indices import per_axis
from exportable.ops.operators.resampling import (
    TAPS,
    nearest_scales_alike,
    nearest_sizes_alike,
    resize,
    resize_rounds_alike,
    scaled_size,
)

from ._support import known_wrong, operator_patch, tracer

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}


@operator_patch("interpolate", F.interpolate)
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """A scale factor computed from sizes is frozen, one such as 0.7 rounds to another size in
    float32, and antialiasing is refused by the tracer and ignores the factor under dynamo. At some
    sizes, a nearest resize picks the pixel next to torch's.

    Also covers the modes `area`, `nearest-exact` and `lanczos`. For the `tensorrt` and `openvino`
    targets, and before opset 18, antialiasing is a weighted sum of gathered samples.
    """
    rank = input.ndim - 2
    given = per_axis(scale_factor if size is None else size, rank)
    blends = mode in _RANKS
    if blends and not input.is_floating_point():
        return known_wrong(
            f"a {mode} resize of {input.dtype} rounds otherwise in the graph, or fails there",
            "Convert to float before resizing.",
        )
    if (
        (size is None) == (scale_factor is None)
        or not (1 <= rank <= 3 and len(given) == rank == _RANKS.get(mode, rank))
        or not (mode in TAPS or mode == "area")
        or (align_corners is not None and not blends)
        or (antialias and _RANKS.get(mode) != 2)
        or (mode == "lanczos" and (align_corners or not antialias))
        or (recompute_scale_factor and size is not None)
    ):
        return NotImplemented

    plane = shape_of(input)[2:]
    factors = given if size is None else None
    odd_factors = factors is not None and not (
        is_static(factors) and all(map(resize_rounds_alike, plane, factors))
    )
    if mode == "nearest" and not odd_factors:
        if factors is None:
            return _nearest(input, plane, given)
        odd_factors = not all(map(nearest_scales_alike, factors)) or bool(
            recompute_scale_factor and any(factor % 1 for factor in factors)
        )
    if not (odd_factors or antialias or mode in ("area", "nearest-exact")):
        if scale_factor is None or is_static(scale_factor):
            return NotImplemented
        return F.interpolate(input, None, factors, mode, align_corners, recompute_scale_factor)

    sizes = given if factors is None else list(map(scaled_size, plane, factors))
    if mode == "area":
        return getattr(F, f"adaptive_avg_pool{rank}d")(input, sizes)
    if recompute_scale_factor:
        factors = None
    if factors is None and mode == "nearest":
        return _nearest(input, plane, sizes)
    if factors is None and _exporter_manages(mode, align_corners, antialias):
        return (
            NotImplemented
            if size is not None
            else (F.interpolate(input, sizes, None, mode, align_corners, None, antialias))
        )
    return resize(input, sizes, factors, mode, bool(align_corners), antialias)


def _nearest(x: Tensor, plane: Any, sizes: list[Any]) -> Tensor:
    """ONNX's Resize where it is known to pick torch's pixels, and else gathered ones."""
    pairs = [(fixed(old), fixed(new)) for old, new in zip(plane, sizes, strict=True)]
    alike = is_static(pairs) and all(nearest_sizes_alike(*pair) for pair in pairs)
    if alike and is_static(plane, sizes):
        return F.interpolate(x, sizes)
    gathered = resize(x, sizes, None, "nearest", False, False)
    return if_fixed([*plane, *sizes], F.interpolate(x, sizes), gathered) if alike else gathered


def _exporter_manages(mode: str, align_corners: bool | None, antialias: bool) -> bool:
    """Whether a resize to given sizes needs no help."""
    if not antialias:
        return mode != "nearest-exact"
    return current_target().antialias and not (tracer() or align_corners or mode == "lanczos")
