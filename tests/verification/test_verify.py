"""`verify`: its verdicts, what it finds in the file, and whom it blames."""

import inspect
import json
import sys
from pathlib import Path

import onnx
import pytest
import torch
import torchvision
from torch import nn

import exportable
from exportable import ExportError, Report
from exportable.verification.judge import Judge
from support import BATCH, IMAGE, Apply, randomized


def finding(report, code):
    [found] = [f for f in report.findings if f.code == code]
    return found


def test_the_stock_dynamic_swin_is_rejected_or_flagged_if_fresh_weights_shrink_its_fault(
    stock, codes
):
    model = torchvision.models.SwinTransformer([4, 4], 8, [2], [2], [7, 7], num_classes=3)
    x = torch.randn(2, 3, 56, 56)
    report = exportable.verify(model, stock(model, (x,), IMAGE), (x,), tolerance=0.01)
    assert report.ok and codes(report) == {"small-mismatch"}

    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5)
    report = exportable.verify(model, stock(model, (x,), IMAGE), (x,))
    assert report.trials[0].status == "ok"
    assert not report.ok and not report


@pytest.mark.full_size
@pytest.mark.parametrize(("name", "ok"), [("swin_t", False), ("resnet18", True)])
def test_stock_exports_of_whole_models(stock, exporter, name, ok):
    model, x = torchvision.models.get_model(name), torch.randn(2, 3, 224, 224)
    path = stock(model, (x,), IMAGE, dynamo=exporter == "dynamo")
    assert exportable.verify(model, path, (x,)).ok == ok


def test_an_axis_that_came_out_fixed_and_another_opset(stock, codes):
    model, x = nn.Linear(3, 2), torch.randn(2, 3)
    path = stock(model, (x,), input_names=["x"], opset_version=17)
    report = exportable.verify(model, path, (x,), dynamic_axes={"x": BATCH}, opset_version=11)
    assert not report.ok and codes(report) == {"fixed-axis", "opset"}
    assert "axis 0 (batch) of x was asked for as dynamic, and is fixed at 2" in str(report)
    assert "opset 17, not the 11 asked for" in str(report)
    for dim, ok in ((torch.export.Dim.DYNAMIC, False), (torch.export.Dim.AUTO, True)):
        assert exportable.verify(model, path, (x,), dynamic_shapes={"input": {0: dim}}).ok == ok


def test_weights_left_out_of_the_file(stock, codes, exporter):
    model, x = nn.Sequential(nn.Linear(3, 2)), torch.randn(2, 3)
    path = stock(model, (x,), export_params=False, dynamo=exporter == "dynamo")
    report = exportable.verify(model, path, (x,))
    assert not report.ok and codes(report) == {"missing-weights"}


def test_external_data_is_read_and_missed(stock, codes):
    model, x = nn.Linear(64, 64), torch.randn(2, 64)
    path = stock(model, (x,))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
    assert exportable.verify(model, path, (x,)).ok
    (path.parent / "weights.bin").unlink()
    assert "weights.bin" in finding(exportable.verify(model, path, x), "missing-weights").message


def test_constants_far_larger_than_the_weights(stock, codes):
    grid = torch.rand(600, 600)
    model, x = Apply(lambda x: x + grid), torch.randn(1)
    report = exportable.verify(model, stock(model, (x,)), (x,))
    assert report.ok and codes(report) == {"large-constants"}


def test_fresh_weights_get_a_note(stock):
    model, x = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4)), torch.randn(2, 3)
    assert (
        finding(exportable.verify(model, stock(model, (x,)), x), "fresh-weights").severity == "note"
    )
    assert not exportable.verify(randomized(model), stock(model, (x,)), x).findings


def test_a_graph_that_does_not_load(stock, codes):
    model, x = nn.ReLU(), torch.randn(2)
    proto = onnx.load(path := stock(model, (x,)))
    proto.graph.node[0].op_type = "Unheard"
    onnx.save(proto, path)
    with pytest.raises(ExportError) as caught:
        Judge(model, proto, (x,))
    assert [f.code for f in caught.value.findings] == ["load-error"]
    report = exportable.verify(model, path, (x,))
    assert not report.ok and codes(report) == {"load-error"}


def test_mistakes_in_the_call_raise(stock, tmp_path):
    model, x = nn.Linear(3, 2), torch.randn(2, 3)
    path = stock(model, (x,))
    (text := tmp_path / "text.onnx").write_text("no graph")
    for error, message, arguments, keywords in [
        (FileNotFoundError, "absent", (model, tmp_path / "absent.onnx", x), {}),
        (ExportError, "not an ONNX file", (model, text, x), {}),
        (ExportError, r"does not fit.*\[2, 3\].*\[5, 3\]", (model, path, torch.ones(5, 3)), {}),
        (ExportError, "model itself fails on the example", (nn.Linear(4, 2), path, x), {}),
        (TypeError, "must be a torch.nn.Module", (path, model, x), {}),
        (ValueError, "unknown target", (model, path, x), {"target": "tflite"}),
        (ValueError, "tolerance", (model, path, x), {"tolerance": -1}),
        (ValueError, "dynamic_axes names 'y'", (model, path, x), {"dynamic_axes": {"y": [0]}}),
        (TypeError, "by axis name", (model, path, x), {"shapes": [(3, 3)]}),
    ]:
        with pytest.raises(error, match=message):
            exportable.verify(*arguments, **keywords)


