"""What the trials' inputs hold: what real inputs have and noise lacks."""

import pytest
import torch
from torch import nn

from exportable.verification.judge import Judge
from support import BATCH, SEQUENCE, Apply

PADDED = torch.arange(6) < torch.tensor([[6], [4]])
FULL = torch.ones(2, 6, dtype=torch.bool)
#: An example, and the value in it that is not padding.
MASKS = {
    "integer": (PADDED.long(), 1),
    "integer, left": (PADDED.flip(1).int(), 1),
    "integer, full": (FULL.long(), 1),
    "boolean, full": (FULL, True),
    "true is padding": (~PADDED, False),
    "true is padding, none": (~FULL, False),
    "float, full": (FULL.float(), 1),
    "additive": (torch.where(PADDED, 0, -torch.inf), 0),
    "additive, none": (torch.zeros(2, 6), 0),
}


class Masked(nn.Module):
    def forward(self, x, attention_mask):
        return x + attention_mask.float().clamp(min=-1)


@pytest.mark.parametrize("name", MASKS)
def test_masks_are_padded_at_either_end_and_never_throughout(stock, name):
    mask, valid = MASKS[name]
    args = torch.randn(2, 6), mask
    trials = list(Judge(Masked(), stock(Masked(), args, SEQUENCE), args).run_plan())
    assert {trial.status for trial in trials} == {"ok"}
    assert len(torch.cat([trial.args[1].flatten() for trial in trials]).unique()) == 2
    rows = [row == valid for trial in trials for row in trial.args[1]]
    assert all(row.any() for row in rows) and any(len(row) == 1 for row in rows)
    ordered = [row for row in rows if (row[1:] != row[:-1]).sum() == 1]
    assert {bool(row[0]) for row in ordered} == {True, False}


@pytest.mark.parametrize("x", [torch.rand(1, 3, 16, 16), torch.randint(256, (1, 3, 16, 16)).byte()])
def test_images_are_tried_black_smooth_and_with_items_that_differ(stock, x):
    model = Apply(lambda x: x.float() + 1)
    judge = Judge(model, stock(model, (x,), BATCH), (x,))
    given = {trial.label: trial.args[0].float() for trial in judge.at_example()}
    assert not given["zeros"].any()
    assert 0.2 < (given["small values among zeros"] == 0).float().mean() < 0.8
    assert given["smooth values"].diff().abs().mean() < x.float().diff().abs().mean() / 3
    contrasts = judge.trial({"batch": 4}).args[0].float().flatten(1).std(1)
    assert contrasts.max() > 1.2 * contrasts.min()


def test_boundaries_stay_in_order(stock):
    model, args = Apply(lambda x, edges: x[:, None] > edges), (torch.randn(9), torch.arange(5.0))
    for trial in Judge(model, stock(model, args), args).run_plan():
        assert (trial.args[1].diff() >= 0).all()


def test_a_model_that_never_ends_on_zeros_is_given_up(stock):
    def grow(x):
        while not torch.jit.is_tracing() and x.abs().max() < 1e-9:
            x = x * 2
        return x + 1

    x = torch.randn(4)
    *_, trial = Judge(Apply(grow), stock(Apply(grow), (x,)), (x,)).run_plan()
    assert (trial.label, trial.status) == ("zeros", "rejected") and "Runaway" in trial.detail
