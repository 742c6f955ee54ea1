"""`export`: names, dynamic axes, files, and patches at fault."""

import collections
import dataclasses
import os

import onnx
import pytest
import torch
from torch import nn

import exportable
from exportable import ExportError
from exportable.engine import registry
from exportable.exporting import staging
from support import BATCH, Apply


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


class Frozen(nn.Module):
    def forward(self, x):
        return x * (2 if x.shape[0] == 2 else 3)  # exportable: ignore


class Pictures(nn.Module):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout()

    def forward(self, images, mode="mean", *, offset, times=2):
        assert mode == "max"
        return [
            {"boxes": self.drop(x).amax(1) * times + offset, "scores": x.sum(2), "none": None}
            for x in images
        ]


def test_lists_and_keywords_get_names_and_dynamic_axes(path, exporter, codes):
    model, steps = Pictures().train(), []
    model.drop.eval()
    report = exportable.export(
        model,
        ([torch.randn(3, 4, 5), torch.randn(3, 6, 7)],),
        path,
        {"offset": torch.randn(1), "mode": "max"},
        dynamo=exporter == "dynamo",
        dynamic_axes={"images_1": {-1: "width"}, "images_0": [1]},
        on_progress=steps.append,
    )
    assert report.ok and not codes(report)
    assert report.inputs == {
        "images_0": [3, "images_0_1", 5],
        "images_1": [3, 6, "width"],
        "offset": [1],
    }
    assert list(report.outputs) == ["boxes_0", "scores_0", "boxes_1", "scores_1"]
    assert (model.training, model.drop.training) == (True, False)
    assert "ok at width=1" in steps
    assert os.listdir(path.parent) == ["model.onnx"] and report.path == str(path)


def test_dynamic_shapes_under_either_exporter(path, exporter):
    batch = torch.export.Dim("batch", max=4)
    report = exportable.export(
        Pictures(),
        ([torch.randn(3, 4, 5)], "max"),
        path,
        {"offset": torch.randn(1)},
        dynamo=exporter == "dynamo",
        dynamic_shapes={"images": [{0: batch}], "mode": None, "offset": None},
    )
    assert report.ok and report.inputs["images"] == ["batch", 4, 5]
    assert list(report.outputs) == ["boxes", "scores"]
    assert max(trial.sizes["batch"] for trial in report.trials) == 4


def test_default_names(path):
    @dataclasses.dataclass
    class Result:
        x: torch.Tensor
        rest: tuple

    pair = collections.namedtuple("Pair", "low high")

    class Model(nn.Module):
        def forward(self, x, extras):
            return Result(x + extras["bias"], pair(x.amin(0), x.amax(0)))

    x = torch.randn(2, 3)
    report = exportable.export(Model(), (x, {"bias": x}), path, dynamo=False)
    assert report.ok and list(report.inputs) == ["x", "extras_bias"]
    assert list(report.outputs) == ["x_out", "rest_low", "rest_high"]
    report = exportable.export(nn.DataParallel(nn.Linear(3, 1)), x, path, dynamo=False)
    assert report.ok and (list(report.inputs), list(report.outputs)) == (["input"], ["output"])


def test_a_dynamic_batch_from_an_example_of_one(path):
    model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.Flatten(), nn.Linear(6, 2))
    report = exportable.export(
        model, torch.randn(1, 2, 3), path, dynamo=True, dynamic_axes={"input": BATCH}
    )
    assert report.ok and {1, 2} < {trial.sizes["batch"] for trial in report.trials}


def test_a_failure_leaves_existing_files_alone(path):
    path.write_bytes(b"old graph")
    path.with_name("model.onnx.data").write_bytes(b"old data")
    x, options = torch.randn(2, 3), {"dynamo": False, "external_data": True}

    report = exportable.export(Frozen(), x, path, dynamic_axes={"x": BATCH}, **options)
    assert not report.ok and "was not written" in str(report)
    with pytest.raises(ExportError, match="wrong at batch=1") as caught:
        exportable.export(Frozen(), x, path, dynamic_axes={"x": BATCH}, strict=True, **options)
    assert [f.code for f in caught.value.findings if f.severity == "error"] == ["frozen-size"]
    with pytest.raises(torch.onnx.OnnxExporterError):
        exportable.export(Apply(torch.special.i0e), x, path, **options)

    files = {file.name: file.read_bytes() for file in path.parent.iterdir()}
    assert files == {"model.onnx": b"old graph", "model.onnx.data": b"old data"}


