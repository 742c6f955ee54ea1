"""Which inputs the judge tries."""

import random

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import exportable
from exportable.verification.judge import Judge
from support import BATCH, IMAGE, SEQUENCE, Apply


def accepted(trials, axis):
    return {trial.sizes[axis] for trial in trials if trial.status == "ok"}


def test_each_axis_is_tried_at_one_smaller_larger_and_odd_alone_and_together(stock):
    model, x = nn.Conv2d(2, 2, 3, padding=1), torch.randn(4, 2, 8, 12)
    judge = Judge(model, stock(model, (x,), IMAGE), (x,))
    trials = list(judge.run_plan())
    assert judge.axes == {"batch": 4, "height": 8, "width": 12}
    assert [t.label for t in trials[:2]] == ["the example", "new values"]
    assert not torch.allclose(trials[1].args[0], x, atol=0.1)
    assert {t.status for t in trials} == {"ok"}
    for axis, size in judge.axes.items():
        alone = {t.sizes[axis] for t in trials if t.label == f"{axis}={t.sizes[axis]}"}
        assert 1 in alone
        assert any(1 < n < size for n in alone)
        assert any(n > size for n in alone)
        assert any(n > 1 and n % 2 for n in alone)
    assert any(t.label.count("=") == 3 for t in trials)


def test_the_plan_is_lazy(stock):
    calls = []
    model, x = Apply(lambda x: calls.append(1) or x + 1), torch.randn(2, 3)
    judge = Judge(model, onnx.load(stock(model, (x,), BATCH)), (x,))
    calls.clear()
    next(judge.run_plan())
    assert len(calls) == 1


@pytest.mark.parametrize("multiple", [2, 14, 32])
def test_sizes_that_the_model_rejects_are_listed_and_replaced(stock, multiple):
    model = Apply(lambda x: x.reshape(x.shape[0], -1, multiple).sum(2))
    x = torch.randn(1, 4 * multiple)
    report = exportable.verify(model, stock(model, (x,), {1: "length"}), (x,))
    sizes = accepted(report.trials, "length")
    assert report.ok
    assert min(sizes) < 4 * multiple < max(sizes)
    assert "skipped, as the model rejects them: length=1" in str(report)


def test_axes_that_must_be_equal_move_together_whatever_their_names(stock):
    model, args = Apply(lambda a, b: torch.stack([a, b])), (torch.randn(2, 8), torch.randn(2, 8))
    path = stock(model, args, input_names=["a", "b"], dynamic_axes={"a": [1], "b": [1]})
    trials = list(Judge(model, path, args).run_plan())
    assert len(accepted(trials, "a.shape[1]")) >= 4
    assert accepted(trials, "a.shape[1]") == accepted(trials, "b.shape[1]")


def test_a_model_for_square_images_is_tried_at_other_squares(stock, codes):
    model, x = Apply(lambda x: torch.stack([x, x.transpose(2, 3)])), torch.randn(1, 1, 8, 8)
    report = exportable.verify(model, stock(model, (x,), IMAGE), (x,))
    assert report.ok and not codes(report)
    assert len(accepted(report.trials, "height")) > 2


def test_an_axis_that_cannot_vary_is_unverified(stock):
    model, x = nn.Linear(6, 2), torch.randn(2, 6)
    report = exportable.verify(model, stock(model, (x,), SEQUENCE), (x,))
    [finding] = [f for f in report.findings if f.code == "unverified-axis"]
    assert "axis length is unverified" in finding.message
    assert "verified, with warnings" in str(report)


def test_large_inputs_at_most_double(stock):
    model, x = nn.ReLU(), torch.randn(1, 1, 1024, 1024)
    trials = Judge(model, stock(model, (x,), IMAGE), (x,)).run_plan()
    assert max(trial.args[0].numel() for trial in trials) == 2 * x.numel()


