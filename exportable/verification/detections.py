"""Outputs that are sets of detections: finding them, and pairing their rows."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from exportable.arguments.trees import Leaf
from exportable.verification.numbers import distance, is_real, scale

Arrays = Sequence[np.ndarray]
#: Detections in a nudged run are the model's own if they are within this many times the tolerance.
DRIFT = 10


class Detections(NamedTuple):
    """The positions among the outputs of one image's detections, which have one row each."""

    members: list[int]
    boxes: int
    scores: int

    def fits(self, outputs: Sequence[np.ndarray], like: Sequence[np.ndarray]) -> bool:
        """Whether `outputs` holds such detections too, in any number."""
        rows = {outputs[i].shape[:1] for i in self.members}
        tails = all(outputs[i].shape[1:] == like[i].shape[1:] for i in self.members)
        return tails and len(rows) == 1 and rows != {()}

    def boxes_in(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        boxes = outputs[self.boxes]
        return boxes[:, :4] if self.boxes == self.scores else boxes

    def scores_in(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        scores = outputs[self.scores]
        return scores if scores.ndim == 1 else scores[:, 4]

    def pair(
        self, ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray], tolerance: float
    ) -> np.ndarray:
        """For each of our rows, their row with the same box, score and label, or -1."""
        boxes, scores = self.boxes_in(ours), self.scores_in(ours)
        box_limit, score_limit = (tolerance * scale(x) + 1e-30 for x in (boxes, scores))
        their_scores = self.scores_in(theirs)
        labels = [i for i in self.members if ours[i].ndim == 1 and not is_real(ours[i])]
        partners = np.full(len(boxes), -1)
        free = np.ones(len(their_scores), bool)
        for row in range(len(boxes) if free.size else 0):
            cost = np.maximum(
                distance(boxes[row], self.boxes_in(theirs)).max(1) / np.float64(box_limit),
                distance(scores[row], their_scores) / np.float64(score_limit),
            )
            for i in labels:
                cost[theirs[i] != ours[i][row]] = np.inf
            cost[~free] = np.inf
            if cost.min() <= 1:
                partners[row] = cost.argmin()
                free[partners[row]] = False
        return partners


class Rows:
    """One image's detections, and which of them the graph lacks or adds."""

    def __init__(
        self, group: Detections, expected: Arrays, got: Arrays, tolerance: float, drift: float
    ) -> None:
        self._drift = drift
        self.group, self.expected, self.got, self.tolerance = group, expected, got, tolerance
        self.scores, self.got_scores = group.scores_in(expected), group.scores_in(got)
        self.tie = tolerance * scale(self.scores)
        partners = group.pair(expected, got, tolerance)
        self.missing = partners < 0
        self.extra = ~np.isin(np.arange(len(self.got_scores)), partners)
        # Rows may change places only with rows of nearly the same score.
        kept = self.scores[~self.missing]
        order = np.argsort(partners[~self.missing])
        self.reordered = int((order != np.arange(len(order))).sum())
        self.misordered = bool((distance(kept, kept[order]) > 2 * self.tie).any())
        #: Rows of the model, and rows of the graph, that come or go with a near-tie.
        self.unstable = np.zeros_like(self.missing)
        self.possible = np.zeros_like(self.extra)
        self._most_changed = 0

    def admit(self, other: Arrays) -> None:
        kept = self.group.pair(self.expected, other, self._drift * self.tolerance)
        found = self.group.pair(self.got, other, self._drift * self.tolerance)
        # A row that is one of the graph's own has not merely drifted from one of the model's.
        theirs = self.group.pair(self.got, other, self.tolerance)[self.extra]
        ours = self.group.pair(self.expected, other, self.tolerance)
        kept[np.isin(kept, theirs) & ~np.isin(kept, ours)] = -1
        self.unstable |= kept < 0
        rows = max(len(kept), len(self.group.scores_in(other)))
        self._most_changed = max(self._most_changed, rows - int((kept >= 0).sum()))
        self.possible |= (found >= 0) & ~np.isin(found, kept)

    @property
    def arbitrary(self) -> bool:
        """Whether the model's own choice of most detections hangs on ties."""
        return self.unstable.size > 4 and self.unstable.mean() > 0.5 and self.got_scores.size > 0

    def fault(self, is_coarse: bool = False) -> str | None:
        """With `is_coarse`, as many other rows may come and go as did in the model's own runs."""
        if self.misordered:
            return "the detections are in another order, and their scores are not tied"
        lost, extra = self.missing & ~self.unstable, self.extra & ~self.possible
        for score in self.scores[self.missing & self.unstable]:  # each makes room for a tied one
            tied = np.flatnonzero(extra & (distance(score, self.got_scores) <= self.tie))
            extra[tied[:1]] = False
        spare = self._most_changed if is_coarse else 0
        if self.arbitrary or max(lost.sum(), extra.sum()) <= spare:
            return None
        text = f"{lost.sum()} of {lost.size} detections are missing or moved, {extra.sum()} are new"
        outputs, row = (self.expected, lost.argmax()) if lost.any() else (self.got, extra.argmax())
        box = ", ".join(f"{v:.1f}" for v in self.group.boxes_in(outputs)[row])
        return f"{text} (the first: box [{box}], score {self.group.scores_in(outputs)[row]:.3g})"


def find_detections(outputs: Sequence[Leaf]) -> list[Detections]:
    """Each group of sibling outputs with boxes, `(N, 4)` or in 3-D `(N, 6)`, and `(N,)` scores.

    Scores are known by their key, or by falling order. One `(N, 5)` or `(N, 6)` tensor of box,
    score and label counts too.
    """
    found = []
    for _, group in itertools.groupby(
        range(len(outputs)), lambda i: (outputs[i].path[:-1], outputs[i].value.shape[:1])
    ):
        siblings = list(group)
        images = sum(_is_boxes(outputs[i].value) for i in siblings)
        width = len(siblings) // images if images and len(siblings) % images == 0 else len(siblings)
        for start in range(0, len(siblings), width):  # a flat tuple may hold several images
            members = siblings[start : start + width]
            boxes = [i for i in members if _is_boxes(outputs[i].value)]
            scores = [i for i in members if _is_scores(outputs[i])]
            if boxes and scores:
                found.append(Detections(members, boxes[0], scores[0]))
            else:
                found += [Detections([i], i, i) for i in members if _is_table(outputs[i].value)]
    return found


def _is_boxes(x: np.ndarray) -> bool:
    if not is_real(x) or x.ndim != 2:
        return False
    return x.shape[1] == 4 or (x.shape[1] == 6 and bool((x[:, 3:] >= x[:, :3]).all()))


def _is_scores(leaf: Leaf) -> bool:
    x = leaf.value
    named = "score" in str(leaf.path[-1:])
    return is_real(x) and x.ndim == 1 and (named or bool((x[1:] <= x[:-1]).all()))


def _is_table(x: np.ndarray) -> bool:
    if not is_real(x) or x.ndim != 2 or x.shape[1] not in (5, 6) or 0 < len(x) < 3:
        return False
    corners, scores = x[:, 2:4] >= x[:, :2], x[:, 4]
    return bool(corners.all() and (scores[1:] <= scores[:-1]).all() and (scores >= 0).all())
