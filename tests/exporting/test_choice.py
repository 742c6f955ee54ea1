"""`auto`: which exporter makes the file."""

import time

import pytest
import torch
from torch import nn

import exportable
from exportable import current_export
from support import BATCH, Apply

X = torch.randn(2, 3)


def export(function, tmp_path, **options):
    report = exportable.export(
        Apply(function), X, tmp_path / "m.onnx", input_names=["x"], **options
    )
    return report, [line for line in str(report).splitlines() if line.startswith("exporter: ")]


def only_under(exporter, fault):
    return lambda x: fault(x) if current_export().exporter == exporter else x.relu()


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ({}, "dynamo"),
        ({"dynamic_axes": {"x": BATCH}}, "tracer"),
        ({"opset_version": 13}, "tracer"),
    ],
)
def test_the_first_choice_says_why(tmp_path, options, start):
    report, [note] = export(nn.ReLU(), tmp_path, **options)
    assert report.ok and note.startswith(f"exporter: {start}, as ")


def stall(x):
    while True:
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [(lambda x: 1 / 0, "test_choice.py"), (torch.neg, "is wrong"), (stall, "more than 2 s")],
)
def test_the_other_exporter_takes_over(tmp_path, fault, reason):
    report, [note] = export(
        only_under("tracer", fault),
        tmp_path,
        dynamic_axes={"x": BATCH},
        time_limit=2 if fault is stall else None,
    )
    assert report.ok and (tmp_path / "m.onnx").exists()
    assert note.startswith("exporter: dynamo, as the tracer failed") and reason in note


@pytest.mark.parametrize(
    ("options", "exporter"),
    [
        ({"dynamo": False}, "tracer"),
        ({"do_constant_folding": True}, "tracer"),
        ({"optimize": True}, "dynamo"),
    ],
)
def test_an_exporter_that_is_named_is_obeyed(tmp_path, options, exporter):
    report, notes = export(only_under(exporter, torch.neg), tmp_path, **options)
    assert not report.ok and not notes


def test_if_both_raise_the_error_tells_of_both(tmp_path):
    with pytest.raises(ZeroDivisionError, match="the tracer came closest, as dynamo failed"):
        export(lambda x: 1 / (current_export().exporter is None) * x, tmp_path, opset_version=13)
    with pytest.raises(ValueError, match='True, False or "auto"'):
        export(nn.ReLU(), tmp_path, dynamo="tracer")
