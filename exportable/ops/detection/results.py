"""A batch of detections in tensors of fixed shapes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from exportable.capture.sizes import Size, example_value, fixed, size_tensor
from exportable.ops.detection.padded import padded_nms, rows_at


class Padded(NamedTuple):
    #: By the detector's own keys, and in their order: `(images, rows, ...)`, with zeros at the end.
    columns: dict[str, torch.Tensor]
    #: For each image: how many rows are detections, and whether NMS ran out of candidates.
    counts: torch.Tensor
    capped: torch.Tensor
    #: Each image's `(height, width)`, if they differ. Masks are then as large as the largest.
    sizes: Sequence[Sequence[Size]] = ()

    def by_image(self) -> list[dict[str, torch.Tensor]]:
        """As the detector returns them, but padded. That fixes the number of images."""
        count = example_value(self.counts.shape[0]) or 0
        found = [{key: x[image] for key, x in self.columns.items()} for image in range(count)]
        for own, (height, width) in zip(found, self.sizes, strict=False):
            if "masks" in own:
                own["masks"] = own["masks"].narrow(2, 0, height).narrow(3, 0, width)
        return found


def best_detections(
    boxes: torch.Tensor,
    scores: torch.Tensor,
    labels: torch.Tensor,
    iou_threshold: float,
    limit: int,
    candidates: int,
) -> Padded:
    """The boxes, scores and labels that `padded_nms` keeps of a fixed number. Not yet `zeroed`."""
    candidates = min(candidates, fixed(scores.shape[1]))
    kept, count, capped = padded_nms(boxes, scores, labels, iou_threshold, limit, candidates)
    columns = {"boxes": rows_at(boxes, kept)}
    columns |= {"scores": scores.gather(1, kept), "labels": labels.gather(1, kept)}
    return Padded(columns, count, capped)


def zeroed(x: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
    """`x` `(B, N, ...)` with zeros after the first `count` `(B,)` rows of each image."""
    is_real = torch.arange(x.shape[1], device=x.device) < count[:, None]
    return torch.where(is_real[(..., *[None] * (x.ndim - 2))], x, x.new_zeros(()))


def clipped(boxes: torch.Tensor, far_corners: Sequence[Sequence[Size]]) -> torch.Tensor:
    """Boxes `(B, N, 4 or 6)` moved between the origin and one corner for each image, or for all."""
    bounds = size_tensor([[*corner, *corner] for corner in far_corners], boxes.device)
    return torch.minimum(boxes.relu(), bounds.to(boxes.dtype)[:, None])
