"""RetinaNet, FCOS and SSD: from scores for every anchor to detections.

torchvision applies the score threshold and then takes the top k. The other order picks the same
boxes, and leaves a single data-dependent size.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from exportable import ops
from exportable.capture.computed_sizes import split_by
from exportable.capture.sizes import Size
from exportable.ops.detection.nms import take
from exportable.patches.torchvision.detection._shared import DETECTION, patch, suppress

Tensors = list[torch.Tensor]
ImageSizes = Sequence[Sequence[Size]]
Detections = dict[str, torch.Tensor]


@patch(
    f"{DETECTION}.retinanet:RetinaNet.forward",
    f"{DETECTION}.fcos:FCOS.forward",
    name="torchvision.detection.pyramid_levels",
    upstream=("ef7989082aa6", "af7da4614506"),
)
def pyramid_levels(self: Any, images: Tensors, targets: Any) -> Any:
    """Splitting the head's outputs by lengths that vary makes ONNX sequences."""
    per_cell: list[int] = getattr(self.anchor_generator, "num_anchors_per_location", list)()
    if self.training or targets is not None or len(set(per_cell)) != 1:
        return NotImplemented
    sizes = [tuple(image.shape[-2:]) for image in images]
    batch, _ = self.transform(images, None)
    maps = self.backbone(batch.tensors)
    maps = [maps] if isinstance(maps, torch.Tensor) else list(maps.values())
    lengths = [x.shape[2] * x.shape[3] * per_cell[0] for x in maps]
    outputs = {name: split_by(x, lengths, 1) for name, x in self.head(maps).items()}
    anchors = [split_by(x, lengths) for x in self.anchor_generator(batch, maps)]
    found = self.postprocess_detections(outputs, anchors, batch.image_sizes)
    return self.eager_outputs({}, self.transform.postprocess(found, batch.image_sizes, sizes))


@patch(
    f"{DETECTION}.retinanet:RetinaNet.postprocess_detections",
    name="torchvision.detection.retinanet",
    upstream="95b9bc577cd4",
)
def retinanet(
    self: Any, outputs: dict[str, Tensors], anchors: list[Tensors], image_sizes: ImageSizes
) -> Any:
    """min(k, size) of the boxes above the score threshold is data-dependent, which stops dynamo."""
    if self.training:
        return NotImplemented
    scores = [logits.sigmoid() for logits in outputs["cls_logits"]]
    return _by_level(self, scores, outputs, anchors, image_sizes, self.box_coder.decode_single)


@patch(
    f"{DETECTION}.fcos:FCOS.postprocess_detections",
    name="torchvision.detection.fcos",
    upstream="3ae696084913",
)
def fcos(
    self: Any, outputs: dict[str, Tensors], anchors: list[Tensors], image_sizes: ImageSizes
) -> Any:
    """min(k, size) of the boxes above the score threshold is data-dependent, which stops dynamo."""
    if self.training:
        return NotImplemented
    pairs = zip(outputs["cls_logits"], outputs["bbox_ctrness"], strict=True)
    scores = [(logits.sigmoid() * centred.sigmoid()).sqrt() for logits, centred in pairs]
    return _by_level(self, scores, outputs, anchors, image_sizes, self.box_coder.decode)


@patch(
    f"{DETECTION}.ssd:SSD.postprocess_detections",
    name="torchvision.detection.ssd",
    upstream="c69bc14d1e5b",
)
def ssd(
    self: Any, outputs: dict[str, torch.Tensor], anchors: Tensors, image_sizes: ImageSizes
) -> Any:
    """Each class has a data-dependent top k, which stops dynamo and swells the tracer's graph."""
    if self.training:
        return NotImplemented
    by_class = outputs["cls_logits"].softmax(2)[:, :, 1:].transpose(1, 2)
    results = []
    for image, size in enumerate(image_sizes):
        boxes = self.box_coder.decode_single(outputs["bbox_regression"][image], anchors[image])
        scores, where = ops.topk(by_class[image], self.topk_candidates)
        labels = torch.arange(scores.shape[0], device=scores.device)[:, None] + 1
        boxes = ops.clip_boxes(boxes, size).index_select(0, where.reshape(-1))
        results.append(_best(self, boxes, scores.reshape(-1), labels.expand_as(where).reshape(-1)))
    return results


def _by_level(
    detector: Any,
    scores: Tensors,
    outputs: dict[str, Tensors],
    anchors: list[Tensors],
    image_sizes: ImageSizes,
    decode: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
) -> list[Detections]:
    """Detections from the top candidates of each level's `(images, anchors, classes)` scores."""
    classes = scores[0].shape[2]
    results = []
    for image, size in enumerate(image_sizes):
        candidates = []
        for level, offsets in enumerate(outputs["bbox_regression"]):
            best, where = ops.topk(scores[level][image].reshape(-1), detector.topk_candidates)
            rows = torch.div(where, classes, rounding_mode="trunc")
            picked = take(rows, offsets[image], anchors[image][level])
            candidates.append([best, where - rows * classes, *picked])
        best, labels, *coded = (torch.cat(column) for column in zip(*candidates, strict=True))
        results.append(_best(detector, ops.clip_boxes(decode(*coded), size), best, labels))
    return results


def _best(
    detector: Any, boxes: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor
) -> Detections:
    eligible = scores > detector.score_thresh
    kept = suppress(
        boxes, scores, labels, eligible, detector.nms_thresh, detector.detections_per_img
    )
    return dict(zip(("boxes", "scores", "labels"), kept, strict=True))
