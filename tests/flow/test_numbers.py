"""Conversions of sizes that no rule can fix, since the source hides where they come from or go."""

import math

import pytest
import torch
import torch.nn.functional as F

import exportable
from support import SEQUENCE, assert_exports, export

#: In float32, `int(n * 0.7)` is one too many at 90.
OTHERS = [(1, n) for n in (2, 5, 7, 10, 90)]
HIDDEN = {"same": lambda value: value}


def hidden(value):
    return HIDDEN["same"](value)


def padded(x, n):
    return F.pad(x, (0, max((math.ceil(n / 2) - 1) * 2 + 3 - n, 0)))


def centred(x, n):
    return x - torch.full((), hidden(float(n - 1) / 2))


def cropped(x, n):
    return x[:, : hidden(int(n * 0.7))]


def rounded(x, n):
    return x[:, : hidden(round(math.sqrt(n)))]


def narrowed_before(x, n):
    share = hidden(n * 0.7)
    return x[:, : hidden(int(share))]


class Model(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.eval()

    def forward(self, x):
        return self.step(x, hidden(x.shape[1]))


@pytest.mark.parametrize("step", [padded, centred, cropped, rounded])
def test_the_second_try_keeps_them_in_the_graph(step, exporter):
    graph = assert_exports(Model(step), (2, 6), exporter, SEQUENCE, OTHERS)
    assert not graph.ops["If"]


@pytest.mark.parametrize("step", [padded, centred, cropped, rounded])
def test_the_tracer_alone_freezes_them(step):
    graph = export(Model(step), (2, 6), "tracer", SEQUENCE, diagnose=False)
    with pytest.raises(AssertionError):
        graph.assert_matches(Model(step), (1, 11))


def test_what_is_already_a_float32_is_reported(tmp_path):
    path, axes = tmp_path / "model.onnx", {"x": SEQUENCE}
    report = exportable.export(
        Model(narrowed_before), (torch.randn(2, 6),), path, dynamo=False, dynamic_axes=axes
    )
    errors = [finding for finding in report.findings if finding.severity == "error"]
    assert [error.line for error in errors] == [narrowed_before.__code__.co_firstlineno + 2]
