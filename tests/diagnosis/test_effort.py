"""`patched` runs a large model few times, and still finds what it has a sign of."""

import pytest
import torch
from torch import nn

import exportable
from exportable.diagnosis import effort
from exportable.verification import judge
from exportable.verification.judge import Judge
from support import SEQUENCE


class Apply(nn.Module):
    """Unlike that of `support`, it names its input, as dynamo needs for `dynamic_axes`."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture(autouse=True)
def large_and_slow(monkeypatch):
    monkeypatch.setattr(effort, "_SMALL_INPUTS", 0)
    monkeypatch.setattr(judge, "_SLOW_SECONDS", -1)


@pytest.fixture
def shapes(monkeypatch):
    """The shape of the input in each trial after the example's."""
    tried, trial = [], Judge.trial

    def recorded(self, *args, **kwargs):
        result = trial(self, *args, **kwargs)
        tried.append(tuple(result.args[0].shape))
        return result

    monkeypatch.setattr(Judge, "trial", recorded)
    return tried


def export(model, path, exporter="tracer"):
    with exportable.patched(model.eval(), only=[], source_fixes=False) as applied:
        torch.onnx.export(
            model,
            (torch.randn(2, 20, 4),),
            path / "model.onnx",
            input_names=["x"],
            dynamic_axes={"x": SEQUENCE},
            dynamo=exporter == "dynamo",
            verbose=False,
        )
    return applied.findings


def test_a_harmless_threshold_takes_a_few_trials(exporter, shapes, tmp_path):
    model = Apply(lambda x: x + x if x.shape[1] > 50 else 2 * x)
    assert export(model, tmp_path, exporter) == []
    assert 2 <= len(shapes) <= 4
    assert any(length > 50 for _, length, _ in shapes)
    assert any(batch != 2 and length != 20 for batch, length, _ in shapes)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.shape[1] > 50 else x,
        lambda x: x + 1 if x.shape[1] <= 3 else x,
        lambda x: x + 1 if x.shape[0] == 1 else x,
        lambda x: x + 1 if x.shape[1] % 2 else x,
        lambda x: x + 1 if x.shape[0] * x.shape[1] > 400 else x,
        lambda x: x + 1 if int(x.shape[1]) < 5 else x,
        lambda x: x + 1 if int(x.shape[0]) == 1 else x,
    ],
)
def test_a_condition_that_matters_is_found(function, exporter, tmp_path):
    with pytest.warns(exportable.ExportWarning):
        findings = export(Apply(function), tmp_path, exporter)
    assert {finding.line for finding in findings} == {function.__code__.co_firstlineno}


def test_a_model_that_stores_nothing_runs_once_after_the_trace(tmp_path, monkeypatch):
    runs, relu = [], torch.relu
    monkeypatch.setattr(torch, "relu", lambda x: runs.append(torch.jit.is_tracing()) or relu(x))
    assert export(Apply(lambda x: torch.relu(x)), tmp_path) == []
    assert runs.count(False) == 1


HISTORY = []


class Remembers(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.step, self.calls, self.last, self.seen = forward, 0, torch.zeros(4), {}
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        return self.step(self, x)


def in_an_attribute(self, x):
    y, self.last = x + self.last, x.mean((0, 1))
    return y


def in_a_buffer(self, x):
    y = x + self.total
    self.total += 1
    return y


def in_a_count(self, x):
    self.calls += 1
    return x * self.calls


def in_a_dict(self, x):
    y, self.seen["x"] = x + self.seen.get("x", 0), x
    return y


def in_a_global(self, x):
    HISTORY.append(x)
    return x * len(HISTORY)


@pytest.mark.parametrize("step", [in_an_attribute, in_a_buffer, in_a_count, in_a_dict, in_a_global])
def test_a_model_that_stores_something_is_called_again(step, tmp_path):
    with pytest.warns(exportable.ExportWarning):
        findings = export(Remembers(step), tmp_path)
    assert "stateful" in {finding.code for finding in findings}
