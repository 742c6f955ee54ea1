"""The R-CNN family: proposals, RoI pooling, and the box, mask and keypoint heads' results."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from exportable import ops
from exportable.capture.computed_sizes import split_by
from exportable.capture.sizes import Size, example_value
from exportable.ops.detection.boxes import has_min_size
from exportable.ops.detection.nms import indices_of, take
from exportable.ops.detection.rois import roi_align_by_level, to_rois
from exportable.patches.torchvision.detection._shared import DETECTION, patch, suppress

Tensors = list[torch.Tensor]
ImageSizes = Sequence[Sequence[Size]]


@patch(
    f"{DETECTION}.rpn:RegionProposalNetwork.filter_proposals",
    name="torchvision.detection.proposals",
    upstream="a48514f5cb15",
    inlines="RegionProposalNetwork._get_top_n_idx",
)
def proposals(
    self: Any,
    boxes: torch.Tensor,
    objectness: torch.Tensor,
    image_sizes: ImageSizes,
    level_lengths: list[Size],
) -> Any:
    """min(k, size) and the number of boxes left for NMS are data-dependent, which stops dynamo."""
    if self.training:
        return NotImplemented
    objectness = objectness.reshape(len(image_sizes), -1)
    kept_boxes, kept_scores = [], []
    for image, size in enumerate(image_sizes):
        logits, anchors, levels, start = [], [], [], 0
        for level, part in enumerate(split_by(objectness[image], level_lengths)):
            best, where = ops.topk(part, self.pre_nms_top_n())
            logits.append(best)
            anchors.append(where + start)
            levels.append(torch.full_like(where, level))
            start = start + level_lengths[level]
        scores = torch.cat(logits).sigmoid()
        found = ops.clip_boxes(boxes[image].index_select(0, torch.cat(anchors)), size)
        eligible = has_min_size(found, self.min_size) & (scores >= self.score_thresh)
        found, scores, _ = suppress(
            found, scores, torch.cat(levels), eligible, self.nms_thresh, self.post_nms_top_n()
        )
        kept_boxes.append(found)
        kept_scores.append(scores)
    return kept_boxes, kept_scores


@patch(
    "torchvision.ops.poolers:_setup_scales",
    name="torchvision.detection.pyramid_scales",
    upstream="abae3160b2a8",
    inlines=("_infer_scale", "initLevelMapper"),
)
def pyramid_scales(
    features: Tensors, image_sizes: ImageSizes, canonical_scale: int, canonical_level: int
) -> Any:
    """A pooler that has never run takes its scales from float(size), which fixes the image size.

    The model keeps the scales of the first image that it sees. The graph keeps the example's.
    """
    from torchvision.ops.poolers import LevelMapper

    heights = [example_value(size[0]) or 0 for size in image_sizes]
    rows = [example_value(x.shape[-2]) or 0 for x in features]
    if not (heights and rows and all(heights + rows)):
        return NotImplemented
    levels = [round(math.log2(max(heights) / n)) for n in rows]
    mapper = LevelMapper(levels[0], levels[-1], canonical_scale, canonical_level)
    return [2.0**-level for level in levels], mapper


@patch(
    "torchvision.ops.poolers:_multiscale_roi_align",
    name="torchvision.detection.multiscale_roi_align",
    upstream="d85503b24599",
    inlines="_convert_to_roi_format",
)
def multiscale_roi_align(
    features: Tensors,
    boxes: Tensors,
    output_size: Sequence[int],
    sampling_ratio: int,
    scales: Sequence[float] | None,
    mapper: Any,
) -> Any:
    """len(boxes) stops dynamo, and the levels are merged with one full-size scatter each."""
    if scales is None or mapper is None:
        return NotImplemented
    return roi_align_by_level(
        features, to_rois(boxes), mapper(boxes), scales, output_size, sampling_ratio
    )


@patch(
    F.batch_norm,
    name="torchvision.detection.roi_batch_norm",
    when=lambda call: call.exporter != "tracer",
)
def roi_batch_norm(
    input: torch.Tensor,
    running_mean: torch.Tensor | None,
    running_var: torch.Tensor | None,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """Batch norm asks whether its input is empty, which stops dynamo if that is data-dependent."""
    if training or running_mean is None or not isinstance(input.shape[0], torch.SymInt):
        return NotImplemented
    if example_value(input.shape[0]) is not None:
        return NotImplemented
    arguments = (input, weight, bias, running_mean, running_var, False, momentum, eps)
    return torch.native_batch_norm(*arguments)[0]


@patch(
    f"{DETECTION}.roi_heads:RoIHeads.postprocess_detections",
    name="torchvision.detection.rcnn_detections",
    upstream="8af04e0a95e0",
)
def detections(
    self: Any,
    logits: torch.Tensor,
    offsets: torch.Tensor,
    proposals: Tensors,
    image_sizes: ImageSizes,
) -> Any:
    """The number of proposals, and of boxes left for NMS, is data-dependent, which stops dynamo."""
    if self.training:
        return NotImplemented
    counts = [p.shape[0] for p in proposals]
    classes = logits.shape[1] - 1  # class 0 is the background
    all_boxes = split_by(self.box_coder.decode(offsets, proposals)[:, 1:], counts)
    all_scores = split_by(logits.softmax(1)[:, 1:], counts)
    results = []
    for boxes, scores, size in zip(all_boxes, all_scores, image_sizes, strict=True):
        scores = scores.reshape(-1)
        likely = indices_of(scores > self.score_thresh)
        boxes, scores = take(likely, boxes.reshape(-1, 4), scores)
        boxes = ops.clip_boxes(boxes, size)
        labels = likely - torch.div(likely, classes, rounding_mode="trunc") * classes + 1
        eligible = has_min_size(boxes, 0.01)
        results.append(
            suppress(boxes, scores, labels, eligible, self.nms_thresh, self.detections_per_img)
        )
    return tuple(list(column) for column in zip(*results, strict=True))


@patch(
    f"{DETECTION}.roi_heads:maskrcnn_inference",
    name="torchvision.detection.masks",
    upstream="bdb0a6d0305c",
)
def masks(logits: torch.Tensor, labels: Tensors) -> Any:
    """The masks of all classes are computed before one is picked, and split by varying counts."""
    count, classes, height, width = logits.shape
    rows = torch.arange(count, device=logits.device) * classes + torch.cat(labels)
    picked = logits.reshape(-1, 1, height, width).index_select(0, rows).sigmoid()
    return tuple(split_by(picked, [x.shape[0] for x in labels]))


@patch(
    f"{DETECTION}.roi_heads:paste_masks_in_image",
    name="torchvision.detection.paste_masks",
    upstream="713d3cd278bd",
    inlines=("expand_masks", "expand_boxes", "paste_mask_in_image"),
)
def paste_masks(
    masks: torch.Tensor, boxes: torch.Tensor, size: Sequence[Size], padding: int
) -> Any:
    """A loop over the detections stops dynamo, and the tracer's copies all masks for each one."""
    return ops.paste_masks(masks, boxes, size, padding)


@patch(
    f"{DETECTION}.roi_heads:keypointrcnn_inference",
    name="torchvision.detection.keypoints",
    upstream="fe6d6e0e31f6",
    inlines="heatmaps_to_keypoints",
)
def keypoints(heatmaps: torch.Tensor, boxes: Tensors) -> Any:
    """Heatmaps are split by counts that vary, and each image gets its own copy of the search."""
    counts = [x.shape[0] for x in boxes]
    points, scores = ops.heatmaps_to_keypoints(heatmaps, torch.cat(boxes))
    return split_by(points.float(), counts), split_by(scores.float(), counts)


@patch(
    f"{DETECTION}.roi_heads:heatmaps_to_keypoints",
    name="torchvision.detection.heatmap_peaks",
    upstream="a5027de5c3a2",
)
def heatmap_peaks(heatmaps: torch.Tensor, boxes: torch.Tensor) -> Any:
    """A loop resizes each detection's heatmaps to a data-dependent size, which stops dynamo."""
    return tuple(x.float() for x in ops.heatmaps_to_keypoints(heatmaps, boxes))
