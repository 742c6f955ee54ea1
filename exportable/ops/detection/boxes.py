"""Clip, rescale and select boxes, when neither the image size nor their number is fixed."""

from collections.abc import Sequence

import torch

from exportable.capture.sizes import Size, size_min, size_tensor


def clip_boxes(boxes: torch.Tensor, size: Sequence[Size]) -> torch.Tensor:
    """Boxes `(..., 4)`, as `(x1, y1, x2, y2)`, moved inside an image of `(height, width)`."""
    height, width = size
    bounds = size_tensor((width, height, width, height), boxes.device).to(boxes.dtype)
    zero = torch.zeros(1, dtype=boxes.dtype, device=boxes.device)
    return torch.minimum(torch.maximum(boxes, zero), bounds)


def rescale_boxes(
    boxes: torch.Tensor, size: Sequence[Size], new_size: Sequence[Size]
) -> torch.Tensor:
    """Boxes `(..., 4)` in an image of `size`, for that image at `new_size`: `(height, width)`."""
    ratios = _ratios(size, new_size, boxes.device)
    return (boxes * torch.cat([ratios, ratios])).to(boxes.dtype)


def rescale_keypoints(
    keypoints: torch.Tensor, size: Sequence[Size], new_size: Sequence[Size]
) -> torch.Tensor:
    """Keypoints `(..., 2 or more)` in an image of `size`, for that image at `new_size`.

    Sizes are `(height, width)`. Keypoints start with `(x, y)`; the rest is left as it is.
    """
    points = keypoints[..., :2] * _ratios(size, new_size, keypoints.device)
    return torch.cat([points.to(keypoints.dtype), keypoints[..., 2:]], -1)


def topk(x: torch.Tensor, k: Size, dim: int = -1) -> tuple[torch.Tensor, torch.Tensor]:
    """`x.topk(k, dim)`, or all of that axis, largest first, where it is shorter than `k`."""
    dim %= x.ndim
    values, indices = x.topk(size_min(x.shape[dim], k), dim)
    return values, indices


def has_min_size(boxes: torch.Tensor, min_size: float) -> torch.Tensor:
    """Whether both sides of each box `(..., 4)` reach `min_size`: bool `(...)`."""
    wide_enough = boxes[..., 2:] - boxes[..., :2] >= min_size
    return wide_enough[..., 0] & wide_enough[..., 1]


def masks_to_boxes(masks: torch.Tensor) -> torch.Tensor:
    """The float32 box `(N, 4)` around each mask `(N, H, W)`, or zeros for an empty mask."""
    filled = (masks != 0).float()
    firsts, lasts = [], []
    for across in (1, 2):
        occupied = filled.amax(across)
        length = occupied.shape[1]
        positions = torch.arange(length, device=masks.device).float()
        last = (occupied * positions).amax(1)
        lasts.append(last)
        firsts.append(last - (occupied * (last[:, None] - positions)).amax(1))
    return torch.stack(firsts + lasts, 1)


def _ratios(size: Sequence[Size], new_size: Sequence[Size], device: torch.device) -> torch.Tensor:
    old, new = (size_tensor((s[1], s[0]), device).float() for s in (size, new_size))
    return new / old
