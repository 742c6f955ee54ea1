"""Outputs that list what passed a test, as `x[x > t]` does, and gain or lose a row with a flip."""

import itertools

import numpy as np

from exportable.verification import numbers

#: After a difference, the lists are in step again where this many rows agree.
_IN_STEP = 3
#: How many rows to skip in each list, fewest first.
_SKIPS = sorted(itertools.product(range(9), repeat=2), key=sum)[1:]
_CHUNK = 1024


class Selection:
    """The rows along `axis` that the graph lacks or adds, and that no run of the model does yet."""

    def __init__(self, expected: np.ndarray, got: np.ndarray, axis: int, tolerance: float) -> None:
        self._shape, self._axis = expected.shape, axis
        self._rows = self._as_rows(expected)
        scale = numbers.scales(expected, tolerance)[0]
        # The largest limit in each column: a new row has no limit of its own.
        columns = self._as_rows(scale).max(0) if expected.size else numbers.scale(got)
        self._limit = numbers.tolerance_for(expected, tolerance) * columns
        self._open = self._edits(got)

    @property
    def unexplained(self) -> int:
        return len(self._rows) + 1 if self._open is None else len(self._open)

    def admit(self, other: np.ndarray) -> None:
        if self._open and (edits := self._edits(other)):
            self._open = [
                (place, row)
                for place, row in self._open
                if not any(self._same(row, theirs) for at, theirs in edits if at == place)
            ]

    def _same(self, row: np.ndarray | None, other: np.ndarray | None) -> bool:
        if row is None or other is None:
            return row is other
        return bool((numbers.distance(row, other) <= self._limit).all())

    def _as_rows(self, x: np.ndarray) -> np.ndarray:
        x = np.moveaxis(x, self._axis, 0)
        return x.reshape(len(x), np.prod(x.shape[1:], dtype=int))

    def _edits(self, other: np.ndarray) -> list[tuple[int, np.ndarray | None]] | None:
        """Each place at which `other` adds a row, or lacks one (None). None if it is unlike."""
        if axis_of_change(self._shape, other.shape) != self._axis and other.shape != self._shape:
            return None
        ours, theirs = self._rows, self._as_rows(other)

        def agreeing(i: int, j: int, most: int) -> int:
            count = min(len(ours) - i, len(theirs) - j, most)
            off = (numbers.distance(ours[i : i + count], theirs[j : j + count]) > self._limit).any(
                1
            )
            return int(off.argmax()) if off.any() else count

        def in_step(i: int, j: int) -> bool:
            left = len(ours) - i, len(theirs) - j
            needed = min(max(left), _IN_STEP)
            return min(left) >= needed and agreeing(i, j, needed) == needed

        edits: list[tuple[int, np.ndarray | None]] = []
        i = j = 0
        while i < len(ours) or j < len(theirs):
            if count := agreeing(i, j, _CHUNK):
                i, j = i + count, j + count
                continue
            skip = next(((p, q) for p, q in _SKIPS if in_step(i + p, j + q)), None)
            if skip is None or len(edits) > _CHUNK:
                return None
            edits += [(i + k, None) for k in range(skip[0])]
            edits += [(i, row) for row in theirs[j : j + skip[1]]]
            i, j = i + skip[0], j + skip[1]
        return edits


def axis_of_change(a: tuple[int, ...], b: tuple[int, ...]) -> int | None:
    """The axis along which two shapes differ, if there is just one."""
    axes = [axis for axis, (m, n) in enumerate(zip(a, b, strict=False)) if m != n]
    return axes[0] if len(axes) == 1 and len(a) == len(b) else None
