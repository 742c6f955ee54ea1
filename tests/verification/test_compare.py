"""Telling faults from float noise, near-ties and chance. The graph is often another function's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import exportable
from exportable.verification import excuses, nudges
from exportable.verification.judge import Judge
from support import Apply


@pytest.fixture
def judged(stock):
    """The trial on the example, for the model `ours` and the graph of `theirs`."""

    def judge(ours, theirs, *args, **options):
        return next(Judge(Apply(ours), stock(Apply(theirs), args), args, **options).run_plan())

    return judge


def test_nested_outputs_are_named_in_a_mismatch(judged):
    def nested(k):
        return lambda x: {"a": x + 1, "deep": [{"b": x * k}, (x > 0, x.argmax(1))]}

    assert judged(nested(2), nested(2), torch.randn(3, 4)).status == "ok"
    trial = judged(nested(2), nested(3), torch.randn(3, 4))
    assert trial.status == "wrong"
    assert "in deep_b" in trial.detail and "float noise" in trial.detail


@pytest.mark.parametrize(
    ("theirs", "detail"),
    [
        (lambda x: x.abs().log(), "NaN or infinity on one side only"),
        (lambda x: x.log()[:2], "has shape (2,), and the model's has (4,)"),
        (lambda x: x.log()[:0], "is empty"),
        (lambda x: (x.log(), x + 1), "the graph has 2 outputs, and the model 1"),
    ],
)
def test_nan_shapes_and_counts(judged, theirs, detail):
    x = torch.tensor([-1.0, 0.0, 2.0, 3.0])
    assert judged(torch.log, torch.log, x).status == "ok"
    trial = judged(torch.log, theirs, x)
    assert trial.status == "wrong" and detail in trial.detail


def test_tolerance(judged):
    x = torch.randn(50)
    assert judged(lambda x: x + 0, lambda x: x * 1.0002, x).status == "ok"
    assert judged(lambda x: x + 0, lambda x: x * 1.0002, x, tolerance=1e-5).status == "wrong"


def test_large_values_do_not_hide_a_fault_in_small_ones(judged):
    def masked(k):
        return lambda x: (x * k).masked_fill(torch.arange(40) > 9, -1e9)

    def with_pixels(k):
        return lambda x: torch.cat([x[:4] * 300, x[4:].sigmoid() * k])

    assert judged(masked(1), masked(1.1), torch.randn(40)).status == "wrong"
    assert judged(with_pixels(1), with_pixels(1.1), torch.randn(40)).status == "wrong"


def test_float64_tells_the_models_own_noise_from_a_fault(judged):
    def noisy(x):
        return (x.float() + 1e5) - 1e5

    x = torch.randn(500) / 4
    trial = judged(noisy, lambda x: x + 0, x)
    assert trial.status == "ok" and "float noise 0.004" in trial.detail
    assert judged(noisy, lambda x: x + 0.1, x).status == "wrong"


def near_tied_costs():
    """Costs over 8 disparities, in which 5 pixels have two candidates a few last bits apart."""
    cost = torch.rand(1, 8, 32, 32) + 1
    rows = torch.arange(5) * 5 + 4
    cost[0, 2, rows, rows] = 0.5
    cost[0, 6, rows, rows] = 0.5 + 2e-7
    return cost


def rounded_otherwise(cost):
    return cost - 1e-7 * torch.arange(8.0).reshape(8, 1, 1)


DISPARITIES = {
    "index": lambda cost: cost.argmin(1),
    "float": lambda cost: cost.min(1).indices.float(),
    "smoothed": lambda cost: F.avg_pool2d(cost.argmin(1, keepdim=True).float(), 3, 1, 1),
    "topk": lambda cost: cost.topk(1, 1, largest=False)[1],
}


@pytest.mark.parametrize(
    ("kind", "count"), [("index", 5), ("float", 5), ("smoothed", 45), ("topk", 5)]
)
def test_flips_of_a_near_tied_argmin_are_counted_and_a_wrong_border_is_not_excused(
    judged, kind, count
):
    disparity = DISPARITIES[kind]
    trial = judged(disparity, lambda c: disparity(rounded_otherwise(c)), near_tied_costs())
    assert (trial.status, trial.flipped, trial.doubts) == ("ok", count, {})
    assert f"{count} of 1024 values flipped by near-ties" in trial.detail

    def with_border(cost):
        return disparity(rounded_otherwise(cost)) + (torch.arange(32) == 31)

    trial = judged(disparity, with_border, near_tied_costs())
    assert trial.status == "wrong"
    assert "of 1024 values in output[" in trial.detail and "31:32]" in trial.detail


@pytest.mark.parametrize("kind", DISPARITIES)
def test_a_slow_model_has_its_flips_found_without_float64(judged, kind, monkeypatch):
    monkeypatch.setattr(excuses, "_SLOW", -1)
    types, one = set(), (torch.arange(1024) == 77).reshape(32, 32)

    def disparity(cost):
        types.add(cost.dtype)
        return DISPARITIES[kind](cost)

    trial = judged(disparity, lambda c: disparity(rounded_otherwise(c)), near_tied_costs())
    assert (trial.status, types) == ("ok", {torch.float32}) and trial.flipped
    trial = judged(disparity, lambda c: disparity(rounded_otherwise(c)) + one, near_tied_costs())
    assert trial.status == "wrong"


@pytest.mark.parametrize("function", [torch.sigmoid, lambda x: x.round() / 3, lambda x: x * 1.1])
def test_a_long_tensor_is_nudged_in_parts_as_it_would_be_whole(function, monkeypatch):
    model, x = Apply(function), torch.randn(3, nudges._PART - 5)

    def nudged():
        mode = nudges.Nudged(30 * nudges.ROUNDING, seed=1)
        with mode:
            mode._reached[x] = False
            return model(x)

    in_parts = nudged()
    monkeypatch.setattr(nudges, "_PART", x.numel())
    assert torch.equal(in_parts, nudged()) and not torch.equal(in_parts, model(x))


def test_one_wrong_pixel_is_a_fault(judged):
    one = (torch.arange(1024) == 77).reshape(32, 32)
    trial = judged(DISPARITIES["index"], lambda c: c.argmin(1) + one, near_tied_costs())
    assert trial.status == "wrong"


def test_exact_ties_must_go_to_the_first_index(judged):
    def first(cost):
        return F.pad(cost, (1, 0)).argmin(1)

    def last(cost):
        return 7 - F.pad(cost, (1, 0)).flip(1).argmin(1)

    assert judged(first, last, torch.rand(1, 8, 16, 16)).status == "wrong"


def test_values_at_a_threshold_may_fall_either_way(judged):
    x = torch.cat([torch.rand(20), torch.tensor([0.5 + 1e-7])])
    for function in (lambda x: x > 0.5, lambda x: x[x > 0.5], lambda x: (x * 2).floor()):
        trial = judged(function, lambda x, f=function: f(x - 3e-7), x)
        assert (trial.status, trial.flipped) == ("ok", 1)
        assert judged(function, lambda x, f=function: f(x - 0.2), x).status == "wrong"
    assert judged(lambda x: x.relu() > 0, lambda x: x.relu() >= 0, x - 0.3).status == "wrong"


def test_random_outputs_are_flagged_and_the_others_still_compared(stock, codes):
    def sampler(k):
        return Apply(lambda x: (x + torch.randn_like(x), x * k))

    x = torch.randn(3, 4)
    report = exportable.verify(sampler(2), stock(sampler(2), (x,)), (x,))
    assert report.ok and codes(report) == {"random-operator"}
    assert not exportable.verify(sampler(2), stock(sampler(3), (x,)), (x,)).ok


def test_chance_on_one_side_only_is_a_fault(judged, stock):
    x, noise = torch.randn(4, 8), torch.randn(4, 8)
    trial = judged(lambda x: x + torch.randn_like(x), lambda x: x + noise, x)
    assert trial.detail == "output is random in the model, and fixed in the graph"

    model = nn.Dropout(0.5)
    path = stock(model, (x,), training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False)
    report = exportable.verify(model, path, (x,))
    assert not report.ok
    assert "the graph draws random numbers where the model in eval mode draws none" in str(report)


def test_outputs_that_are_empty_or_all_nan_prove_little(judged):
    x = torch.rand(5)
    assert set(judged(lambda x: x[x > 9], lambda x: x[x > 9], x).doubts) == {"empty-output"}
    assert set(judged(lambda x: (-x).log(), lambda x: (-x).log(), x).doubts) == {"not-finite"}


@pytest.mark.parametrize(
    ("place", "count", "error", "ok"),
    [
        (0, 1, 5, True),
        (0, 9, 5, False),
        (1500, 1, 5, False),
        (1500, 1, 0.0015, True),
        (1500, 1, 0.003, False),
        (1500, 9, 0.0015, False),
    ],
)
def test_a_flip_may_turn_a_few_more_where_the_model_moved(place, count, error, ok):
    from exportable.arguments.trees import Leaf
    from exportable.verification.compare import Comparison

    expected = np.ones(2000, np.float32)
    turned = expected + 0.1 * (np.arange(2000) < 1000).astype(np.float32)
    got = turned.copy()
    got[place : place + count] += error
    comparison = Comparison([Leaf((), expected)], [got], 1e-3)
    comparison.admit([Leaf((), turned)])
    assert (comparison.fault() is None) == ok


@pytest.mark.parametrize("listing", [lambda x: x[x > 0.5], lambda x: (x > 0.5).nonzero()])
def test_a_list_may_gain_and_lose_only_rows_at_the_threshold(judged, listing):
    x = torch.rand(400)
    x[10::20] = 0.5 + 1.2e-7 * torch.randn(20).sign()
    wobble = 3e-7 * torch.randn(400).sign()
    assert judged(listing, lambda x: listing(x + wobble), x).status == "ok"
    one_lost = wobble - (torch.arange(400) == x.argmax()).float()
    assert judged(listing, lambda x: listing(x + one_lost), x).status == "wrong"


def test_a_write_to_a_buffer_is_not_taken_for_float_noise(stock):
    class Doubles(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("gain", torch.rand(8) + 1)

        def forward(self, x):
            before = self.gain.clone()
            self.gain.mul_(2)
            y = x * self.gain
            self.gain.copy_(before)
            return y

    model, x = Doubles(), torch.randn(4, 8)
    assert not exportable.verify(model, stock(Apply(lambda x: x * model.gain), (x,)), x).ok
