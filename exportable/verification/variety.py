"""Outputs that were the same in every trial, which a graph could match with a constant."""

import contextlib
import zlib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from exportable.verification.compare import Comparison
from exportable.verification.nudges import Nudged
from exportable.verification.reference import Reference

#: Nudges that are large enough to carry a value past any threshold.
_SHAKES = (1.5, -1.5, 1e3, -1e3)


class Variety:
    """Which outputs have changed with the inputs' values in the trials that matched."""

    def __init__(self) -> None:
        #: The outputs that have not, by position, with their names.
        self.constant: dict[int, str] = {}
        self._seen: dict[tuple[Hashable, int], Hashable] = {}
        self._started = False

    def note(self, sizes: Hashable, comparison: Comparison) -> None:
        if not self._started:
            # That nothing was detected, and that outputs are empty, are doubts of their own.
            rows = {i for rows in comparison.rows for i in rows.group.members}
            self.constant = {
                i: name
                for i, name in enumerate(comparison.names)
                if i not in rows | comparison.random and comparison.expected[i].size
            }
            self._started = True
        for i in [i for i in self.constant if i < len(comparison.expected)]:
            x = comparison.expected[i]
            digest = x.shape, zlib.crc32((x + x.dtype.type(0)).tobytes())  # -0.0 is 0.0
            if self._seen.setdefault((sizes, i), digest) != digest:
                del self.constant[i]

    def could_vary(
        self, reference: Reference, inputs: Sequence[Any], comparison: Comparison
    ) -> list[str]:
        """The constant outputs that change when the values inside the model are shaken.

        The others, such as zeros or a softmax over one class, are constant whatever the input.
        """
        varied: set[int] = set()
        for size in _SHAKES:
            if self.constant.keys() <= varied:
                break
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                varied |= comparison.changed_to_numbers(Nudged(size, 0).run(reference, inputs))
        return [name for i, name in self.constant.items() if i in varied]
