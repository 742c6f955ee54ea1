"""What a lower precision costs, in the measures that people quote."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from exportable.verification import numbers
from exportable.verification.compare import Comparison
from exportable.verification.precision.allowance import relative_error
from exportable.verification.report import OutputCost


class _Loss(NamedTuple):
    relative_error: float
    cosine: float
    #: In how many rows the largest value has the same place, and how many rows there are.
    agreed: int
    rows: int


class Losses:
    """The losses of each output in each trial. A trial that is run again replaces its own."""

    def __init__(self) -> None:
        self._trials: dict[str, dict[str, _Loss]] = {}

    def note(self, label: str, comparison: Comparison) -> None:
        self._trials[label] = dict(_losses(comparison))

    def summary(self) -> dict[str, OutputCost]:
        """For each output: the worst error and cosine of any trial, and top-1 over all of them."""
        summary = {}
        for name in dict.fromkeys(name for trial in self._trials.values() for name in trial):
            losses = (trial[name] for trial in self._trials.values() if name in trial)
            errors, cosines, agreed, rows = zip(*losses, strict=True)
            top1 = sum(agreed) / sum(rows) if sum(rows) else None
            summary[name] = OutputCost(max(errors), min(cosines), top1)
        return summary


def _losses(comparison: Comparison) -> Iterator[tuple[str, _Loss]]:
    """Of detections, those that both sides have. Values that are not finite are left out."""
    detected = {i: ~rows.missing for rows in comparison.rows for i in rows.group.members}
    for i, got in enumerate(comparison.aligned(comparison.got) if comparison.errors else ()):
        expected = comparison.expected[i]
        if i not in comparison.errors or i in comparison.random:
            continue
        if i in detected:
            expected, got = expected[detected[i]], got[detected[i]]
        finite = np.isfinite(expected) & np.isfinite(got)
        # A fill value such as -1e9 would dwarf the rest.
        usable = finite & (numbers.magnitudes(expected) <= numbers.scale(expected))
        a, b = (np.asarray(x[usable], np.float64) for x in (expected, got))
        if not (size := np.linalg.norm(a)):
            continue
        cosine = float(np.clip(a @ b / (size * np.linalg.norm(b) or 1), -1, 1))
        same = np.zeros(0, bool) if i in detected else _agreement(expected, got)
        error = relative_error(expected, numbers.distance(expected, got))
        yield comparison.names[i], _Loss(error, cosine, int(same.sum()), same.size)


def _agreement(expected: np.ndarray, got: np.ndarray) -> np.ndarray:
    """Classes are taken to be on axis 1 of a map, and on the last axis of anything else."""
    if not numbers.is_real(expected):
        return np.asarray(expected == got)
    axis = 1 if expected.ndim > 3 else -1
    if not expected.ndim or expected.shape[axis] < 2:
        return np.zeros(0, bool)
    return np.asarray(expected.argmax(axis) == got.argmax(axis))
