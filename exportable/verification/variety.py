"""Outputs that were the same in every trial, which a graph could match with a constant."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from exportable.verification import numbers
from exportable.verification.compare import Comparison
from exportable.verification.nudges import Nudged
from exportable.verification.reference import Reference

#: Nudges that are large enough to carry a value past any threshold.
_SHAKES = (1.5, -1.5, 1e3, -1e3)


class Variety:
    """Which outputs have changed with the inputs' values in the trials that matched."""

    def __init__(self) -> None:
        #: The outputs that have not, beyond the tolerance, by position and with their names.
        self.constant: dict[int, str] = {}
        #: Those that have changed by less, in the model and in the graph alike.
        self.faint: set[int] = set()
        self._seen: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._started = False

    def note(self, comparison: Comparison) -> None:
        """Take in a trial at the example's shape."""
        if not self._started:
            # That nothing was detected, and that outputs are empty, are doubts of their own.
            rows = {i for rows in comparison.rows for i in rows.group.members}
            self.constant = {
                i: name
                for i, name in enumerate(comparison.names)
                if i not in rows | comparison.random | comparison.drowned
                and comparison.expected[i].size
            }
            self._started = True
        for i in [i for i in self.constant if i < len(comparison.expected)]:
            now = comparison.expected[i], comparison.got[i]
            first = self._seen.setdefault(i, now)
            if not numbers.close(first[0], now[0], comparison.tolerance):
                del self.constant[i], self._seen[i]
            elif not any(numbers.close(a, b, 0) for a, b in zip(first, now, strict=True)):
                self.faint.add(i)

    def could_vary(
        self, reference: Reference, inputs: Sequence[Any], comparison: Comparison
    ) -> list[int]:
        """The constant outputs that change when the values inside the model are shaken.

        The others, such as zeros or a softmax over one class, are constant whatever the input.
        """
        varied: set[int] = set()
        for size in _SHAKES:
            if self.constant.keys() <= varied:
                break
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                varied |= comparison.changed_to_numbers(Nudged(size, 0).run(reference, inputs))
        return [i for i in self.constant if i in varied]
