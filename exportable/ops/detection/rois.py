"""Pool regions of interest from a feature pyramid."""

import math
from collections.abc import Sequence

import torch

from exportable.ops.detection.nms import indices_of


def multiscale_roi_align(
    features: Sequence[torch.Tensor],
    boxes: Sequence[torch.Tensor],
    scales: Sequence[float],
    output_size: int | tuple[int, int],
    sampling_ratio: int = 2,
    *,
    canonical_scale: int = 224,
    canonical_level: int = 4,
) -> torch.Tensor:
    """Each box pooled from the pyramid level that suits its size: `(boxes, C, *output_size)`.

    `features` has one `(B, C, H, W)` map a level, finest first, and `scales` each level's size
    relative to the image: 1/4, 1/8 and so on. `boxes` has one `(N, 4)` tensor an image, in pixels,
    and the result keeps their order. A box of side `canonical_scale` goes to the level with scale
    `2 ** -canonical_level`, as in `torchvision.ops.MultiScaleRoIAlign`.
    """
    if len(features) != len(scales) or not scales:
        raise ValueError(f"got {len(features)} feature maps and {len(scales)} scales")
    rois = to_rois(boxes)
    levels = pyramid_levels(rois[:, 1:], scales, canonical_scale, canonical_level)
    return roi_align_by_level(features, rois, levels, scales, output_size, sampling_ratio)


def pyramid_levels(
    boxes: torch.Tensor, scales: Sequence[float], canonical_scale: int, canonical_level: int
) -> torch.Tensor:
    """For each box `(N, 4)`, the position in `scales` of the level that suits its size."""
    sides = (boxes[:, 2:] - boxes[:, :2]).to(torch.promote_types(boxes.dtype, torch.float32))
    side = (sides[:, 0] * sides[:, 1]).sqrt()
    finest, coarsest = (round(-math.log2(scale)) for scale in (scales[0], scales[-1]))
    levels = (canonical_level + torch.log2(side / canonical_scale) + 1e-6).floor()
    return levels.clamp(finest, coarsest).long() - finest


def roi_align_by_level(
    features: Sequence[torch.Tensor],
    rois: torch.Tensor,
    levels: torch.Tensor,
    scales: Sequence[float],
    output_size: int | Sequence[int],
    sampling_ratio: int,
) -> torch.Tensor:
    """`rois` `(N, 5)`, each pooled from `features[levels[n]]`, or zeros if there is no such map."""
    import torchvision  # noqa: F401  (registers the operator)

    size = (output_size, output_size) if isinstance(output_size, int) else tuple(output_size)

    def pool(level: int, rois: torch.Tensor) -> torch.Tensor:
        x, scale, samples = features[level], scales[level], max(sampling_ratio, 0)
        return torch.ops.torchvision.roi_align(x, rois.to(x.dtype), scale, *size, samples, False)

    if len(features) == 1:
        return pool(0, rois)
    # Join the levels' results, and gather from that: a scatter would copy everything once a level.
    pooled = [features[0].new_zeros((1, features[0].shape[1], *size))]
    places, start = torch.zeros_like(levels), 0
    for level in range(len(features)):
        chosen = levels == level
        pooled.append(pool(level, rois.index_select(0, indices_of(chosen))))
        places = torch.where(chosen, chosen.long().cumsum(0) + start, places)
        start = start + pooled[-1].shape[0]
    return torch.cat(pooled).index_select(0, places)


def to_rois(boxes: torch.Tensor | Sequence[torch.Tensor]) -> torch.Tensor:
    """One `(N, 4)` tensor of boxes an image, as `(boxes, 5)` with the image's index in front."""
    if isinstance(boxes, torch.Tensor):
        return boxes
    return torch.cat([torch.cat([torch.full_like(b[:, :1], i), b], 1) for i, b in enumerate(boxes)])
