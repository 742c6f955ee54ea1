"""The operators and box functions in `torchvision.ops`."""

import pytest
import torch
from torch import nn
from torchvision import ops

import exportable
from support import IMAGE, Apply, assert_exports

COUNT = {0: "count"}


def regions(batch, height, width, count):
    """A feature map, and RoIs that are tiny, ordinary, on whole pixels, or partly outside it."""
    starts = torch.rand(count, 2) * torch.tensor([width, height]) * 2 - 3
    boxes = torch.cat([starts, starts + 0.05 + torch.rand(count, 2) ** 2 * 25], 1)
    boxes[::3] = boxes[::3].floor() + torch.tensor([0, 0, 1, 1])
    rois = torch.cat([torch.randint(batch, (count, 1)), boxes], 1)
    return [torch.randn(batch, 12, height, width), rois]


def pooled(x, rois):
    return [
        ops.roi_align(x, rois, (2, 3), 0.5, aligned=True),
        ops.RoIAlign(2, 0.3, 2, aligned=True)(x, rois),
        ops.roi_align(x, [rois[:, 1:]], 3, 0.5),
        ops.RoIPool((2, 3), 0.5)(x, rois),
        ops.roi_pool(x, [rois[:, 1:]], 2),
        ops.ps_roi_align(x, rois, (2, 3), 0.5),
        ops.ps_roi_align(x, rois, (3, 1), 0.93),  # at 1, rounding decides samples on the edge
        ops.PSRoIAlign(2, 0.3, 3)(x, [rois[:, 1:]]),
        ops.PSRoIPool((3, 2), 0.5)(x, rois),
    ]


@pytest.mark.parametrize(("exporter", "opset"), [("tracer", 11), ("tracer", 17), ("dynamo", None)])
def test_roi_operators(exporter, opset):
    others = [regions(3, 14, 9, 200), regions(1, 8, 8, 1), regions(2, 8, 8, 0)]
    example = regions(2, 10, 12, 5)
    example[1][:, 0] = 0  # valid at any batch size that the diagnosis tries
    graph = assert_exports(Apply(pooled), example, exporter, [IMAGE, COUNT], others, opset=opset)
    assert ("operators.roi_align" in graph.applied.patches) == (opset == 11)
    assert ("operators.roi_pool" in graph.applied.patches) == (exporter == "dynamo")
    assert graph.ops["MaxRoiPool"] == 2


@pytest.mark.parametrize(
    ("exporter", "target"),
    [("tracer", "tensorrt"), pytest.param("dynamo", "cuda", marks=pytest.mark.slow)],
)
def test_roi_pool_for_a_gpu_has_no_max_roi_pool(exporter, target):
    def both(x, rois):
        return ops.RoIPool((2, 3), 0.5)(x, rois), ops.roi_pool(x, [rois[:, 1:]], 7, 0.9)

    others = [regions(3, 14, 9, 200), regions(1, 8, 8, 1), regions(2, 8, 8, 0)]
    others[0][1][0, 1:] = torch.tensor([20, 20, 3, 3])  # corners swapped
    example = regions(2, 10, 12, 5)
    example[1][:, 0] = 0
    graph = assert_exports(Apply(both), example, exporter, [IMAGE, COUNT], others, 0, target=target)
    assert "operators.roi_pool" in graph.applied.patches
    assert (graph.ops["MaxRoiPool"], graph.ops["Loop"]) == (0, 2)


def test_channels_that_do_not_fit_the_bins_are_refused_as_usual():
    model = ops.PSRoIAlign(5, 1.0, 2)
    with exportable.patched(model), pytest.raises(RuntimeError, match="multiple of pooling"):
        model(*regions(1, 8, 8, 2))


class Deformable(nn.Module):
    def __init__(self):
        super().__init__()
        window = {"kernel_size": (3, 2), "stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}
        self.offsets = nn.Conv2d(12, 3 * 6 * 3, **window)
        self.grouped = ops.DeformConv2d(12, 4, groups=2, **window)
        self.weight = nn.Parameter(torch.randn(5, 12, 1, 1))

    def forward(self, x):
        fields = self.offsets(x) * 4
        offset, mask = fields[:, :36], fields[:, 36:].sigmoid()
        return (
            self.grouped(x, offset, mask),
            self.grouped(x, offset[:, :12]),
            ops.deform_conv2d(x, x[:, :2], self.weight, mask=x[:, 2:3]),
        )


@pytest.mark.parametrize(
    ("exporter", "opset"), [("tracer", 11), ("tracer", 19), ("dynamo", 18), ("dynamo", 20)]
)
def test_deform_conv2d(exporter, opset):
    others = [(1, 12, 5, 14), (3, 12, 11, 4)]
    graph = assert_exports(Deformable(), (2, 12, 8, 9), exporter, IMAGE, others, opset=opset)
    assert graph.ops["DeformConv"] == (3 if opset >= 19 else 0)


def selected(raw, image):
    raw = raw[raw[:, 4] > -1]
    starts, scores, labels = raw[:, :2] * 5, raw[:, 4], (raw[:, 5] * 2).abs().long()
    boxes = torch.cat([starts, starts + 1 + raw[:, 2:4].abs() * 6], 1)
    return [
        ops.nms(boxes, scores, 0.3),
        ops.nms(raw[:, :4].double(), scores.double(), 0.3),  # most have swapped corners
        ops.batched_nms(boxes, scores, labels, 0.3),
        ops.clip_boxes_to_image(boxes, image.shape[1:]),
        ops.remove_small_boxes(boxes, 3),
        ops.box_convert(boxes, "xyxy", "cxcywh"),
        ops.box_iou(boxes, boxes),
        ops.generalized_box_iou(boxes, boxes),
        ops.complete_box_iou(boxes, boxes),
        ops.masks_to_boxes(image > scores[:, None, None] + 2),
    ]


def test_box_functions_with_an_example_that_selects_nothing(exporter):
    example = [torch.full((4, 6), -2.0), (1, 6, 7)]
    others = [[(count, 6), (1, 9, 4)] for count in (40, 1400)]
    others.append([torch.ones(1, 6), (1, 3, 3)])
    axes = [COUNT, {1: "height", 2: "width"}]
    graph = assert_exports(Apply(selected), example, exporter, axes, others)
    assert "If" not in graph.ops


@pytest.mark.tensorrt
def test_tensorrt_builds_roi_pool(tmp_path):
    x, rois = regions(1, 10, 12, 5)
    axes = {"input": {2: "height=4..64", 3: "width=4..64"}, "rois": {0: "count=1..50"}}
    options = {"target": "tensorrt", "dynamic_axes": axes, "dynamo": False}
    report = exportable.export(Pooling(), (x, rois[:, 1:]), tmp_path / "m.onnx", **options)
    assert report.ok and report.builder, report


class Pooling(nn.Module):
    def forward(self, input, rois):
        return ops.roi_pool(input, [rois], (2, 3), 0.5)
