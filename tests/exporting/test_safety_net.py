"""What the stock exporter gets right stays right, whatever our patches and fixes do."""

import dataclasses
import io
import warnings

import onnx
import pytest
import torch
from torch import nn

import exportable
from exportable.engine import session
from support import Graph

pytestmark = pytest.mark.usefixtures("registry")


class Net(nn.Module):
    def forward(self, x):
        return x.sin() + x.cos() + x.tanh()[:, : int(x.shape[1] * 1.0)]


def run(model, exporter="tracer", **options):
    file, x = io.BytesIO(), torch.randn(2, 3)
    with (
        warnings.catch_warnings(record=True) as caught,
        exportable.patched(model, **options) as applied,
    ):
        warnings.simplefilter("always")
        axes = {"input0": {0: "batch", 1: "n"}}
        torch.onnx.export(
            model.eval(),
            (x,),
            file,
            input_names=["input0"],
            dynamic_axes=axes,
            dynamo=exporter == "dynamo",
            verbose=False,
        )
    graph = Graph(onnx.load_from_string(file.getvalue()))
    for shape in ((2, 3), (5, 4)):
        graph.assert_matches(model, shape)
    return applied, [str(w.message) for w in caught if w.category is exportable.ExportWarning]


def patch(name, replacement):
    exportable.patch(getattr(torch.Tensor, name), name=f"test.{name}", reason="To be seen.")(
        replacement
    )


@pytest.mark.parametrize(
    ("harm", "exporter"),
    [
        (lambda x: 1 / 0, "dynamo"),
        (lambda x: 1 / 0, "tracer"),
        (lambda x: x, "tracer"),
        (lambda x: x.cos() * (x.shape[0] == 2), "tracer"),
        (lambda x: torch.special.i0e(x), "tracer"),
    ],
)
def test_only_the_guilty_patch_is_left_out_and_named(harm, exporter):
    patch("sin", lambda x: torch.sin(x))
    patch("cos", harm)
    patch("tanh", lambda x: torch.tanh(x))
    applied, [warning] = run(Net(), exporter)
    assert warning.startswith("patch test.cos is at fault, and was left out")
    assert [name for name in applied.patches if "test" in name] == ["test.sin", "test.tanh"]


def test_two_guilty_patches():
    patch("sin", lambda x: x)
    patch("cos", lambda x: torch.cos(x))
    patch("tanh", lambda x: x)
    applied, warned = run(Net())
    assert len(warned) == 2 and "test.cos" in applied.patches


def test_a_harmful_fix_is_left_out_while_a_patch_that_is_needed_stays(monkeypatch):
    class Pooled(Net):
        def forward(self, x):
            return nn.functional.adaptive_avg_pool1d(super().forward(x)[None], 2)

    def spoiled(*args):
        return [dataclasses.replace(rewrite, new=lambda *_: 1 / 0) for rewrite in discover(*args)]

    discover = session.discover
    monkeypatch.setattr(session, "discover", spoiled)
    model, x = Pooled().eval(), torch.randn(2, 3)
    with exportable.patched(model, strict=True, diagnose=False) as applied:
        torch.onnx.export(
            model, (x,), io.BytesIO(), input_names=["x"], dynamic_axes={"x": [1]}, dynamo=False
        )
    [finding] = applied.findings
    assert (finding.code, finding.file) == (
        "fix-at-fault",
        __file__,
    ) and "Net.forward" in finding.message
    assert any("adaptive" in name for name in applied.patches)


def test_a_crash_in_our_analysis_does_not_stop_the_export(monkeypatch):
    monkeypatch.setattr("exportable.engine.source_fixes._source", None)
    model = Net().eval()
    with exportable.patched(model, strict=True) as applied:
        torch.onnx.export(model, (torch.randn(2, 3),), io.BytesIO(), dynamo=False)
    assert "were left out" in str(applied)


def test_the_models_own_error_stays_its_own():
    class Fails(Net):
        def forward(self, x):
            return {}[super().forward(x).dim()]

    patch("sin", lambda x: torch.sin(x))
    with pytest.raises(KeyError) as caught:
        run(Fails())
    assert [finding.code for finding in caught.value.findings] == ["export-failed"]


def test_a_harmful_graph_pass_is_left_out_and_no_patch_is_blamed(monkeypatch):
    def swap(model, call):
        next(node for node in model.graph if node.op_type == "Sin").op_type = "Neg"
        return True

    monkeypatch.setattr("exportable.passes.PASSES", [swap])
    patch("cos", lambda x: torch.cos(x))
    applied, warned = run(Net())
    assert not warned and "graph passes were left out" in str(applied)
