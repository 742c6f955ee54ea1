"""RoI align and RoI pooling from gathers, for runtimes that lack those operators."""

import math
from collections.abc import Sequence

import torch

from exportable.capture.sizes import Size, fixed, shape_of, size_tensor
from exportable.ops.detection.iteration import iterated
from exportable.ops.detection.rois import pyramid_levels

#: No bin has more. TensorRT counts the turns of a Loop in 32 bits.
_MOST_PIXELS = 2**31 - 1


def sampled_roi_align(
    features: Sequence[torch.Tensor],
    boxes: torch.Tensor,
    scales: Sequence[float],
    output_size: int | tuple[int, int],
    sampling_ratio: int = 2,
    *,
    canonical_scale: int = 224,
    canonical_level: int = 4,
) -> torch.Tensor:
    """`multiscale_roi_align` of boxes `(B, N, 4)`, with no RoiAlign and no shape that depends on
    values: `(B * N, C, *output_size)`.

    `sampling_ratio` must be at least 1: below that, the number of samples depends on the box.
    """
    if len(features) != len(scales) or not scales:
        raise ValueError(f"got {len(features)} feature maps and {len(scales)} scales")
    if sampling_ratio < 1:
        raise ValueError(f"sampling_ratio must be at least 1, not {sampling_ratio}")
    rows, columns = (output_size, output_size) if isinstance(output_size, int) else output_size
    device, channels = boxes.device, fixed(features[0].shape[1])
    batch, count = shape_of(boxes)[:2]
    boxes = boxes.reshape(-1, 4).to(torch.promote_types(boxes.dtype, torch.float32))
    levels = pyramid_levels(boxes, scales, canonical_scale, canonical_level)
    if len(features) == 1:
        levels = torch.zeros_like(levels)
    # If the pyramid skips a level, or a box has no size, there is no map, and the result is zeros.
    has_map = (levels >= 0) & (levels < len(features))
    levels = levels * has_map.long()

    # One table has a row of channels for each cell of each level of each image.
    cells = torch.cat([x.flatten(2) for x in features], 2)
    table = cells.transpose(1, 2).reshape(-1, channels)
    sizes = [shape_of(x)[2:] for x in features]
    starts = [sum(math.prod(size) for size in sizes[:level]) for level in range(len(sizes))]
    facts = size_tensor([[start, *size] for start, size in zip(starts, sizes, strict=True)], device)
    start, height, width = facts.index_select(0, levels).unbind(1)
    images = torch.arange(batch, device=device)[:, None].expand(-1, count).reshape(-1)
    start = start + images * cells.shape[2]
    boxes = boxes * boxes.new_tensor(list(scales)).index_select(0, levels)[:, None]

    ys, y_weights = _taps(boxes[:, 1], boxes[:, 3], height, rows, sampling_ratio)
    xs, x_weights = _taps(boxes[:, 0], boxes[:, 2], width, columns, sampling_ratio)
    y_weights = y_weights * has_map.to(boxes.dtype)[:, None, None]
    lines = ys * width[:, None, None] + start[:, None, None]
    terms = []
    for tap in range(2 * sampling_ratio):  # all at once would take that many times the memory
        where = lines[:, :, tap, None, None] + xs[:, None]  # (boxes, rows, columns, taps)
        weights = (y_weights[:, :, tap, None, None] * x_weights[:, None]).to(table.dtype)
        values = table.index_select(0, where.reshape(-1)) * weights.reshape(-1, 1)
        terms.append(values.reshape(-1, 2 * sampling_ratio, channels).sum(1))
    pooled = sum(terms[1:], terms[0])
    return pooled.reshape(-1, rows, columns, channels).permute(0, 3, 1, 2).contiguous()


def _taps(
    low: torch.Tensor, high: torch.Tensor, cells: torch.Tensor, bins: int, samples: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Along one axis: the cells `(N, bins, 2 * samples)` that each bin reads, and their weights."""
    steps = (torch.arange(bins * samples, device=low.device).to(low.dtype) + 0.5) / (bins * samples)
    at = low[:, None, None] + (high - low).clamp(min=1)[:, None, None] * steps.reshape(bins, -1)
    last = cells.to(low.dtype)[:, None, None] - 1
    inside = (at >= -1) & (at <= last + 1)  # a sample further out counts as zero
    at = torch.minimum(torch.where(inside, at, at.new_zeros(())).relu(), last)
    before = at.floor()
    places = torch.cat([before, torch.minimum(before + 1, last)], 2).long()
    share = inside.to(low.dtype) / samples
    return places, torch.cat([(1 - (at - before)) * share, (at - before) * share], 2)


def sampled_roi_pool(
    x: torch.Tensor, rois: torch.Tensor, size: tuple[int, int], scale: float
) -> torch.Tensor:
    """`roi_pool` of `x` `(B, C, H, W)` at `rois` `(N, 5)`, with no MaxRoiPool.

    Each turn of a loop reads one more pixel of every bin, until the largest bin is done.
    """
    channels, (height, width) = fixed(x.shape[1]), shape_of(x)[2:]
    rois = rois.to(torch.promote_types(rois.dtype, torch.float32))
    # One spare box, so that no runtime is asked for the maximum of nothing.
    rois = torch.cat([rois, rois.new_zeros((1, 5))])
    corners = rois[:, 1:] * scale
    corners = corners.sign() * (corners.abs() + 0.5).floor()  # halves round away from zero
    top, tall = _bins(corners[:, 1:2], corners[:, 3:], height, size[0])
    left, wide = _bins(corners[:, :1], corners[:, 2:3], width, size[1])
    lines = rois[:, :1].long() * height + top
    area = tall[:, :, None] * wide[:, None]
    first = (lines[:, :, None] * width + left[:, None]) * (area > 0).long()
    across = wide[:, None].expand(-1, size[0], -1).reshape(-1).clamp(min=1)
    first, area = first.reshape(-1), area.reshape(-1)
    last, largest = (area - 1).clamp(min=0), area.float().max()
    table = x.permute(0, 2, 3, 1).reshape(-1, channels)

    def turn(best: torch.Tensor, step: torch.Tensor) -> tuple[list[torch.Tensor], torch.Tensor]:
        place = torch.minimum(step, last)
        row = torch.div(place, across, rounding_mode="trunc")
        values = table.index_select(0, first + place + row * (width - across))
        return [torch.maximum(best, values), step + 1], (step + 1).float().max() < largest

    start = [table.index_select(0, first), torch.ones(1, dtype=torch.int64, device=x.device)]
    pooled = iterated(turn, start, _MOST_PIXELS)[0]
    pooled = torch.where(area[:, None] > 0, pooled, pooled.new_zeros(()))
    return pooled.reshape(-1, *size, channels).permute(0, 3, 1, 2)[:-1].contiguous()


def _bins(
    low: torch.Tensor, high: torch.Tensor, cells: Size, bins: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Along one axis, from the boxes' ends `(N, 1)`: each bin's first cell, and how many it has."""
    steps = torch.arange(bins + 1, device=low.device).to(low.dtype)
    edges = (high - low + 1).clamp(min=1) / bins * steps
    end = size_tensor(cells, low.device).to(low.dtype)
    starts = torch.minimum((edges[:, :-1].floor() + low).relu(), end)
    ends = torch.minimum((edges[:, 1:].ceil() + low).relu(), end)
    return starts.long(), (ends - starts).long()
