"""Each detector's inference on a whole batch, with no shape that depends on values.

These stand in for `forward` under `fixed_outputs=True`. They call the model's backbone, heads,
anchor generator and box coder, and do the rest themselves.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from exportable import ops
from exportable.capture.computed_sizes import split_by
from exportable.capture.sizes import Size, fixed, shape_of, size_tensor
from exportable.ops.detection.boxes import has_min_size
from exportable.ops.detection.images import pad_to_batch, pad_to_multiple, resized_size
from exportable.ops.detection.keypoints import keypoints_in
from exportable.ops.detection.padded import only, padded_topk, rows_at, survivors
from exportable.ops.detection.results import Padded, best_detections, clipped, zeroed
from exportable.patches.torchvision.detection import two_stage

Images = torch.Tensor | Sequence[torch.Tensor]
Features = dict[str, torch.Tensor]


def base_of(module: nn.Module) -> Any:
    """The class of torchvision's whose `forward` makes `module` a detector, if there is one."""
    if (detection := sys.modules.get("torchvision.models.detection")) is None:
        return None
    kinds = (detection.generalized_rcnn.GeneralizedRCNN, detection.RetinaNet, detection.FCOS)
    return next((kind for kind in (*kinds, detection.ssd.SSD) if isinstance(module, kind)), None)


def replaced_parts(detector: Any) -> Iterator[tuple[Any, type, str]]:
    """The objects whose methods `detect` does not call, the class that it expects, and those."""
    from torchvision.models import detection
    from torchvision.ops import MultiScaleRoIAlign

    transform = detection.transform.GeneralizedRCNNTransform
    yield detector.transform, transform, "forward resize batch_images max_by_axis postprocess"
    if not _has_two_stages(detector):
        yield detector, base_of(detector), "postprocess_detections"
        return
    proposing = "forward filter_proposals _get_top_n_idx"
    yield detector.rpn, detection.rpn.RegionProposalNetwork, proposing
    yield detector.roi_heads, detection.roi_heads.RoIHeads, "forward postprocess_detections"
    for pooler in _poolers(detector):
        yield pooler, MultiScaleRoIAlign, "forward"


def objection(detector: Any) -> str | None:
    """Why a detector of torchvision's own parts has no fixed form."""
    if _has_two_stages(detector) and any(p.sampling_ratio < 1 for p in _poolers(detector)):
        return "with a sampling_ratio below 1, RoI align takes more samples of a larger box"
    return None


def limit(detector: Any) -> int:
    """The most detections that an image can have."""
    return int((detector.roi_heads if _has_two_stages(detector) else detector).detections_per_img)


def detect(candidates: int, detector: Any, images: Images, targets: Any = None) -> Padded:
    """`detector.forward(images)`, which in eval mode makes no use of `targets` either."""
    batch = _Batch(detector.transform, images)
    features = detector.backbone(batch.tensors)
    features = {"0": features} if isinstance(features, torch.Tensor) else features
    stages = _two_stages if _has_two_stages(detector) else _one_stage
    found = stages(detector, batch, features, candidates)
    columns = found.columns
    ratios = batch.ratios()
    boxes = columns["boxes"] * torch.cat([ratios, ratios], 1)[:, None]
    columns["boxes"] = boxes = boxes.to(columns["boxes"].dtype)
    if "keypoints" in columns:
        scale = torch.cat([ratios, torch.ones_like(ratios[:, :1])], 1)
        columns["keypoints"] = columns["keypoints"] * scale[:, None, None]
    columns |= {key: zeroed(x, found.counts) for key, x in columns.items()}
    if "masks" in columns:
        columns["masks"] = _pasted(columns["masks"], boxes, batch.originals)
    return found._replace(sizes=batch.originals if len(batch.originals) > 1 else ())


def _has_two_stages(detector: Any) -> bool:
    return base_of(detector).__name__ == "GeneralizedRCNN"


def _poolers(detector: Any) -> list[Any]:
    heads = detector.roi_heads
    poolers = (heads.box_roi_pool, heads.mask_roi_pool, heads.keypoint_roi_pool)
    return [pooler for pooler in poolers if pooler is not None]


