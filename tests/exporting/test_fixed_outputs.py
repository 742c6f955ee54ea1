"""`fixed_outputs=True`, on detectors with a tiny backbone."""

import copy

import numpy as np
import onnx
import pytest
import torch
import torchvision
from support_detectors import FAMILIES, LIMIT, build, full_size, image_with_one_detection, rcnn, ssd
from torch import nn
from torchvision.models import detection

import exportable
from exportable import ExportError
from support import IMAGE, export

RAGGED = {"NonZero", "NonMaxSuppression", "RoiAlign", "If", "SplitToSequence"}
BATCH = {"images": {0: "batch"}}
slow = pytest.mark.slow


def made(name):
    family, options = FAMILIES[name]
    return build(family, **options)


def assert_padded(outputs, found, tolerance=2e-4):
    """The first `count` rows are the model's, and the rest are zeros."""
    *columns, count, capped = outputs
    assert count.tolist() == [len(own["boxes"]) for own in found] and not capped.any()
    for image, own in enumerate(found):
        for column, expected in zip(columns, own.values(), strict=True):
            padded = np.zeros_like(column[image])
            padded[tuple(map(slice, expected.shape))] = expected.numpy()
            assert len(padded) == LIMIT and column.dtype == expected.numpy().dtype
            np.testing.assert_allclose(column[image], padded, atol=tolerance * abs(padded).max())


@pytest.mark.parametrize(
    ("name", "exporter"),
    [(name, "tracer") for name in ("rcnn", "ssd")]
    + [pytest.param(name, "tracer", marks=slow) for name in ("retinanet", "fcos")]
    + [pytest.param(name, "dynamo", marks=slow) for name in ("rcnn", "ssd", "retinanet")],
)
@torch.no_grad()
def test_a_blank_example_serves_any_batch_size_and_count(name, exporter):
    model, blank = made(name), torch.zeros(1, 3, 60, 80)
    reference = copy.deepcopy(model)
    reference.detector(blank)
    graph = export(model.detector, blank, exporter, IMAGE, fixed_outputs=True, diagnose=False)
    assert not RAGGED & set(graph.ops)
    one = image_with_one_detection(reference)
    mixed = torch.stack([one * 9, one * 0, one])
    assert graph(mixed)[-2].tolist() == [LIMIT, 0, 1]
    for images in (mixed, torch.randn(1, 3, 31, 37), torch.randn(2, 3, 90, 333)):
        assert_padded(graph(images), reference.detector(images))
    for output in graph.proto.graph.output[:-2]:
        batch, rows = output.type.tensor_type.shape.dim[:2]
        assert batch.dim_param and rows.dim_value == LIMIT


@slow
@torch.no_grad()
def test_a_list_of_images_of_different_sizes():
    model, sizes = made("rcnn"), [{1: f"height{i}", 2: f"width{i}"} for i in (0, 1)]
    example = [(3, 60, 80), (3, 75, 50)]
    graph = export(model, example, "tracer", sizes, fixed_outputs=True, diagnose=False)
    images = torch.randn(3, 64, 70), torch.randn(3, 90, 62)
    assert_padded(graph(*images), model(*images))
    assert [n.dim_value for n in graph.proto.graph.output[0].type.tensor_type.shape.dim] == [
        2,
        6,
        4,
    ]


@pytest.mark.full_size
@pytest.mark.parametrize("name", torchvision.models.list_models(detection))
@torch.no_grad()
def test_every_builder(name):
    model, example = full_size(name)
    options = {"fixed_outputs": True, "diagnose": False}
    graph = export(model.detector, example[None], "tracer", IMAGE, **options)
    assert not RAGGED & set(graph.ops)
    images = torch.randn(2, 3, 333, 201)
    assert_padded(graph(images), model.detector(images), 1e-3)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(0)
    model, x = made("ssd").detector, torch.randn(2, 3, 40, 56)
    path = tmp_path_factory.mktemp("fixed") / "ssd.onnx"
    report = exportable.export(model, x, path, dynamo=False, fixed_outputs=True)
    return model, path, x, report


def test_verify_knows_fixed_outputs_by_their_types(exported, codes):
    model, path, x, report = exported
    assert report.ok and not codes(report)
    assert report.outputs["boxes"] == [2, LIMIT, 4] and report.outputs["count"] == [2]
    report = exportable.verify(model, path, x)
    assert report.ok and "12 detections" in report.trials[0].detail


@pytest.mark.parametrize(
    ("output", "operator", "operand", "told"),
    [
        ("count", "Sub", np.int64(1), "other values than zeros"),
        pytest.param("count", "Add", np.int64(1), "count is 7 of 6 rows", marks=slow),
        pytest.param("capped", "Or", np.True_, "capped is True", marks=slow),
        ("boxes", "Mul", np.float32(1.1), "missing or moved"),
    ],
)
def test_verify_sees_a_planted_fault(exported, tmp_path, output, operator, operand, told):
    model, path, x, _ = exported
    proto = onnx.load(path)
    for node in proto.graph.node:
        for names in (node.input, node.output):
            names[:] = ["right" if name == output else name for name in names]
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(operand), "operand"))
    proto.graph.node.append(onnx.helper.make_node(operator, ["right", "operand"], [output]))
    onnx.save(proto, tmp_path / "wrong.onnx")
    report = exportable.verify(model, tmp_path / "wrong.onnx", x)
    assert not report.ok and told in report.trials[0].detail


