"""MONAI's RetinaNetDetector, in 2-D and 3-D: padding, anchors, boxes and their selection."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import exportable
from exportable import ops
from exportable.capture.computed_sizes import split_by
from exportable.capture.sizes import Size, example_value, fixed, shape_of, size_max, size_tensor
from exportable.ops.detection.images import pad_to_multiple
from exportable.ops.detection.nms import batched_nms_3d, indices_of, take
from exportable.ops.detection.padded import only, padded_topk, rows_at
from exportable.ops.detection.results import clipped

DETECTION = "monai.apps.detection"
Images = torch.Tensor | list[torch.Tensor]
Tensors = list[torch.Tensor]

patch = functools.partial(exportable.patch, model="RetinaNetDetector")


class Levels(NamedTuple):
    """For each level, `(images, anchors, ...)`. And the size of each image of the example."""

    boxes: Tensors
    logits: Tensors
    sizes: Sequence[Sequence[Size]]


@patch(
    f"{DETECTION}.networks.retinanet_detector:RetinaNetDetector.forward",
    name="monai.retinanet.detector",
    upstream="15b1b669cfc9",
    inlines=(
        "RetinaNetDetector.generate_anchors",
        "RetinaNetDetector._reshape_maps",
        "RetinaNetDetector.postprocess_detections",
    ),
)
def detector(self: Any, images: Images, targets: Any, use_inferer: bool) -> Any:
    """The anchors are cached for one size, and the levels are split at the example's lengths."""
    if self.training or (use_inferer and self.inferer is None):
        return NotImplemented
    boxes, logits, sizes = levels_of(self, images, use_inferer)
    keys = (self.target_box_key, self.pred_score_key, self.target_label_key)
    results = []
    for image in range(len(images)):
        own = ([x[image] for x in levels] for levels in (boxes, logits))
        found = self.box_selector.select_boxes_per_image(*own, sizes[image])
        results.append(dict(zip(keys, found, strict=True)))
    return results


