"""Detections may change order, and even come and go, only through near-ties."""

import numpy as np
import pytest
import torch
from torchvision.ops import nms

import exportable
from exportable.verification.detections import DRIFT, Detections, Rows
from exportable.verification.judge import Judge
from support import Apply

LAYOUTS = {
    "dicts": lambda images: [
        dict(zip(("boxes", "labels", "scores"), i, strict=True)) for i in images
    ],
    "flat": lambda images: tuple(part for image in images for part in image),
    "table": lambda images: [torch.cat([b, s[:, None], k[:, None]], 1) for b, k, s in images],
}
NUDGE = 3e-7 * torch.arange(8.0)


def candidates():
    """Eight boxes with their scores. Rows 1 and 2 are near-tied, and so are 5 and 6."""
    corner = torch.arange(8.0)[:, None].repeat(1, 2) * 30
    scores = torch.tensor([0.9, 0.7, 0.7 - 6e-8, 0.6, 0.5, 0.4, 0.4 - 3e-8, 0.1])
    return torch.cat([corner, corner + 20], 1), scores


def detector(layout="dicts", *, nudge=0.0, limit=8, threshold=0.0, spoil=lambda *row: row):
    def detect(boxes, scores):
        scores = scores + nudge
        keep = (scores > threshold).nonzero()[:, 0]
        keep = keep[nms(boxes[keep], scores[keep], 0.5)][:limit]
        first = boxes[keep], keep % 3, scores[keep]
        return LAYOUTS[layout]([first, spoil(first[0] + 1, *first[1:])])

    return Apply(detect)


@pytest.fixture
def judged(stock):
    def judge(ours, theirs, args=None):
        args = args or candidates()
        return next(Judge(ours, stock(theirs, args), args).run_plan())

    return judge


@pytest.mark.parametrize("layout", LAYOUTS)
def test_near_tied_scores_in_another_order_are_no_fault(judged, layout):
    trial = judged(detector(layout), detector(layout, nudge=NUDGE))
    assert (trial.status, trial.flipped, trial.doubts) == ("ok", 0, {})
    assert "16 detections, 8 near-tied ones in another order" in trial.detail


ROW = (torch.arange(8) == 1)[:, None]
FAULTS = {
    "missing": lambda *row: [part[:-1] for part in row],
    "missing near-tied": lambda *row: [torch.cat([part[:1], part[2:]]) for part in row],
    "twice": lambda *row: [torch.cat([part[:1], part]) for part in row],
    "moved": lambda boxes, labels, scores: (boxes + 2 * ROW, labels, scores),
    "relabelled": lambda boxes, labels, scores: (boxes, labels + ROW[:, 0], scores),
    "rescored": lambda boxes, labels, scores: (boxes, labels, scores * 0.99),
    "reversed": lambda *row: [part.flip(0) for part in row],
    "nothing": lambda *row: [part[:0] for part in row],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_missing_or_moved_box_is_a_fault(judged, layout, fault):
    trial = judged(detector(layout), detector(layout, nudge=NUDGE, spoil=FAULTS[fault]))
    assert trial.status == "wrong"


def test_a_fault_names_the_box(judged):
    trial = judged(detector(), detector(spoil=FAULTS["moved"]))
    assert trial.detail == (
        "1 of 8 detections are missing or moved, 1 are new "
        "(the first: box [31.0, 31.0, 51.0, 51.0], score 0.7)"
    )


@pytest.mark.parametrize("cut", [{"limit": 6}, {"threshold": 0.1 + 3e-7}])
def test_a_near_tie_at_the_limit_or_the_threshold_is_counted(judged, cut):
    trial = judged(detector(**cut), detector(nudge=NUDGE, **cut))
    assert (trial.status, trial.flipped) == ("ok", 2)


def test_either_of_two_near_tied_overlapping_boxes_may_survive(judged):
    boxes, scores = candidates()
    boxes[2] = boxes[1] + 2
    trial = judged(detector(), detector(nudge=NUDGE), (boxes, scores))
    assert (trial.status, trial.flipped) == ("ok", 2)


def test_masks_follow_their_boxes(judged):
    def with_masks(nudge, shuffled):
        def detect(boxes, scores):
            order = (scores + nudge).argsort(descending=True)
            masks = boxes[:, :1, None, None].expand(-1, 1, 4, 4)
            return boxes[order], scores[order], masks + 0 if shuffled else masks[order]

        return Apply(detect)

    assert judged(with_masks(0, False), with_masks(NUDGE, False)).status == "ok"
    assert judged(with_masks(0, False), with_masks(NUDGE, True)).status == "wrong"


def test_scores_that_all_tie_prove_little(judged):
    corner = torch.arange(40.0)[:, None].repeat(1, 2) * 30
    args = torch.cat([corner, corner + 20], 1), torch.full((40,), 0.5)
    trial = judged(detector(), detector(nudge=1e-7 * torch.arange(40.0)), args)
    assert trial.status == "ok" and "tied-scores" in trial.doubts


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_example_with_no_detections_proves_little(stock, codes, layout):
    model = detector(layout, threshold=50)
    report = exportable.verify(model, stock(model, candidates()), candidates())
    assert report.ok and codes(report) == {"no-detections"}
    assert "proves little: the model detects nothing" in str(report)


@pytest.mark.parametrize(("nudged", "is_excused"), [(0.3, True), (0.6, False), (0.4, False)])
def test_a_tied_neighbour_is_excused_if_a_nudged_model_picks_it_too(nudged, is_excused):
    """In a wide image one pixel high, neighbours differ by less than a nudged box may drift."""

    def found(top):
        return [np.array([[70, 0, 80, 0.3], [1, top, 12, top + 0.4]]), np.array([0.94, 0.91])]

    rows = Rows(Detections([0, 1], 0, 1), found(0.4), found(0.3), 1e-3, DRIFT)
    rows.admit(found(nudged))
    assert (rows.fault() is None) == is_excused
