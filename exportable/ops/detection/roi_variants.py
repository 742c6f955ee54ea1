"""The RoI operators that ONNX lacks, built on the plain RoiAlign that every opset has.

Each output bin becomes a box of its own that is pooled to one value. RoiAlign widens a box to one
pixel if it is smaller, so a bin is first widened evenly about its centre, where its only sample is.
"""

import torch

from exportable.capture.sizes import Size, size_tensor


def aligned_roi_align(
    x: torch.Tensor,
    rois: torch.Tensor,
    size: tuple[int, int],
    scale: float,
    sampling_ratio: int,
    position_sensitive: bool = False,
) -> torch.Tensor:
    """`roi_align(aligned=True)` or `ps_roi_align` of `x` `(B, C, H, W)` at `rois` `(N, 5)`."""
    rois = rois.to(torch.promote_types(rois.dtype, torch.float32))
    corners = rois[:, None, 1:] * scale - 0.5
    bins = (corners[:, :, 2:] - corners[:, :, :2]) / _xy(size, rois)  # (N, 1, 2)
    centres = corners[:, :, :2] + bins * (_grid(size, rois) + 0.5)

    if sampling_ratio > 0:  # a box for each sample
        steps = (_grid((sampling_ratio, sampling_ratio), rois) + 0.5) / sampling_ratio - 0.5
        points = centres[:, :, None] + bins[:, :, None] * steps
        boxes = torch.cat([points - 0.5, points + 0.5], 3)
        return _pool_bins(x, rois[:, 0], boxes, size, position_sensitive, samples=1)

    sides = bins.clamp(min=1)
    starts = centres - sides / 2
    ends = starts + sides
    # The operator takes ceil(end - start) samples, and rounding must not change that number.
    surplus = (ends - starts).clamp(min=1).ceil() - sides.ceil()
    ends = ends - surplus * (starts.abs() + ends.abs()) * torch.finfo(rois.dtype).eps
    boxes = torch.cat([starts, ends], 2)[:, :, None]
    pooled = _pool_bins(x, rois[:, 0], boxes, size, position_sensitive)
    sampled = (bins[:, :, :1] > 0) & (bins[:, :, 1:] > 0)
    return pooled * sampled[:, :, :, None].to(pooled.dtype)


def ps_roi_pool(
    x: torch.Tensor, rois: torch.Tensor, size: tuple[int, int], scale: float
) -> torch.Tensor:
    """`ps_roi_pool` of `x` `(B, C, H, W)` at `rois` `(N, 5)`: the mean of each bin's pixels."""
    rois = rois.to(torch.promote_types(rois.dtype, torch.float32))
    corners = rois[:, None, 1:] * scale
    corners = corners.sign() * (corners.abs() + 0.5).floor()  # halves round away from zero
    origins = corners[:, :, :2]
    bins = (corners[:, :, 2:] - origins).clamp(min=1) / _xy(size, rois)
    grid = _grid(size, rois)
    limits = _xy((x.shape[2], x.shape[3]), rois) - 1
    starts = torch.minimum(((grid * bins).floor() + origins).relu(), limits)
    ends = torch.minimum((((grid + 1) * bins).ceil() + origins).relu(), limits)
    # A box of whole pixels is sampled once at the centre of each.
    boxes = torch.cat([starts, ends], 2)[:, :, None] - 0.5
    pooled = _pool_bins(x, rois[:, 0], boxes, size, position_sensitive=True)
    filled = ends > starts
    filled = (filled[:, :, 0] & filled[:, :, 1]).reshape(-1, 1, *size)
    return pooled * filled.to(pooled.dtype)


def _pool_bins(
    x: torch.Tensor,
    images: torch.Tensor,
    boxes: torch.Tensor,
    size: tuple[int, int],
    position_sensitive: bool,
    samples: int = 0,
) -> torch.Tensor:
    """`(N, C, *size)`: the mean of each bin's boxes `(N, bins, boxes, 4)` in `x[images]`."""
    bins, per_bin = size[0] * size[1], boxes.shape[2]
    channels, height, width = x.shape[1:]
    images = images[:, None, None, None]
    if position_sensitive:  # each bin has its own channels: make them an image of their own
        channels = channels // bins
        x = x.reshape(-1, channels, bins, height, width).transpose(1, 2)
        x = x.reshape(-1, channels, height, width)
        images = images * bins + torch.arange(bins, device=x.device).to(images.dtype)[:, None, None]
    rois = torch.cat([images.expand(-1, bins, per_bin, 1), boxes], 3).reshape(-1, 5)
    pooled = torch.ops.torchvision.roi_align(x.to(rois.dtype), rois, 1.0, 1, 1, samples, False)
    pooled = pooled.reshape(-1, *size, per_bin, channels).mean(3)
    return pooled.permute(0, 3, 1, 2).to(x.dtype)


def _xy(size: tuple[Size, Size], like: torch.Tensor) -> torch.Tensor:
    return torch.stack([size_tensor(n, like.device) for n in reversed(size)]).to(like.dtype)


def _grid(size: tuple[int, int], like: torch.Tensor) -> torch.Tensor:
    """`(rows * columns, 2)`: each cell's `(x, y)`, row by row."""
    cells = [(column, row) for row in range(size[0]) for column in range(size[1])]
    return torch.tensor(cells, dtype=like.dtype, device=like.device)
