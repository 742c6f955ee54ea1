"""Whole detectors on a tiny backbone, called as users call them."""

import copy
import functools
from collections import OrderedDict

import onnx
import pytest
import torch
import torchvision
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, keypoint_rcnn, mask_rcnn
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

import exportable
import support
from support import Graph, leaves

assert_exports = functools.partial(support.assert_exports, diagnose=False)

SIZE = {1: "height", 2: "width"}
LIMIT = 6
RESIZE = {"min_size": 64, "max_size": 100}
# Smaller than min_size, beyond max_size, and two where float32 and float64 resize differently.
SHAPES = [(3, 31, 37), (3, 90, 333), (3, 49, 60), (3, 82, 41)]
SLOW_OPERATORS = {"If", "Loop", "ScatterND", "ScatterElements", "SplitToSequence"}


class Pyramid(nn.Module):
    """Maps at strides 4 and 8, and a pooled one at 16."""

    out_channels = 8

    def __init__(self):
        super().__init__()
        self.fine = nn.Conv2d(3, 8, 7, 4, 3)
        self.coarse = nn.Conv2d(8, 8, 3, 2, 1)
        self.fpn = FeaturePyramidNetwork([8, 8], 8, LastLevelMaxPool())

    def forward(self, x):
        fine = self.fine(x).tanh()
        return self.fpn(OrderedDict([("0", fine), ("1", self.coarse(fine))]))


class Images(nn.Module):
    def __init__(self, detector):
        super().__init__()
        self.detector = detector
        self.eval()

    def forward(self, first, second=None):
        return self.detector([first] if second is None else [first, second])


def anchors(ratios=(0.5, 1.0, 2.0)):
    return anchor_utils.AnchorGenerator(((12,), (24,), (48,)), (ratios,) * 3)


def pooler(size):
    return MultiScaleRoIAlign(["0", "1"], size, 2, canonical_scale=24, canonical_level=3)


def rcnn(**options):
    """Faster R-CNN with a mask head and a keypoint head."""
    model = detection.FasterRCNN(
        Pyramid(),
        rpn_anchor_generator=anchors(),
        box_roi_pool=pooler(3),
        box_head=faster_rcnn.TwoMLPHead(8 * 9, 16),
        box_predictor=faster_rcnn.FastRCNNPredictor(16, 3),
        rpn_pre_nms_top_n_test=100,
        rpn_post_nms_top_n_test=20,
        box_detections_per_img=LIMIT,
        **RESIZE | options,
    )
    heads = model.roi_heads
    heads.mask_roi_pool, heads.keypoint_roi_pool = pooler(5), pooler(4)
    heads.mask_head = mask_rcnn.MaskRCNNHeads(8, [8], 1, nn.BatchNorm2d)
    heads.mask_predictor = mask_rcnn.MaskRCNNPredictor(8, 8, 3)
    heads.keypoint_head = keypoint_rcnn.KeypointRCNNHeads(8, [8]).append(nn.GroupNorm(2, 8))
    heads.keypoint_predictor = keypoint_rcnn.KeypointRCNNPredictor(8, 3)
    return model


def retinanet(**options):
    options = {"topk_candidates": 300, "detections_per_img": LIMIT, **RESIZE, **options}
    return detection.RetinaNet(Pyramid(), 3, anchor_generator=anchors(), **options)


def fcos(**options):
    head = detection.fcos.FCOSHead(8, 1, 3, num_convs=0)
    options = {"topk_candidates": 100, "detections_per_img": LIMIT, **RESIZE, **options}
    return detection.FCOS(Pyramid(), 3, anchor_generator=anchors((1.0,)), head=head, **options)


def ssd(steps=None, **options):
    backbone = Pyramid()
    backbone.out_channels = [8, 8, 8]
    boxes = anchor_utils.DefaultBoxGenerator([[2], [2, 3], [2]], steps=steps)
    options = {"topk_candidates": 50, "detections_per_img": LIMIT, **options}
    return detection.ssd.SSD(backbone, boxes, (56, 40), 4, **options)


def build(family, **options):
    """With weights under which scores differ, and a blank image gives the same one everywhere."""
    model = family(image_mean=[0.0] * 3, image_std=[1.0] * 3, **options)
    for layer in model.modules():
        if isinstance(layer, (nn.Conv2d, nn.Linear)):
            nn.init.xavier_normal_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return Images(model)


@torch.no_grad()
def count(model, image):
    return len(model(image)[0]["boxes"])


def image_with_one_detection(model):
    """Found by fading an image, since scores fall with the contrast."""
    image, low, high = torch.randn(3, 70, 80), 0.0, 2.0
    for _ in range(30):
        middle = (low + high) / 2
        found = count(model, image * middle)
        if found == 1:
            return image * middle
        low, high = (low, middle) if found else (middle, high)
    raise AssertionError("no contrast gives exactly one detection")


