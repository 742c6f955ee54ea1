"""Faults are named by their line. Patches and source fixes are off, so that the faults stay."""

import inspect
import sys
import warnings

import pytest
import torch
from torch import nn

import exportable
from exportable.diagnosis import effort
from exportable.verification.judge import Judge
from support import SEQUENCE, Apply, export

STOCK = {"only": [], "source_fixes": False}


def integer(x):
    assert x.shape[0] > 0
    n = int(x.shape[1] * 0.5)  # here
    return x * n


def branch(x):
    if x.shape[2] == 4:  # never another number
        x = x + 1
    if x.shape[1] > 100:  # here
        x = x * 2
    return x


def far_branch(x):
    return x * 2 if x.shape[1] > 10**8 else x + 1  # here


def single(x):
    return x.relu() if x.shape[0] == 1 else x - x.mean(0)  # here


def loop(x):
    total = x[:, 0]
    for t in range(1, x.shape[1]):  # here
        total = total.tanh() + x[:, t]
    return total


def item(x):
    return x / x.max().item()  # here


def on_data(x):
    if x.sum() > 1000:  # here
        x = x / 255
    return x + 1


def unsupported(x):
    y = x + 1
    return torch.linalg.eigvalsh(y[:, :4])  # here


def harmless(x):
    assert x.isfinite().all() if torch.jit.is_tracing() else True
    if x.shape[1] < 1:
        raise ValueError("empty")
    ones = float(torch.ones(2).sum())
    return x.reshape(x.shape[0], -1, int(x.shape[2])) * ones


def line_of(function):
    lines, start = inspect.getsourcelines(function)
    return start + next(i for i, line in enumerate(lines) if "# here" in line)


def run(function, exporter, path, shape=(2, 6, 4), dynamic=SEQUENCE, **options):
    class Model(nn.Module):
        def forward(self, x):
            return function(x)

    model = Model().eval()
    with exportable.patched(model, **STOCK | options) as applied:
        torch.onnx.export(
            model,
            (torch.randn(shape),),
            path / "model.onnx",
            input_names=["x"],
            dynamic_axes=dynamic and {"x": dynamic},
            dynamo=exporter == "dynamo",
            verbose=False,
        )
    return applied


def at(function):
    return rf"test_warnings\.py:{line_of(function)}: in {function.__name__}, "


@pytest.mark.parametrize("function", [integer, branch, far_branch])
def test_a_frozen_size_is_named(function, exporter, tmp_path):
    with pytest.warns(exportable.ExportWarning, match=at(function)):
        applied = run(function, exporter, tmp_path)
    (finding,) = applied.findings
    assert (finding.code, bool(finding.remedy)) == ("frozen-size", True)


def test_a_branch_on_an_example_of_one_keeps_the_example_right(exporter, tmp_path):
    with pytest.warns(exportable.ExportWarning, match=at(single)) as caught:
        run(single, exporter, tmp_path, shape=(1, 6, 4))
    assert not any("at the example" in str(w.message) for w in caught)


@pytest.mark.parametrize("function", [item, on_data])
def test_a_frozen_value_is_named_even_with_no_dynamic_axis(function, tmp_path):
    with pytest.warns(exportable.ExportWarning, match=at(function) + ".*value of the input"):
        run(function, "tracer", tmp_path, dynamic=None)


def test_strict_raises(tmp_path):
    with pytest.raises(exportable.ExportError, match=at(loop)) as caught:
        run(loop, "tracer", tmp_path, strict=True)
    assert caught.value.findings[0].line == line_of(loop)


def test_what_cannot_vary_gets_no_warning(exporter, tmp_path):
    assert run(harmless, exporter, tmp_path, strict=True).findings == []
    assert run(integer, "tracer", tmp_path, dynamic={0: "batch"}, strict=True).findings == []


def test_a_large_model_is_run_at_other_sizes_only_if_there_is_a_suspect(tmp_path, monkeypatch):
    monkeypatch.setattr(effort, "_SMALL_INPUTS", 0)
    with pytest.warns(exportable.ExportWarning, match=at(integer)):
        run(integer, "tracer", tmp_path)
    monkeypatch.setattr(Judge, "trial", lambda *_: pytest.fail("another size was tried"))
    assert run(torch.relu, "tracer", tmp_path).findings == []


def test_without_a_runtime_suspects_are_told_as_unchecked(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.warns(exportable.ExportWarning, match=at(integer) + ".*unchecked"):
        run(integer, "tracer", tmp_path)


@pytest.mark.parametrize(
    ("function", "exporter", "error"),
    [
        (on_data, "dynamo", torch.onnx.OnnxExporterError),
        (loop, "dynamo", torch.onnx.OnnxExporterError),
        (unsupported, "dynamo", torch.onnx.OnnxExporterError),
        (unsupported, "tracer", torch.onnx.errors.UnsupportedOperatorError),
    ],
)
def test_a_failed_export_keeps_its_type_and_gains_the_line(function, exporter, error, tmp_path):
    with pytest.raises(error, match=at(function)) as caught:
        run(function, exporter, tmp_path)
    assert len(caught.value.__notes__[-1].strip().splitlines()) == 2


def test_tracer_warnings_point_at_the_users_line(tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run(item, "tracer", tmp_path)
    places = {(w.filename, w.lineno) for w in caught if w.category is torch.jit.TracerWarning}
    assert places == {(__file__, line_of(item))}


def test_verify_finds_the_line_that_differs_between_two_inputs(stock):
    model, x = Apply(branch), torch.ones(2, 6, 4)
    report = exportable.verify(model, stock(model, (x,), SEQUENCE), x)
    assert [f.line for f in report.findings if f.severity == "error"] == [line_of(branch)]


def test_a_patch_can_report_at_the_users_line(registry):
    @exportable.patch(torch.Tensor.max, reason="To be seen.")
    def maximum(x):
        exportable.report("test-code", "this is known to be wrong")
        return NotImplemented

    with pytest.raises(AssertionError, match=rf"py:{line_of(item)}: this is known to be wrong"):
        export(Apply(item), (3,), "tracer", diagnose=False, source_fixes=False)


def test_a_flag_of_forward_is_no_input_but_a_scalar_tensor_is(tmp_path):
    class Flagged(nn.Module):
        def forward(self, x, flip=False):
            return -x if flip else x + 1

    model, x = Flagged().eval(), torch.ones(2)
    with exportable.patched(model, **STOCK, strict=True):
        torch.onnx.export(model, (x, False), tmp_path / "m.onnx", dynamo=False)
    with (
        pytest.warns(exportable.ExportWarning, match="a value"),
        exportable.patched(model, **STOCK),
    ):
        torch.onnx.export(model, (x, torch.tensor(False)), tmp_path / "m.onnx", dynamo=False)
