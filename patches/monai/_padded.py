"""RetinaNetDetector's inference under `fixed_outputs=True`, like torchvision's `_padded`."""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from exportable.ops.detection.results import Padded, best_detections, zeroed
from exportable.patches.monai.retinanet import (
    DETECTION,
    Images,
    candidates_of,
    levels_of,
    overlap_is_iou,
)


def base_of(module: nn.Module) -> Any:
    home = sys.modules.get(f"{DETECTION}.networks.retinanet_detector")
    return home.RetinaNetDetector if home and isinstance(module, home.RetinaNetDetector) else None


def replaced_parts(detector: Any) -> Iterator[tuple[Any, type, str]]:
    from monai.apps.detection.utils.box_selector import BoxSelector

    yield detector, base_of(detector), "generate_anchors _reshape_maps postprocess_detections"
    selecting = "select_boxes_per_image select_top_score_idx_per_level"
    yield detector.box_selector, BoxSelector, selecting


def objection(detector: Any) -> str | None:
    if not overlap_is_iou(detector.box_selector):
        return "its box_overlap_metric is not box_iou"
    return "its detections_per_img sets no limit" if limit(detector) < 1 else None


def limit(detector: Any) -> int:
    return int(detector.box_selector.detections_per_img)


def detect(
    candidates: int,
    detector: Any,
    input_images: Images,
    targets: Any = None,
    use_inferer: bool = False,
) -> Padded:
    selector, levels = detector.box_selector, levels_of(detector, input_images, use_inferer)
    if isinstance(input_images, torch.Tensor):  # one size, for any number of images
        levels = levels._replace(sizes=levels.sizes[:1])
    boxes, scores, labels = candidates_of(selector, levels)
    found = best_detections(boxes, scores, labels, selector.nms_thresh, limit(detector), candidates)
    dtype, own = levels.logits[0].dtype, found.columns
    columns = {
        detector.target_box_key: own["boxes"].to(dtype),
        detector.pred_score_key: own["scores"].to(dtype),
        detector.target_label_key: own["labels"],
    }
    return found._replace(columns={key: zeroed(x, found.counts) for key, x in columns.items()})