class _Batch:
    """Like torchvision's `ImageList`. Images that came as one tensor have one size between them."""

    def __init__(self, transform: Any, images: Images) -> None:
        #: No resized image has a longer side.
        self.longest_side = int(max(transform.fixed_size or [transform.max_size]))
        parts = [images] if isinstance(images, torch.Tensor) else [x[None] for x in images]
        self.originals = [shape_of(x)[2:] for x in parts]
        self.image_sizes = [
            transform.fixed_size[::-1]
            if transform.fixed_size is not None
            else resized_size(size, transform.min_size[-1], transform.max_size, parts[0].device)
            for size in self.originals
        ]
        resized = [
            F.interpolate(transform.normalize(x), size, mode="bilinear", align_corners=False)
            for x, size in zip(parts, self.image_sizes, strict=True)
        ]
        multiple = transform.size_divisible
        if len(resized) == 1:
            self.tensors = pad_to_multiple(resized[0], (multiple, multiple))
        else:
            self.tensors = pad_to_batch([x[0] for x in resized], multiple)

    def clip(self, boxes: torch.Tensor) -> torch.Tensor:
        return clipped(boxes, [size[::-1] for size in self.image_sizes])

    def ratios(self) -> torch.Tensor:
        """`(images or 1, 2)`: the factors in x and y from the resized image to the original."""
        old, new = (
            size_tensor([size[::-1] for size in sizes], self.tensors.device).float()
            for sizes in (self.image_sizes, self.originals)
        )
        return new / old


def _one_stage(detector: Any, batch: _Batch, features: Features, candidates: int) -> Padded:
    maps, family = list(features.values()), base_of(detector).__name__
    outputs = detector.head(maps)
    anchors = detector.anchor_generator(batch, maps)[0]
    logits, k = outputs["cls_logits"], detector.topk_candidates
    classes = fixed(logits.shape[2])
    if family == "SSD":  # the best anchors of each class but the background
        scores, rows = padded_topk(logits.softmax(2)[:, :, 1:].transpose(1, 2), k)
        labels = torch.arange(1, classes, device=rows.device)[:, None].expand_as(rows)
        scores, rows, labels = (x.reshape(-1, (classes - 1) * k) for x in (scores, rows, labels))
    else:  # the best pairs of an anchor and a class on each level
        scores = logits.sigmoid()
        if family == "FCOS":
            scores = (scores * outputs["bbox_ctrness"].sigmoid()).sqrt()
        per_cell = detector.anchor_generator.num_anchors_per_location()[0] * classes
        lengths = [x.shape[2] * x.shape[3] * per_cell for x in maps]
        scores, pairs = _best_of_each(split_by(scores.flatten(1), lengths, 1), k)
        rows = torch.div(pairs, classes, rounding_mode="trunc")
        labels = pairs - rows * classes
    coder = detector.box_coder
    decode = coder.decode if family == "FCOS" else coder.decode_single
    boxes = batch.clip(_decoded(decode, outputs["bbox_regression"], anchors, rows))
    scores = only(scores > detector.score_thresh, scores)
    return best_detections(boxes, scores, labels, detector.nms_thresh, limit(detector), candidates)