def levels_of(detector: Any, images: Images, use_inferer: bool) -> Levels:
    """Run the network, and give the box and the logits of every anchor."""
    from monai.apps.detection.utils.detector_utils import preprocess_images
    from monai.apps.detection.utils.predict_utils import predict_with_inferer

    rank, keys = detector.spatial_dims, [detector.cls_key, detector.box_reg_key]
    batch, sizes = preprocess_images(images, rank, detector.size_divisible)
    if use_inferer:
        maps = predict_with_inferer(batch, detector.network, keys, detector.inferer)
    else:
        maps = detector.network(batch)
    if isinstance(maps, (list, tuple)):
        by_class, by_box = maps[: len(maps) // 2], maps[len(maps) // 2 :]
    else:
        by_class, by_box = ([x] if torch.is_tensor(x) else list(x) for x in (maps[k] for k in keys))
    per_cell = detector.num_anchors_per_loc

    def by_anchor(x: torch.Tensor) -> torch.Tensor:
        return x.movedim(1, -1).reshape(x.shape[0], -1, fixed(x.shape[1]) // per_cell)

    lengths = [math.prod(shape_of(x)[2:]) * per_cell for x in by_class]
    anchors = split_by(detector.anchor_generator(batch, by_class)[0], lengths)
    boxes = []
    for offsets, own in zip(map(by_anchor, by_box), anchors, strict=True):
        pair = (x.reshape(-1, 2 * rank) for x in (offsets.float(), own.expand_as(offsets)))
        boxes.append(detector.box_coder.decode_single(*pair).to(offsets.dtype).reshape_as(offsets))
    return Levels(boxes, [by_anchor(x) for x in by_class], sizes)


@patch(
    f"{DETECTION}.utils.detector_utils:pad_images",
    name="monai.retinanet.padding",
    upstream="63e9e097d0e2",
)
def padding(images: Images, rank: int, multiples: Any, mode: Any, **options: Any) -> Any:
    """The padding is worked out in NumPy, at the example's size."""
    multiples = multiples if isinstance(multiples, Sequence) else [multiples] * rank
    if mode != "constant" or options or len(multiples) != rank:
        return NotImplemented
    if isinstance(images, torch.Tensor):
        size = list(shape_of(images)[-rank:])
        return pad_to_multiple(images, multiples), [size] * (example_value(images.shape[0]) or 1)
    sizes = [list(shape_of(x)[-rank:]) for x in images]
    largest = [functools.reduce(size_max, sides) for sides in zip(*sizes, strict=True)]
    padded = [
        F.pad(x, [n for axis in reversed(range(rank)) for n in (0, largest[axis] - size[axis])])
        for x, size in zip(images, sizes, strict=True)
    ]
    return pad_to_multiple(torch.stack(padded), multiples), sizes


@patch(
    f"{DETECTION}.utils.anchor_utils:AnchorGenerator.forward",
    name="monai.retinanet.anchors",
    upstream="d6384069c88c",
    inlines="AnchorGenerator.grid_anchors",
)
def anchors(self: Any, images: torch.Tensor, maps: Tensors) -> Any:
    """torch.tensor(size // cells) fixes the strides at the example's."""
    if self.training or len(maps) != len(self.cell_anchors):
        return NotImplemented
    rank, like, levels = self.spatial_dims, maps[0], []
    columns = [1, 0, 2] if self.indexing == "xy" else [0, 1, 2]
    for x, cell in zip(maps, self.cell_anchors, strict=True):
        boxes = cell.to(like)
        for axis in reversed(range(rank)):
            cells = shape_of(x)[axis - rank]
            stride = size_tensor(shape_of(images)[axis - rank] // cells, like.device)
            half = torch.div(stride, 2, rounding_mode="trunc")
            centres = (torch.arange(cells, device=like.device) * stride + half).to(like.dtype)
            moves = [float(column % rank == columns[axis]) for column in range(2 * rank)]
            boxes = (boxes + centres[:, None, None] * like.new_tensor(moves)).reshape(-1, 2 * rank)
        levels.append(boxes)
    return [torch.cat(levels)] * (example_value(images.shape[0]) or 1)


@patch(
    f"{DETECTION}.utils.box_coder:BoxCoder.decode_single",
    name="monai.retinanet.decode",
    upstream="7935b514725a",
)
def decode(self: Any, offsets: torch.Tensor, anchors: torch.Tensor) -> Any:
    """Branches on the boxes' number and values stop dynamo."""
    rank = self.spatial_dims
    if any(x.ndim != 2 or example_value(x.shape[1]) != 2 * rank for x in (offsets, anchors)):
        return NotImplemented
    anchors, offsets = anchors.to(offsets.dtype), offsets / offsets.new_tensor(list(self.weights))
    low, high = anchors[:, :rank], anchors[:, rank:]
    centres = offsets[:, :rank] * (high - low) + (low + high) / 2
    growth = offsets[:, rank:].float().clamp(max=self.boxes_xform_clip).exp()
    reach = (growth * (high - low)).to(offsets.dtype) * 0.5
    return torch.cat([centres - reach, centres + reach], 1)


@patch(
    f"{DETECTION}.utils.box_selector:BoxSelector.select_boxes_per_image",
    name="monai.retinanet.selection",
    upstream="5e747500dba0",
    inlines="BoxSelector.select_top_score_idx_per_level",
)
def selection(self: Any, boxes: Tensors, logits: Tensors, size: Sequence[Size]) -> Any:
    """NMS is a Python loop over the boxes: the tracer keeps the example's, and dynamo stops."""
    if len(boxes) != len(logits) or not overlap_is_iou(self):
        return NotImplemented
    levels = Levels([x[None] for x in boxes], [x[None] for x in logits], [size])
    found, scores, labels = (x[0] for x in candidates_of(self, levels))
    limit = self.detections_per_img if self.detections_per_img >= 1 else fixed(scores.shape[0])
    found, scores, labels = take(indices_of(scores > -torch.inf), found, scores, labels)
    nms = ops.batched_nms if len(size) == 2 else batched_nms_3d
    kept = nms(found, scores, labels, self.nms_thresh, limit)
    found, scores, labels = take(kept, found, scores, labels)
    return found.to(boxes[0].dtype), scores.to(logits[0].dtype), labels


def overlap_is_iou(selector: Any) -> bool:
    from monai.data.box_utils import box_iou

    return selector.box_overlap_metric is box_iou


def candidates_of(selector: Any, levels: Levels) -> Tensors:
    """The boxes, scores and labels `(images, N, ...)` for NMS. Those to leave out score `-inf`."""
    parts = []
    for boxes, logits in zip(levels.boxes, levels.logits, strict=True):
        scores, classes = logits.float().flatten(1), fixed(logits.shape[2])
        scores = scores.sigmoid() if selector.apply_sigmoid else scores
        scores, pairs = padded_topk(scores, selector.topk_candidates_per_level)
        rows = torch.div(pairs, classes, rounding_mode="trunc")
        parts.append((rows_at(boxes, rows), scores, pairs - rows * classes))
    boxes, scores, labels = (torch.cat(column, 1) for column in zip(*parts, strict=True))
    boxes, rank = clipped(boxes.float(), levels.sizes), len(levels.sizes[0])
    eligible = scores > selector.score_thresh
    for axis in range(rank):
        eligible = eligible & (boxes[:, :, axis + rank] >= boxes[:, :, axis] + 1)
    return [boxes, only(eligible, scores), labels]