def test_an_opset_that_dynamo_does_not_reach_is_a_failure(path, codes):
    model, x = nn.LayerNorm(3), torch.randn(2, 3)
    report = exportable.export(model, x, path, opset_version=11, dynamo=True)
    assert codes(report) == {"opset"} and not path.exists()


def test_external_data_on_request_and_past_the_limit(path, exporter, monkeypatch):
    model, x = nn.Linear(64, 64), torch.randn(2, 64)
    options = {"dynamo": exporter == "dynamo", "external_data": True}
    assert exportable.export(model, x, path, **options).ok
    assert sorted(os.listdir(path.parent)) == ["model.onnx", "model.onnx.data"]

    monkeypatch.setattr(staging, "_MOST_BYTES", 1000)
    other = nn.Linear(64, 64)
    assert exportable.export(other, x, path, dynamo=False).ok
    assert path.stat().st_size < 2000
    assert exportable.verify(other, path, x).ok and not exportable.verify(model, path, x).ok


def test_the_old_pair_is_put_back_if_the_graph_cannot_be_moved(path, monkeypatch):
    x, options = torch.randn(2, 64), {"dynamo": False, "external_data": True}
    assert exportable.export(first := nn.Linear(64, 64), x, path, **options).ok
    replace = os.replace

    def refuse(source, destination):
        if destination == path:
            raise PermissionError(destination)
        replace(source, destination)

    monkeypatch.setattr(os, "replace", refuse)
    with pytest.raises(PermissionError):
        exportable.export(nn.Linear(64, 64), x, path, **options)
    assert exportable.verify(first, path, x).ok


def test_mistakes_are_told_before_the_export(path):
    model, x = nn.Linear(3, 2), torch.randn(2, 3)
    for error, message, keywords in [
        (ValueError, "names 'x', but the inputs are input", {"dynamic_axes": {"x": [0]}}),
        (ValueError, "has 2 axes", {"dynamic_axes": {"input": [2]}}),
        (ValueError, "2 names for 1 tensors", {"output_names": ["a", "b"]}),
        (ValueError, "names must differ", {"input_names": ["a"], "output_names": ["a"]}),
        (ExportError, "no provider Abacus", {"provider": "Abacus"}),
        (ExportError, "model itself fails", {"args": torch.ones(2, 4)}),
        (FileNotFoundError, "no folder", {"path": path / "below.onnx"}),
        (IsADirectoryError, "is a folder", {"path": path.parent}),
    ]:
        with pytest.raises(error, match=message):
            exportable.export(model, **{"args": x, "path": path, **keywords})
    assert not os.listdir(path.parent)


class Double(nn.Module):
    def forward(self, x):
        return x * 2


@pytest.fixture
def faulty_patch(monkeypatch):
    registry.all_patches()
    monkeypatch.setattr(registry, "_patches", dict(registry._patches))

    def register(**options):
        @exportable.patch(nn.Tanh.forward, name="test.sound", reason="none")
        def sound(self, input):
            return input.tanh()

        @exportable.patch(Double.forward, name="test.faulty", reason="none", **options)
        def faulty(self, x):
            return x * 3

        return nn.Sequential(nn.Linear(3, 3), Double(), nn.Tanh())

    return register


@pytest.mark.parametrize("when", [None, lambda call: call.exporter == "tracer"])
def test_a_faulty_patch_is_named_even_if_it_runs_only_in_the_export(path, faulty_patch, when):
    model, x = faulty_patch(when=when), torch.randn(2, 3)
    report = exportable.export(model, x, path, dynamo=False)
    [verdict] = [f for f in report.findings if f.code.endswith("at-fault")]
    assert report.ok and report.patches == ["test.sound"]
    assert verdict.message.startswith("patch test.faulty is at fault, and was left out")


def test_sound_patches_are_cleared(path, faulty_patch):
    faulty_patch()
    model = nn.Sequential(nn.Tanh(), Frozen())
    report = exportable.export(
        model, torch.randn(2, 3), path, dynamo=False, dynamic_axes={"input": BATCH}
    )
    assert report.patches == ["test.sound"]
    assert "module 1 (Frozen)" in str(report) and "at fault" not in str(report)


def test_the_reference_is_unpatched_even_inside_patched(path, faulty_patch):
    model, x = faulty_patch().eval(), torch.randn(2, 3)
    with exportable.patched(model, diagnose=False):
        torch.onnx.export(model, (x,), path, dynamo=False)
        assert not exportable.verify(model, path, x).ok
    assert onnx.load(path).graph.node
