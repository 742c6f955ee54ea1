"""Paste each detection's small mask into the image."""

from collections.abc import Sequence

import torch

from exportable.capture.sizes import Size, size_tensor


def paste_masks(
    masks: torch.Tensor, boxes: torch.Tensor, size: Sequence[Size], padding: int = 1
) -> torch.Tensor:
    """Masks `(N, 1, M, M)` stretched over their boxes `(N, 4)`: `(N, 1, height, width)`.

    As in Mask R-CNN, a mask gets a border of `padding` zeros, and its box grows to match and is
    cut to whole pixels. Bilinear resizing is separable, so this is two matrix products, and
    nothing but the result is as large as the image.
    """
    side = size_tensor(masks.shape[3], masks.device).float()
    growth = ((side + 2 * padding) / side).to(boxes.dtype)
    starts, ends = boxes[:, :2], boxes[:, 2:]
    centres, reach = (ends + starts) * 0.5, (ends - starts) * 0.5 * growth
    first, last = (centres - reach).long().float(), (centres + reach).long().float()
    lengths = last - first + 1

    rows = _weights(first[:, 1:], lengths[:, 1:], size[0], masks.shape[2], padding)
    columns = _weights(first[:, :1], lengths[:, :1], size[1], masks.shape[3], padding)
    across = torch.bmm(masks[:, 0], columns.to(masks.dtype).transpose(1, 2))
    return torch.bmm(rows.to(masks.dtype), across)[:, None]


def _weights(
    first: torch.Tensor, lengths: torch.Tensor, pixels: Size, cells: Size, padding: int
) -> torch.Tensor:
    """`(N, pixels, cells)`: how much each cell of a mask adds to each pixel, along one axis."""
    device = first.device
    padded = size_tensor(cells, device).float() + 2 * padding
    offsets = torch.arange(pixels, device=device).float() - first
    source = padded / lengths.clamp(min=1) * (offsets + 0.5) - 0.5
    source = torch.minimum(source.relu(), padded - 1)
    # Outside its box, a pixel looks at a place too far from every cell.
    source = torch.where((offsets >= 0) & (offsets < lengths), source, padded + 1)
    positions = torch.arange(cells, device=device).float() + padding
    return (1 - (source[:, :, None] - positions).abs()).relu()