def test_derived_and_generated_names_and_the_limits_of_a_dim(stock):
    class Model(nn.Module):
        def forward(self, x, y):
            return x.reshape(x.shape[0], -1, 4).sum(2) + y[1:]

    half = torch.export.Dim("quarter", min=2, max=6)
    shapes = ({0: torch.export.Dim.DYNAMIC, 1: 4 * half}, {0: half + 1})
    model, args = Model(), (torch.randn(3, 16), torch.randn(5))
    path = stock(model, args, dynamo=True, dynamic_shapes=shapes)
    report = exportable.verify(model, path, args, dynamic_shapes=shapes)
    assert report.ok
    assert {t.status for t in report.trials} == {"ok"}
    first, second = report.trials[0].sizes.items()
    assert first == ("x.shape[0]", 3) and second[1] == 4
    assert {4} < accepted(report.trials, second[0]) <= {2, 3, 4, 5, 6}


def test_a_dropped_input_is_told_from_its_twin_and_resized_with_it(stock, codes):
    def function(unused, x):
        assert unused.shape == x.shape
        return x * 2

    model, args = Apply(function), (torch.zeros(2, 3), torch.zeros(2, 3))
    report = exportable.verify(model, stock(model, args, BATCH, input_names=["p", "q"]), args)
    assert list(report.inputs) == ["q"]
    assert report.ok and not codes(report)


def test_keyword_integer_boolean_and_number_inputs(stock, exporter):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(11, 4)

        def forward(self, tokens, keep=None, shift=None, gain=2.0):
            return self.table(tokens) * keep[..., None] * gain + shift

    model, tokens = Model(), torch.randint(11, (2, 9))
    kwargs = {"shift": torch.randn(4), "keep": torch.ones(2, 9, dtype=torch.bool)}
    path = stock(model, (tokens,), kwargs=kwargs, dynamo=exporter == "dynamo")
    trials = list(Judge(model, path, (tokens,), kwargs).run_plan())
    assert {trial.status for trial in trials} == {"ok"}
    assert not trials[1].kwargs["keep"].all()
    assert not torch.equal(trials[1].args[0], tokens)


def test_indices_shrink_with_the_axis_that_they_index(stock):
    model, args = Apply(lambda x, i: x[i]), (torch.randn(10, 2), torch.tensor([9, 0, 8]))
    path = stock(model, args, input_names=["x", "i"], dynamic_axes={"x": {0: "rows"}})
    assert Judge(model, path, args).trial({"rows": 3}).status == "ok"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.max().item(),
        lambda x: x / 255 if x.max() > 1 else x * 2,
        lambda x: x + torch.from_numpy(x.numpy().copy()),
    ],
)
@pytest.mark.parametrize("make", [torch.rand, torch.ones])
def test_new_values_show_a_frozen_one(stock, function, make):
    model, x = Apply(function), make(4, 8)
    trials = list(Judge(model, stock(model, (x,)), (x,)).run_plan())
    assert trials[0].status == "ok"
    assert "wrong" in {trial.status for trial in trials}


def test_extra_shapes_reach_a_fault_that_the_plan_does_not(stock):
    model, x = (
        Apply(lambda x: x * (1 + (torch.arange(x.shape[0]) == 76))[:, None]),
        torch.randn(2, 3),
    )
    path = stock(Apply(lambda x: x * 1), (x,), BATCH)
    assert exportable.verify(model, path, (x,)).ok
    assert "wrong at batch=77" in str(exportable.verify(model, path, x, shapes=[{"batch": 77}]))
    with pytest.raises(ValueError, match="no dynamic axis 'rows'; it has: batch"):
        exportable.verify(model, path, (x,), shapes={"rows": 3})


def test_the_model_the_example_and_the_generators_are_left_alone(stock, monkeypatch):
    # Generators are put back only while other threads sleep, and earlier tests may have left some.
    monkeypatch.setattr("exportable.verification.chance._other_threads", list)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(3)
            self.last = None

        def forward(self, x):
            self.last = x.shape, torch.rand(1), random.random(), np.random.rand()
            return self.norm(x.mul_(2)) + 1 / int(x.shape[0])

    model, x = Model(), torch.randn(2, 3)
    path = stock(model, (x.clone(),), BATCH)
    model.train().last = None
    before = x.clone(), torch.get_rng_state(), random.getstate(), np.random.get_state()[2]
    assert {t.status for t in Judge(model, path, (x,)).run_plan()} == {"ok", "wrong"}
    assert torch.equal(x, before[0]) and torch.equal(torch.get_rng_state(), before[1])
    assert (random.getstate(), np.random.get_state()[2]) == before[2:]
    assert model.training and model.norm.training and model.last is None
    assert not model.norm.running_mean.any()
