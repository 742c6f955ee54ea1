"""Whole detectors on a tiny backbone, called as users call them."""

import copy
import functools

import onnx
import pytest
import torch
import torchvision
from support_detectors import (
    FAMILIES,
    LIMIT,
    Images,
    build,
    count,
    fcos,
    full_size,
    image_with_one_detection,
    rcnn,
    retinanet,
    ssd,
)
from torchvision.models import detection

import exportable
import support
from support import Graph, leaves

assert_exports = functools.partial(support.assert_exports, diagnose=False)

SIZE = {1: "height", 2: "width"}
# Smaller than min_size, beyond max_size, and two where float32 and float64 resize differently.
SHAPES = [(3, 31, 37), (3, 90, 333), (3, 49, 60), (3, 82, 41)]
SLOW_OPERATORS = {"If", "Loop", "ScatterND", "ScatterElements", "SplitToSequence"}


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
    graph = assert_exports(model, (3, 60, 80), "tracer", SIZE, SHAPES, target="tensorrt", opset=11)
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
    model, example = full_size(name)
    assert_exports(model, example, exporter, SIZE, [(3, 333, 201)], tolerance=1e-3)
