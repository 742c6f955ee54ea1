"""The operators and box functions in `torchvision.ops`. Their modules call these functions."""

import importlib
from collections.abc import Sequence
from typing import Any

import torch

import exportable
from exportable import ops
from exportable.capture.export_call import ExportCall, current_target
from exportable.capture.markers import OPSET
from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.capture.sizes import Size, example_value, is_static, settle
from exportable.ops.detection import boxes as box_maths
from exportable.ops.detection import deformable, roi_variants
from exportable.ops.detection.nms import nms
from exportable.ops.detection.rois import to_rois
from exportable.ops.detection.sampling import sampled_roi_pool

Boxes = torch.Tensor | Sequence[torch.Tensor]


@exportable.patch("torchvision.ops:nms", name="operators.nms")
def plain_nms(boxes: torch.Tensor, scores: torch.Tensor, iou_threshold: float) -> Any:
    """ONNX's NMS takes only float32, and reorders swapped corners where torchvision does not."""
    if boxes.is_quantized or boxes.ndim != 2:
        return NotImplemented
    return nms(boxes, scores, iou_threshold)


@exportable.patch("torchvision.ops:batched_nms", name="operators.batched_nms")
def batched_nms(
    boxes: torch.Tensor, scores: torch.Tensor, groups: torch.Tensor, iou_threshold: float
) -> Any:
    """Branches on the number of boxes stop dynamo, and give the tracer's graph an If."""
    if boxes.is_quantized or boxes.ndim != 2:
        return NotImplemented
    return ops.batched_nms(boxes, scores, groups, iou_threshold)


@exportable.patch("torchvision.ops:clip_boxes_to_image", name="operators.clip_boxes_to_image")
def clip_boxes_to_image(boxes: torch.Tensor, size: Sequence[Size]) -> Any:
    """The clipped boxes are reshaped in a way that fails when there are none."""
    if example_value(boxes.shape[-1]) != 4 or any(isinstance(n, float) for n in size):
        return NotImplemented
    if any(isinstance(n, torch.Tensor) and n.is_floating_point() for n in size):
        return NotImplemented
    return ops.clip_boxes(boxes, size)


@exportable.patch("torchvision.ops:masks_to_boxes", name="operators.masks_to_boxes")
def masks_to_boxes(masks: torch.Tensor) -> Any:
    """A branch on the number of masks stops dynamo, and the tracer keeps one side of it."""
    return box_maths.masks_to_boxes(masks) if masks.ndim == 3 else NotImplemented


@exportable.patch(
    "torchvision.ops._utils:check_roi_boxes_shape",
    name="operators.roi_columns",
    when=lambda call: call.exporter == "tracer",
)
def roi_columns(boxes: Boxes) -> Any:
    """The check that boxes have four columns looks to the tracer like a branch on a size."""
    parts, columns = (boxes, 4) if isinstance(boxes, (list, tuple)) else ([boxes], 5)
    valid = (isinstance(x, torch.Tensor) and example_value(x.size(1)) == columns for x in parts)
    return None if all(valid) else NotImplemented


def _tracer_lacks_half_pixel(call: ExportCall) -> bool:
    return call.exporter == "tracer" and (call.opset or 16) < 16


@exportable.patch(
    "torchvision.ops:roi_align", name="operators.roi_align", when=_tracer_lacks_half_pixel
)
def roi_align(
    x: torch.Tensor, boxes: Boxes, size: Any, scale: float, sampling_ratio: int, aligned: bool
) -> Any:
    """Before opset 16 the tracer drops aligned=True, and samples half a pixel off."""
    size = _fixed_pair(size)
    if not aligned or size is None or x.is_quantized:
        return NotImplemented
    return roi_variants.aligned_roi_align(x, to_rois(boxes), size, scale, sampling_ratio)


