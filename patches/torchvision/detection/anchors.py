"""Anchors, and boxes from offsets to them."""

from collections.abc import Sequence
from typing import Any

import torch

from exportable import ops
from exportable.capture.sizes import Size, example_value, shape_of
from exportable.ops.detection.anchors import default_boxes
from exportable.patches.torchvision.detection._shared import DETECTION, patch


@patch(
    f"{DETECTION}.anchor_utils:AnchorGenerator.forward",
    name="torchvision.detection.anchors",
    upstream="d54d5a308059",
)
def anchors(self: Any, images: Any, features: list[torch.Tensor]) -> Any:
    """Strides are written into tensors with fill_(), which the exporters handle badly."""
    if self.training:
        return NotImplemented
    dtype, device = features[0].dtype, features[0].device
    if any((cell.dtype, cell.device) != (dtype, device) for cell in self.cell_anchors):
        self.set_cell_anchors(dtype, device)
    grids = [shape_of(x)[-2:] for x in features]
    strides = ops.anchor_strides(shape_of(images.tensors)[-2:], grids, device)
    levels = self.grid_anchors(grids, [[strides[i, 0], strides[i, 1]] for i in range(len(grids))])
    return [torch.cat(levels)] * len(images.image_sizes)


@patch(
    f"{DETECTION}.anchor_utils:AnchorGenerator.grid_anchors",
    name="torchvision.detection.grid_anchors",
    upstream="f86bc4638604",
)
def grid_anchors(self: Any, grids: Sequence[Sequence[Size]], strides: Any) -> Any:
    """meshgrid() and stack() build four full grids for each level, where two additions do."""
    if self.training or not len(grids) == len(strides) == len(self.cell_anchors):
        return NotImplemented
    return ops.grid_anchors(self.cell_anchors, grids, strides)


@patch(
    f"{DETECTION}.anchor_utils:DefaultBoxGenerator.forward",
    name="torchvision.detection.default_boxes",
    upstream="1192b44c1cf0",
    inlines="DefaultBoxGenerator._grid_default_boxes",
)
def ssd_anchors(self: Any, images: Any, features: list[torch.Tensor]) -> Any:
    """torch.tensor([width, height]) fixes the image size at the example's."""
    if self.training:
        return NotImplemented
    shapes = [pairs.to(features[0].device) for pairs in self._wh_pairs[: len(features)]]
    if self.clip:
        shapes = [pairs.clamp(0.0, 1.0) for pairs in shapes]
    grids = [shape_of(x)[-2:] for x in features]
    boxes = default_boxes(shapes, grids, shape_of(images.tensors)[-2:], self.steps)
    return [boxes] * len(images.image_sizes)


@patch(
    f"{DETECTION}._utils:BoxCoder.decode",
    name="torchvision.detection.decode",
    upstream="c65a818d2f53",
)
def decode(self: Any, offsets: torch.Tensor, boxes: Sequence[torch.Tensor]) -> Any:
    """A branch on whether there are any boxes stops dynamo, and the tracer keeps one side of it."""
    if not isinstance(boxes, (list, tuple)) or offsets.ndim != 2:
        return NotImplemented
    joined = torch.cat(list(boxes))
    if example_value(joined.shape[0] - offsets.shape[0]):  # not one row for each box
        return NotImplemented
    return self.decode_single(offsets, joined).reshape(-1, offsets.shape[1] // 4, 4)
