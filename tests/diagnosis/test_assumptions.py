"""Each thing that a trace assumed about sizes holds, is tried on its other side, or is told."""

import inspect
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import exportable
from exportable.capture.sites import Site
from exportable.diagnosis.suspects import advice_on_branch
from support import Apply


def far_threshold(x):
    return x.flip(2) if x.shape[2] > 960 else x + 1  # here


def of_a_feature_map(x):
    y = F.avg_pool2d(x, 4, ceil_mode=True)
    return y.flip(2) if y.shape[2] * y.shape[3] > 5000 else y + 1  # here


def square_of_one_size(x):
    h, w = x.shape[2:]
    return x.flip(2) if h * w == 37 * 37 and h == w else x + 1  # here


def native_size(x):
    """A vision transformer's, which takes only multiples of its patches."""
    assert x.shape[2] % 14 == 0 and x.shape[3] % 14 == 0
    tokens = F.pad(F.avg_pool2d(x, 14).flatten(2), (1, 0))
    h, w = x.shape[2:]
    return x.flip(2) if tokens.shape[2] - 1 == 37 * 37 and h == w else x + 1  # here


def behind_another(x):
    h, w = x.shape[2:]
    return x.flip(2) if h > 100 and w > 700 else x + 1  # here


def local_mean(x):
    """On noise, or just past the threshold, a mean over 300 rows is the mean of all."""
    rows = x if x.shape[2] <= 300 else x[:, :, :300]  # here
    return x * (1 + rows.mean(2, keepdim=True) / 50)


def tiles(x):
    return x * math.ceil(x.shape[3] / 512)  # here


def in_python(x):
    h = int(x.shape[2])  # here
    return x.flip(2) if h > 300 else x + 1


def merged(x):
    return x.flip(2) if x.shape[2] == x.shape[3] else x + 1  # here


def harmless(x):
    y = F.avg_pool2d(x, 2, ceil_mode=True)
    if y.shape[1] > 8 or x.shape[2] < 0:
        y = y + 1
    if x.shape[3] > 200:
        y = y.clone()
    return y


def line_of(function):
    lines, start = inspect.getsourcelines(function)
    return start + next(i for i, line in enumerate(lines) if "# here" in line)


def export(function, tmp_path, exporter="tracer", shape=(1, 1, 16, 24), axes=None):
    return exportable.export(
        Apply(function),
        torch.randn(shape),
        tmp_path / "m.onnx",
        input_names=["x"],
        dynamic_axes={"x": axes or {2: "height", 3: "width"}},
        dynamo=exporter == "dynamo",
        only=[],
        source_fixes=False,
    )


def faults(report):
    return [(f.severity, f.line) for f in report.findings if f.severity != "note"]


@pytest.mark.parametrize(
    "function",
    [far_threshold, of_a_feature_map, square_of_one_size, behind_another, local_mean, tiles],
)
def test_the_other_side_is_tried(function, exporter, tmp_path):
    report = export(function, tmp_path, exporter)
    if (function, exporter) == (tiles, "dynamo"):  # which keeps that in the graph
        assert report.ok
    else:
        assert faults(report) == [("error", line_of(function))]


@pytest.mark.parametrize("shape", [(1, 1, 56, 84), (1, 1, 560, 700)])
def test_a_shortcut_at_exactly_one_number_of_patches(exporter, tmp_path, shape):
    report = export(native_size, tmp_path, exporter, shape)
    assert faults(report) == [("error", line_of(native_size))]
    assert "height=518, width=518" in str(report)


def test_sizes_that_must_be_equal_cross_a_threshold_together(tmp_path):
    def square(x):
        y = x + x.transpose(2, 3)
        return y.flip(2) if x.shape[2] > 300 else y  # here

    assert faults(export(square, tmp_path, shape=(1, 1, 8, 8))) == [("error", line_of(square))]


def test_a_threshold_on_a_size_that_has_become_a_python_number(tmp_path):
    assert faults(export(in_python, tmp_path)) == [("error", line_of(in_python))]