@exportable.patch(
    "torchvision.ops:roi_pool",
    name="operators.roi_pool",
    when=lambda call: call.exporter == "dynamo" or not current_target().has("MaxRoiPool"),
)
def roi_pool(x: torch.Tensor, boxes: Boxes, size: Any, scale: float) -> Any:
    """Dynamo fails to translate roi_pool, and neither TensorRT nor CUDA has MaxRoiPool."""
    size = _fixed_pair(size)
    if size is None or not can_emit():
        return NotImplemented
    rois = to_rois(boxes)
    if not current_target().has("MaxRoiPool") and can_emit(OPSET):
        return sampled_roi_pool(x, rois, size, scale)
    attributes: dict[str, Any] = {"pooled_shape": list(size), "spatial_scale": float(scale)}
    return onnx_node("MaxRoiPool", [x, rois], attributes, shape=(rois.shape[0], x.shape[1], *size))


@exportable.patch("torchvision.ops:ps_roi_align", name="operators.ps_roi_align")
def ps_roi_align(
    x: torch.Tensor, boxes: Boxes, size: Any, scale: float, sampling_ratio: int
) -> Any:
    """ONNX has no position-sensitive RoI align."""
    size = _fixed_pair(size)
    if size is None or not _has_channels_for(x, size):
        return NotImplemented
    return roi_variants.aligned_roi_align(
        x, to_rois(boxes), size, scale, sampling_ratio, position_sensitive=True
    )


@exportable.patch("torchvision.ops:ps_roi_pool", name="operators.ps_roi_pool")
def ps_roi_pool(x: torch.Tensor, boxes: Boxes, size: Any, scale: float) -> Any:
    """ONNX has no position-sensitive RoI pooling."""
    size = _fixed_pair(size)
    if size is None or not _has_channels_for(x, size):
        return NotImplemented
    return roi_variants.ps_roi_pool(x, to_rois(boxes), size, scale)


def _lacks_deform_conv(call: ExportCall) -> bool:
    if (
        call.exporter != "dynamo"
        or (call.opset or 19) < 19
        or not current_target().has("DeformConv")
    ):
        return True
    try:
        translations = importlib.import_module("onnxscript.function_libs.torch_lib.ops.vision")
    except ImportError:
        return True
    return not hasattr(translations, "torchvision_deform_conv2d")


@exportable.patch(
    "torchvision.ops:deform_conv2d", name="operators.deform_conv2d", when=_lacks_deform_conv
)
def deform_conv2d(
    x: torch.Tensor,
    offset: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    mask: torch.Tensor | None,
) -> Any:
    """The tracer has no translation for deform_conv2d, and ONNX has none before opset 19."""
    sizes = (x.shape[1], offset.shape[1], *weight.shape[1:])
    channels, offsets, per_group, rows, columns = (example_value(n) or 0 for n in sizes)
    stride, padding, dilation = (_fixed_pair(p) for p in (stride, padding, dilation))
    if not (stride and padding and dilation and per_group and offsets >= 2 * rows * columns > 0):
        return NotImplemented
    groups, offset_groups = channels // per_group, offsets // (2 * rows * columns)

    def compute(*_: Any) -> torch.Tensor:
        return deformable.deform_conv2d(
            *(x, offset, weight, bias, mask),
            kernel=(rows, columns),
            stride=stride,
            padding=padding,
            dilation=dilation,
            offset_groups=offset_groups,
            groups=groups,
        )

    if not (can_emit(19) and current_target().has("DeformConv")):
        return compute()
    attributes: dict[str, Any] = {
        "kernel_shape": [rows, columns],
        "strides": list(stride),
        "pads": [*padding, *padding],
        "dilations": list(dilation),
        "group": groups,
        "offset_group": offset_groups,
    }
    shape = (x.shape[0], weight.shape[0], *offset.shape[2:])
    inputs = [x, weight, offset, bias, mask]
    return onnx_node("DeformConv", inputs, attributes, compute=compute, shape=shape)


def _fixed_pair(value: Any) -> tuple[int, int] | None:
    """One size or two as a pair of ints, or `None` if they may vary."""
    first, second = value if isinstance(value, (list, tuple)) else (value, value)
    pair = settle(first), settle(second)
    return pair if is_static(*pair) else None


def _has_channels_for(x: torch.Tensor, size: tuple[int, int]) -> bool:
    return not (example_value(x.shape[1]) or 0) % (size[0] * size[1])