def test_a_missing_runtime_names_both_extras(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ExportError, match=r'"\.\[cpu\]".*"\.\[gpu\]"'):
        exportable.export(nn.ReLU(), torch.ones(1), tmp_path / "m.onnx")


class Scale(nn.Module):
    def forward(self, x):
        return x * (2 if x.shape[0] < 3 else 3)


class Cube(nn.Module):
    def forward(self, x):
        return x**3


class Fold(nn.Module):
    def forward(self, x):
        return x.reshape(int(x.shape[0]), 4, 6, 6)


class Net(nn.Module):
    """`middle` comes after a pair that the exporters fuse, and beside a branch that is right."""

    def __init__(self, middle, own_fault=False):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 4, 1), nn.BatchNorm2d(4))
        self.blocks = nn.ModuleList([nn.Sequential(middle, nn.Tanh())])
        self.side = nn.Conv2d(2, 4, 1)
        self.own_fault = own_fault

    def forward(self, x):
        y = self.stem(x)
        if self.own_fault and x.shape[0] > 2:
            y = y + 1
        return self.blocks[0](y) + self.side(x)


@pytest.mark.parametrize(
    ("model", "place", "owner"),
    [
        (Net(Scale()), "module blocks.0.0 (Scale)", Scale),
        (Net(nn.Softplus(), own_fault=True), "the model's own forward (Net)", Net),
    ],
)
def test_the_first_module_that_diverges_is_named(stock, exporter, model, place, owner):
    x = torch.randn(2, 2, 6, 6)
    options = {"input_names": ["x"], "dynamic_axes": {"x": BATCH}}
    if exporter == "dynamo":  # it would take "under 3" to mean 2
        x = torch.randn(4, 2, 6, 6)
    path = stock(randomized(model), (x,), dynamo=exporter == "dynamo", **options)
    report = exportable.verify(model, path, (x,))
    [found] = [f for f in report.findings if f.severity == "error"]
    lines, start = inspect.getsourcelines(owner.forward)
    assert f"first diverges in {place}" in found.message and "at fault" not in found.message
    assert found.file == __file__ and "x.shape[0]" in lines[found.line - start]


def test_with_no_line_of_the_users_at_fault_the_export_is(stock):
    model, x = randomized(Net(Scale())), torch.randn(2, 2, 6, 6)
    path = stock(model, (x,))
    model.blocks[0][0] = Cube()
    [found] = [f for f in exportable.verify(model, path, x).findings if f.severity == "error"]
    assert found.code == "exporter-at-fault" and "module blocks.0.0 (Cube)" in found.message
    assert (found.file, found.line) == (__file__, inspect.getsourcelines(Cube.forward)[1])


def test_a_runtime_error_names_its_module_and_the_line_that_froze_the_size(stock):
    model, x = Net(Fold()), torch.randn(2, 2, 6, 6)
    report = exportable.verify(model, stock(model, (x,), BATCH), (x,))
    [found] = [f for f in report.findings if f.severity == "error"]
    assert "fails at batch=1: " in found.message and "module blocks.0.0 (Fold)" in found.message
    assert found.line == inspect.getsourcelines(Fold.forward)[1] + 1


def test_a_report_survives_json(stock):
    model, x = Net(Scale()), torch.randn(2, 2, 6, 6)
    report = exportable.verify(model, stock(model, (x,), BATCH), (x,))
    assert Report.from_json(report.to_json()) == report
    assert json.loads(report.to_json()) == report.to_dict()
    assert (report.to_dict()["format_version"], report.to_dict()["ok"]) == (2, False)
    assert not any(trial.args for trial in report.trials)


def test_a_stored_report_still_opens():
    """The file is of format 1. Never regenerate it: add another for a new format."""
    text = Path(__file__).with_name("report_v1.json").read_text()
    report = Report.from_json(text)
    assert not report.ok and report.patches == ["torchvision.swin.attention"]
    assert [trial.status for trial in report.trials] == ["ok", "rejected", "wrong", "error"]
    assert report.findings[1].location == "models/network.py:59"
    assert "wrong at batch=1: error 4.9, float noise 1e-05" in str(report)
    with pytest.raises(ValueError, match="upgrade"):
        Report.from_json(text.replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(ValueError, match="not a report"):
        Report.from_json("[]")


def test_a_size_at_which_torch_itself_is_wrong_is_not_held_against_the_graph(tmp_path):
    def shrink(x):
        return torch.nn.functional.interpolate(x, scale_factor=0.5, mode="bilinear", antialias=True)

    x = torch.randn(1, 2, 8, 2)
    if torch.allclose(shrink(x), shrink(x.mT.contiguous()).mT, atol=1e-5):
        pytest.skip("this version of torch is right at a width of 1")

    class Shrink(torch.nn.Module):
        def forward(self, x):
            return shrink(x)

    options = {"dynamic_axes": {"x": {3: "width"}}, "shapes": {"width": 2}, "dynamo": False}
    report = exportable.export(Shrink(), torch.randn(1, 2, 8, 12), tmp_path / "m.onnx", **options)
    assert report.ok and "itself wrong" in report.trials[-1].detail


def test_sparse_weights_are_not_missing(stock):
    model, x = nn.Linear(3, 2), torch.randn(2, 3)
    proto = onnx.load(path := stock(model, (x,)))
    bias = proto.graph.initializer.pop()
    places = onnx.helper.make_tensor("places", onnx.TensorProto.INT64, [2], [0, 1])
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(bias, places, [2]))
    onnx.save(proto, path)
    assert exportable.verify(model, path, x).ok