@pytest.mark.parametrize("function", [far_threshold, of_a_feature_map, square_of_one_size])
def test_verify_finds_the_same_in_a_graph_from_elsewhere(function, stock):
    model, x = Apply(function), torch.randn(1, 1, 16, 24)
    report = exportable.verify(model, stock(model, (x,), {2: "height", 3: "width"}), x)
    assert faults(report) == [("error", line_of(function))]


def test_two_axes_that_dynamo_took_for_one(tmp_path):
    class Model(nn.Module):
        def forward(self, x):
            return merged(x)

    report = export(merged, tmp_path, "dynamo", (1, 1, 8, 8))
    assert faults(report) == [("error", line_of(merged))]
    model, shapes = Model().eval(), ({2: Dim.AUTO, 3: Dim.AUTO},)
    with (
        pytest.raises(exportable.ExportError, match=f":{line_of(merged)}: "),
        exportable.patched(model, source_fixes=False, strict=True),
    ):
        torch.onnx.export(model, (torch.randn(1, 1, 8, 8),), dynamic_shapes=shapes)


def test_what_holds_over_the_declared_range_or_does_no_harm_is_no_fault(exporter, tmp_path):
    assert not faults(export(far_threshold, tmp_path, exporter, axes={2: "height=2..960"}))
    report = export(harmless, tmp_path, exporter)
    assert not faults(report) and any(trial.sizes["width"] > 200 for trial in report.trials)


def test_what_cannot_be_tried_is_told_with_its_line(tmp_path):
    def huge(x):
        return x.flip(2) if x.shape[2] > 3_000_000 else x + 1  # here

    def on_a_value(x):
        return x / 255 if x.max() > 1000 else x + 1  # here

    for function in (huge, on_a_value):
        report = export(function, tmp_path)
        assert report.ok and faults(report) == [("warning", line_of(function))]


def test_torch_where_is_advised_only_where_the_sides_are_alike():
    def alike(x):
        return x * 2 if x.shape[2] > 9 else x + 1  # here

    def unlike(x):
        return x[:9] if x.shape[2] > 9 else x  # here

    advice = [advice_on_branch(Site(__file__, line_of(f), "")) for f in (alike, unlike)]
    assert ["torch.where" in text for text in advice] == [True, False]


def test_a_condition_that_the_graph_follows_is_tried_on_both_sides(exporter, tmp_path):
    def follows(x):
        return exportable.ops.select(x.shape[2] > 500, 2, 1) * x

    report = export(follows, tmp_path, exporter)
    assert not faults(report) and any(trial.sizes["height"] > 500 for trial in report.trials)


def test_a_graph_that_does_not_load_is_named_by_line_whatever_the_models_size(
    tmp_path, monkeypatch
):
    def narrow_integer(x):
        y = x + 1
        return y[:, : (y[0] > 0).sum().int()]  # here

    monkeypatch.setattr("exportable.diagnosis.effort._SMALL_INPUTS", 0)
    model = Apply(narrow_integer)
    with (
        pytest.raises(exportable.ExportError, match=f":{line_of(narrow_integer)}: .*cannot load"),
        exportable.patched(model, only=[], strict=True),
    ):
        torch.onnx.export(model, (torch.randn(2, 8),), tmp_path / "m.onnx", dynamo=False)


def test_a_small_error_that_starts_at_a_branch_is_told_with_its_line(tmp_path):
    def slight(x):
        return x.tanh() * 1.0002 if x.shape[2] > 300 else x.tanh()  # here

    report = export(slight, tmp_path)
    assert report.ok and faults(report) == [("warning", line_of(slight))]


def test_a_graph_from_dynamos_strict_retry_is_held_to_the_same(tmp_path):
    def only_strictly(x):
        if torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling():
            raise RuntimeError("only the strict retry gets past this")
        return far_threshold(x)

    assert faults(export(only_strictly, tmp_path, "dynamo")) == [("error", line_of(far_threshold))]