def test_a_cap_that_was_reached_is_told(exported, tmp_path, codes):
    model, _, x, _ = exported
    options = {"dynamo": False, "fixed_outputs": True, "nms_candidates": 3}
    report = exportable.export(model, x, tmp_path / "m.onnx", **options)
    assert report.ok and codes(report) == {"candidates-capped"}


class Around(nn.Module):
    def __init__(self, detector, finish):
        super().__init__()
        self.detector, self.finish = detector, finish

    def forward(self, images):
        return self.finish(self.detector(images / 2))


def test_a_wrapper_may_prepare_pick_and_rescale(tmp_path):
    model = Around(made("ssd").detector, lambda y: (y[0]["boxes"] / 10, y[0]["scores"]))
    x, path = torch.randn(1, 3, 40, 56), tmp_path / "m.onnx"
    report = exportable.export(model, x, path, dynamo=False, fixed_outputs=True)
    assert report.ok and list(report.outputs.values())[::2] == [[LIMIT, 4], [1]]


class OwnSelection(detection.ssd.SSD):
    def postprocess_detections(self, *args):
        return super().postprocess_detections(*args)[::-1]


def subclassed():
    model = build(ssd).detector
    model.__class__ = OwnSelection
    return model


def hooked():
    model = build(rcnn).detector
    model.rpn.register_forward_hook(lambda *_: None)
    return model


def adaptive():
    model = build(rcnn).detector
    model.roi_heads.box_roi_pool.sampling_ratio = 0
    return model


def around(finish):
    return lambda: Around(build(ssd).detector, finish)


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (nn.ReLU, "holds no detector"),
        (subclassed, "has its own postprocess_detections"),
        (hooked, "has hooks"),
        (adaptive, "sampling_ratio below 1"),
        (around(lambda y: y[0]["boxes"][y[0]["scores"] > 0.5]), "not one row for each"),
        (around(lambda y: y[0]["scores"].mean()), "not one row for each"),
        (around(lambda y: list(y[0]["boxes"])), "number of its outputs depends"),
    ],
)
def test_a_model_with_no_fixed_form_is_refused(make, why, tmp_path):
    with pytest.raises(ExportError, match=why) as raised:
        exportable.export(
            make(), torch.randn(1, 3, 64, 64), tmp_path / "m.onnx", fixed_outputs=True
        )
    assert raised.value.findings[0].code == "no-fixed-form" and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"nms_candidates": 5}, "needs fixed_outputs"),
        ({"fixed_outputs": True, "nms_candidates": 0}, "whole number from 1"),
        ({"fixed_outputs": True, "opset_version": 11}, "needs opset 13"),
        ({"fixed_outputs": True, "state": True}, "can't be combined"),
    ],
)
def test_bad_options(exported, tmp_path, options, why):
    model, _, x, _ = exported
    with pytest.raises(ValueError, match=why):
        exportable.export(model, x, tmp_path / "m.onnx", **options)


@slow
def test_a_dynamic_batch_without_fixed_outputs_is_told_of_them(exported, tmp_path):
    model, _, x, _ = exported
    report = exportable.export(model, x, tmp_path / "m.onnx", dynamo=False, dynamic_axes=BATCH)
    assert not report.ok and "fixed_outputs=True" in str(report)


@slow
def test_thin_images_are_judged_with_the_examples_pyramid_scales(tmp_path):
    model, axes = made("rcnn").detector, {"images": {2: "height=32..84"}}
    options = {"dynamo": False, "fixed_outputs": True, "dynamic_axes": axes}
    report = exportable.export(model, torch.randn(1, 3, 60, 80), tmp_path / "m.onnx", **options)
    assert report.ok and any(trial.sizes["height"] == 32 for trial in report.trials)
    assert model.roi_heads.box_roi_pool.scales is None


@slow
def test_in_float16_near_ties_may_flip_in_any_image_of_a_batch(tmp_path):
    model, x = made("rcnn").detector, torch.randn(8, 3, 60, 80)
    options = {"dynamo": False, "fixed_outputs": True, "precision": "float16"}
    report = exportable.export(model, x, tmp_path / "m.onnx", **options)
    assert report.ok and any(trial.flipped for trial in report.trials), report
    assert not any("accuracy" in reasons for reasons in report.kept_in_float32.values())


@pytest.mark.tensorrt
@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("name", FAMILIES)
def test_tensorrt_builds_an_engine(name, precision, tmp_path, codes):
    axes = {"images": {0: "batch=1..3", 2: "height=32..128", 3: "width=32..128"}}
    options = {"target": "tensorrt", "precision": precision, "dynamic_axes": axes}
    model, x = made(name).detector, torch.randn(2, 3, 60, 80)
    report = exportable.export(model, x, tmp_path / "m.onnx", fixed_outputs=True, **options)
    assert report.ok and report.builder and not codes(report), report