def _two_stages(detector: Any, batch: _Batch, features: Features, candidates: int) -> Padded:
    heads = detector.roi_heads

    def pooled(pooler: Any, boxes: torch.Tensor) -> torch.Tensor:
        maps = [x for name, x in features.items() if name in pooler.featmap_names]
        scale, level = pooler.canonical_scale, pooler.canonical_level
        scales = pooler.scales or two_stage.pyramid_scales(maps, batch.image_sizes, scale, level)[0]
        settings = (scales, pooler.output_size, pooler.sampling_ratio)
        return ops.sampled_roi_align(
            maps, boxes, *settings, canonical_scale=scale, canonical_level=level
        )

    proposals, is_real = _proposals(detector.rpn, batch, list(features.values()))
    logits, offsets = heads.box_predictor(heads.box_head(pooled(heads.box_roi_pool, proposals)))
    count, classes = fixed(proposals.shape[1]), fixed(logits.shape[1]) - 1  # 0 is the background
    boxes = heads.box_coder.decode_single(offsets, proposals.reshape(-1, 4))
    boxes = batch.clip(boxes[:, 4:].reshape(-1, count * classes, 4))
    scores = only(is_real.reshape(-1, 1), logits.softmax(1)[:, 1:]).reshape(-1, count * classes)
    scores = only((scores > heads.score_thresh) & has_min_size(boxes, 0.01), scores)
    labels = torch.arange(1, classes + 1, device=scores.device).repeat(count).expand_as(scores)
    found = best_detections(boxes, scores, labels, heads.nms_thresh, limit(detector), candidates)
    found.columns["scores"] = found.columns.pop("scores")  # R-CNN has them after the labels

    def by_image(x: torch.Tensor) -> torch.Tensor:
        return x.reshape(-1, heads.detections_per_img, *map(fixed, x.shape[1:]))

    columns, boxes = found.columns, found.columns["boxes"]
    if heads.has_mask():
        logits = heads.mask_predictor(heads.mask_head(pooled(heads.mask_roi_pool, boxes)))
        columns["masks"] = by_image(two_stage.masks(logits, [columns["labels"].reshape(-1)])[0])
    if heads.has_keypoint():
        maps = heads.keypoint_head(pooled(heads.keypoint_roi_pool, boxes))
        peaks = keypoints_in(
            heads.keypoint_predictor(maps), boxes.reshape(-1, 4), batch.longest_side
        )
        columns["keypoints"], columns["keypoints_scores"] = (by_image(x.float()) for x in peaks)
    return found


def _proposals(
    rpn: Any, batch: _Batch, maps: list[torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Boxes `(images, N, 4)`, and which of them are no padding. No cap applies to these."""
    logits, offsets = rpn.head(maps)
    anchors = rpn.anchor_generator(batch, maps)[0]
    k, limit = rpn.pre_nms_top_n(), rpn.post_nms_top_n()
    best, rows = _best_of_each([x.permute(0, 2, 3, 1).flatten(1) for x in logits], k)
    offsets = torch.cat([x.permute(0, 2, 3, 1).flatten(1) for x in offsets], 1)
    offsets = offsets.reshape(offsets.shape[0], -1, 4)
    boxes = batch.clip(_decoded(rpn.box_coder.decode_single, offsets, anchors, rows))
    scores = best.sigmoid()
    present = (best > -torch.inf) & has_min_size(boxes, rpn.min_size) & (scores >= rpn.score_thresh)
    # Levels don't suppress one another, so each goes through NMS as if it were an image.
    kept = survivors(boxes.reshape(-1, k, 4), present.reshape(-1, k), None, rpn.nms_thresh, limit)
    total = k * len(maps)
    scores, places = padded_topk(only(kept.reshape(-1, total), scores), min(limit, total))
    return rows_at(boxes, places), scores > -torch.inf


def _best_of_each(levels: Sequence[torch.Tensor], k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The `k` best of each level `(images, N)`, and their places if the levels were joined."""
    values, places, start = [], [], 0
    for scores in levels:
        best, where = padded_topk(scores, k)
        values.append(best)
        places.append(where + start)
        start = start + scores.shape[1]
    return torch.cat(values, 1), torch.cat(places, 1)


def _decoded(
    decode: Any, offsets: torch.Tensor, anchors: torch.Tensor, rows: torch.Tensor
) -> torch.Tensor:
    """The boxes `(images, N, 4)` of the anchors at `rows` `(images, N)`."""
    boxes = decode(rows_at(offsets, rows).reshape(-1, 4), anchors.index_select(0, rows.reshape(-1)))
    return boxes.reshape(-1, fixed(rows.shape[1]), 4)


def _pasted(
    masks: torch.Tensor, boxes: torch.Tensor, sizes: Sequence[Sequence[Size]]
) -> torch.Tensor:
    """`(images, N, 1, height, width)`. A smaller image's masks are in the top left corner."""
    if len(sizes) > 1:
        each = [ops.paste_masks(masks[i], boxes[i], size)[:, 0] for i, size in enumerate(sizes)]
        return pad_to_batch(each, 1)[:, :, None]
    pasted = ops.paste_masks(masks.flatten(0, 1), boxes.reshape(-1, 4), sizes[0])
    return pasted.reshape(-1, fixed(masks.shape[1]), 1, *sizes[0])
