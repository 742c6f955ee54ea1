"""What the detectors' patches have in common."""

import functools

import torch

import exportable
from exportable.ops.detection.nms import batched_nms, indices_of, take

DETECTION = "torchvision.models.detection"

patch = functools.partial(exportable.patch, model="torchvision detectors")


def suppress(
    boxes: torch.Tensor,
    scores: torch.Tensor,
    groups: torch.Tensor,
    eligible: torch.Tensor,
    iou_threshold: float,
    limit: int,
) -> list[torch.Tensor]:
    """The boxes, scores and groups of the best `eligible` boxes that survive NMS in their group."""
    boxes, scores, groups = take(indices_of(eligible), boxes, scores, groups)
    return take(batched_nms(boxes, scores, groups, iou_threshold, limit), boxes, scores, groups)
