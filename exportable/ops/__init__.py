"""Traceable building blocks. Only the names in `__all__` are public."""

from exportable.capture.recording import is_tracing
from exportable.ops.attention.relative_positions import (
    add_decomposed_relative_positions,
    relative_position_table,
)
from exportable.ops.attention.windows import (
    padded_window_partition,
    padded_window_reverse,
    shifted_window_mask,
    window_partition,
    window_reverse,
)
from exportable.ops.detection.anchors import anchor_strides, grid_anchors
from exportable.ops.detection.boxes import clip_boxes, rescale_boxes, rescale_keypoints, topk
from exportable.ops.detection.keypoints import heatmaps_to_keypoints
from exportable.ops.detection.masks import paste_masks
from exportable.ops.detection.nms import batched_nms
from exportable.ops.detection.padded import padded_nms
from exportable.ops.detection.rois import multiscale_roi_align
from exportable.ops.detection.sampling import sampled_roi_align
from exportable.ops.flow.public import cond, for_each, steps
from exportable.ops.operators.padding import conv_same, pad_same
from exportable.ops.python import math
from exportable.ops.python.conditions import apply_if, branch, differs, select
from exportable.ops.python.scalars import (
    ceil_div,
    evaluate,
    item,
    length,
    maximum,
    minimum,
    size_cache,
    to_float,
    to_int,
)
from exportable.ops.python.sized import clamp, interpolate, roll, tensor
from exportable.ops.stereo.volumes import (
    concatenation_volume,
    correlation_volume,
    difference_volume,
    distance_volume,
    warp_by_disparity,
)

__all__ = [
    "add_decomposed_relative_positions",
    "anchor_strides",
    "apply_if",
    "batched_nms",
    "branch",
    "ceil_div",
    "clamp",
    "clip_boxes",
    "concatenation_volume",
    "cond",
    "conv_same",
    "correlation_volume",
    "difference_volume",
    "differs",
    "distance_volume",
    "evaluate",
    "for_each",
    "grid_anchors",
    "heatmaps_to_keypoints",
    "interpolate",
    "is_tracing",
    "item",
    "length",
    "math",
    "maximum",
    "minimum",
    "multiscale_roi_align",
    "pad_same",
    "padded_nms",
    "padded_window_partition",
    "padded_window_reverse",
    "paste_masks",
    "relative_position_table",
    "rescale_boxes",
    "rescale_keypoints",
    "roll",
    "sampled_roi_align",
    "select",
    "shifted_window_mask",
    "size_cache",
    "steps",
    "tensor",
    "to_float",
    "to_int",
    "topk",
    "warp_by_disparity",
    "window_partition",
    "window_reverse",
]