# Each threshold is a little above the score of a blank image.
FAMILIES = {
    "rcnn": (rcnn, {"box_score_thresh": 0.34, "rpn_score_thresh": 0.51}),
    "retinanet": (retinanet, {"score_thresh": 0.503}),
    "fcos": (fcos, {"score_thresh": 0.51}),
    "ssd": (ssd, {"score_thresh": 0.27}),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_an_example_with_no_detections_serves_any_size_and_count(name, exporter):
    family, options = FAMILIES[name]
    model = build(family, **options)
    blank, images = torch.zeros(3, 60, 80), [torch.randn(shape) * 2 for shape in SHAPES]
    probe = copy.deepcopy(model)
    assert count(probe, blank) == 0
    assert {count(probe, image) for image in images} == {LIMIT}
    images.append(image_with_one_detection(probe))

    graph = assert_exports(model, blank, exporter, SIZE, images)
    assert not SLOW_OPERATORS & set(graph.ops)


@pytest.mark.parametrize(
    ("name", "exporter"),
    [(name, "tracer") for name in FAMILIES]
    + [pytest.param("rcnn", "dynamo", marks=pytest.mark.full_size)],
)
def test_two_images_of_different_sizes(name, exporter):
    family, options = FAMILIES[name]
    model = build(family, **options)
    axes = [SIZE, {1: "height2", 2: "width2"}]
    others = [SHAPES[:2], [torch.zeros(SHAPES[2]), SHAPES[3]], [torch.zeros(3, 50, 50)] * 2]
    graph = assert_exports(model, [(3, 60, 80), (3, 75, 50)], exporter, axes, others)
    assert not SLOW_OPERATORS & set(graph.ops)


@pytest.mark.parametrize("name", ["rcnn", "ssd"])
def test_a_static_export_still_has_varying_counts(name):
    family, options = FAMILIES[name]
    model = build(family, **options)
    assert_exports(model, (3, 70, 80), "tracer", None, [torch.zeros(3, 70, 80)], opset=11)


def test_ssd_with_steps_and_a_transform_of_any_size():
    model = build(ssd, steps=[4, 8, 16])
    model.detector.transform.fixed_size = None
    model.detector.transform.size_divisible = 8
    assert_exports(model, (3, 60, 80), "tracer", SIZE, SHAPES)


def test_a_graph_for_tensorrt_has_no_float64():
    model = build(rcnn)
    graph = assert_exports(model, (3, 60, 80), "tracer", SIZE, SHAPES, target="tensorrt")
    casts = [node for node in graph.proto.graph.node if node.op_type == "Cast"]
    assert graph.proto.graph.node and all(node.attribute[0].i != 11 for node in casts)


def test_a_list_of_images_in_and_a_list_of_dicts_out(tmp_path):
    model = build(fcos).detector
    reference = Images(copy.deepcopy(model))
    path = tmp_path / "model.onnx"
    with exportable.patched(model, strict=True):
        torch.onnx.export(
            model,
            ([torch.randn(3, 60, 80)],),
            path,
            input_names=["input0"],
            dynamic_shapes=([dict.fromkeys(SIZE, torch.export.Dim.DYNAMIC)],),
        )
    Graph(onnx.load(path)).assert_matches(reference, SHAPES[1])


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_patches_compute_the_same_eagerly(name):
    model = build(FAMILIES[name][0])
    images = [torch.randn(shape) for shape in SHAPES[1:3]]
    expected = model(*images)
    with exportable.patched(model) as applied:
        got = model(*images)
    assert "torchvision.detection.batch_images" in applied.patches
    assert [list(found) for found in got] == [list(found) for found in expected]
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("capture", ["trace", "export"])
@torch.no_grad()
def test_patches_work_under_a_bare_capture(capture):
    model = build(rcnn)
    reference = copy.deepcopy(model)
    example, other = torch.randn(3, 60, 80), torch.randn(SHAPES[1])
    reference(example)
    with exportable.patched(model):
        if capture == "trace":
            captured = torch.jit.trace(lambda x: leaves(model.requires_grad_(False)(x)), example)
        else:
            shapes = (dict.fromkeys(SIZE, torch.export.Dim.DYNAMIC),)
            captured = torch.export.export(model, (example,), dynamic_shapes=shapes).module()
    expected = leaves(reference(other))
    torch.testing.assert_close(leaves(captured(other)), expected, atol=1e-4, rtol=1e-4)


def test_training_is_left_alone():
    model = build(retinanet).detector.train()
    images = [torch.randn(3, 60, 80)]
    targets = [{"boxes": torch.tensor([[5.0, 5, 30, 40]]), "labels": torch.tensor([1])}]
    expected = model(images, targets)
    with exportable.patched(model):
        torch.testing.assert_close(model(images, targets), expected)


@pytest.mark.full_size
@pytest.mark.parametrize("name", torchvision.models.list_models(detection))
def test_every_builder(name, exporter):
    options = {} if name.startswith("ssd") else {"min_size": 160, "max_size": 224}
    if "rcnn" in name:
        options |= {"box_score_thresh": 0.0, "box_detections_per_img": 4}
        options |= {"rpn_post_nms_top_n_test": 20}
    else:
        options |= {"score_thresh": 0.0, "detections_per_img": 4}
    model = Images(
        torchvision.models.get_model(name, weights_backbone=None, num_classes=3, **options)
    )
    example = torch.randn(3, 150, 200)

    # With fresh statistics the activations die out, and all scores tie.
    def calibrate(norm, inputs):
        norm.running_var.fill_(inputs[0].square().mean())

    norms = [m for m in model.modules() if getattr(m, "running_var", None) is not None]
    hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
    if name.startswith("retinanet"):
        for layer in model.detector.head.classification_head.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.xavier_normal_(layer.weight)
    assert count(model, example) == 4
    for hook in hooks:
        hook.remove()
    assert_exports(model, example, exporter, SIZE, [(3, 333, 201)], tolerance=1e-3)
