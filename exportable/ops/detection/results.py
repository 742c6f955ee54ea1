"""A batch of detections in tensors of fixed shapes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from exportable.capture.sizes import Size, size_tensor


class Padded(NamedTuple):
    #: By the detector's own keys, and in their order: `(images, rows, ...)`, with zeros at the end.
    columns: dict[str, torch.Tensor]
    #: For each image: how many rows are detections, and whether NMS ran out of candidates.
    count: torch.Tensor
    capped: torch.Tensor


def zeroed(x: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
    """`x` `(B, N, ...)` with zeros after the first `count` `(B,)` rows of each image."""
    is_real = torch.arange(x.shape[1], device=x.device) < count[:, None]
    return torch.where(is_real[(..., *[None] * (x.ndim - 2))], x, x.new_zeros(()))


def clipped(boxes: torch.Tensor, far_corners: Sequence[Sequence[Size]]) -> torch.Tensor:
    """Boxes `(B, N, 4 or 6)` moved between the origin and one corner for each image, or for all."""
    bounds = size_tensor([[*corner, *corner] for corner in far_corners], boxes.device)
    return torch.minimum(boxes.relu(), bounds.to(boxes.dtype)[:, None])
