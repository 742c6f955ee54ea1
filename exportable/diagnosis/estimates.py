"""What a term from a trace comes to at other sizes.

That is exact for the inputs' own sizes. A reading, such as a feature map's height, is taken to grow
in proportion to each input size, at a rate that one more trace for that size shows.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from exportable.arguments.space import Sizes
from exportable.diagnosis import terms
from exportable.diagnosis.terms import Input, Reading, Term
from exportable.diagnosis.watch import Watch
from exportable.verification.audit import Audit

#: Traces the model again on other values.
Retrace = Callable[[Sequence[Any]], Watch]
#: Inputs of up to this many elements are traced at 8 times a size, to see past a large stride.
_FEW_ELEMENTS = 2**15


@dataclasses.dataclass
class Path:
    """A trace at the sizes `base`."""

    base: Sizes
    watch: Watch
    #: For each reading and each name, by what share the reading grows when that size grows by 1.
    slopes: dict[Reading, dict[str, float]] | None = None


def readings_in(term: Term) -> Iterator[Reading]:
    return (atom for atom in terms.atoms(term) if isinstance(atom, Reading))


def is_exact(term: Term) -> bool:
    return next(readings_in(term), None) is None


class Estimates:
    """`sizes` are those that differ from the path's own: numbers, or arrays of one length."""

    def __init__(self, audit: Audit, retrace: Retrace) -> None:
        self._audit, self._retrace = audit, retrace
        self._binding, self._space = audit.judge.binding, audit.judge.binding.space

    def trace(self, sizes: Sizes) -> Watch:
        shapes = self._binding.shapes(sizes, follow=True)
        return self._retrace(self._binding.example.resized(shapes))

    def differs(self, path: Path, term: Term, sizes: Any) -> Any:
        there, here = self.value(path, term, sizes), self.value(path, term, {})
        return np.isfinite(there) & (there != here)

    def value(self, path: Path, term: Term, sizes: Any) -> np.ndarray:
        sizes = path.base | sizes
        shapes, leaves = self._space.shapes(sizes), self._binding.example.tensors

        def value_of(atom: Input | Reading) -> Any:
            if isinstance(atom, Input):
                return shapes[leaves[atom.index]][atom.dim]
            slopes = self._slopes(path).get(atom, {}).items()
            seen = path.watch.readings[atom]
            growth = math.prod(1 + s * (sizes[name] - path.base[name]) for name, s in slopes)
            value = (seen or 1) * growth - (not seen)
            return np.round(value) if isinstance(seen, int) else value

        return terms.evaluate(term, value_of)

    def names(self, path: Path, term: Term) -> list[str]:
        """The named sizes that `term` depends on."""
        found: set[str] = set()
        for atom in terms.atoms(term):
            if isinstance(atom, Reading):
                found.update(self._slopes(path).get(atom, ()))
            elif isinstance(atom, Input):
                place = self._binding.example.tensors[atom.index], atom.dim
                found.update(getattr(self._space.formulas.get(place), "names", ()))
        return [name for name in self._space.sizes if name in found]

    def _slopes(self, path: Path) -> dict[Reading, dict[str, float]]:
        """Learn how readings grow, from one more trace for each size. Most, as channels, don't."""
        if path.slopes is None:
            path.slopes = {}
            for name, size in path.base.items():
                other, readings = self._readings_along(path, name)
                for reading, seen in path.watch.readings.items():
                    if (change := readings.get(reading, seen) - seen) and math.isfinite(change):
                        slope = change / (seen or 1) / (other - size)
                        path.slopes.setdefault(reading, {})[name] = slope
        return path.slopes

    def _readings_along(self, path: Path, name: str) -> tuple[int, dict[Reading, float]]:
        """Another value of one size, far off if that is cheap, and the readings there."""
        size, (leaf, dim) = path.base[name], self._space.places(name)[0]
        tensor = self._binding.example.values[leaf]
        may_stride = dim > 0 and (tensor.is_floating_point() or tensor.ndim > 2)  # unlike tokens
        is_small = self._space.elements(path.base) <= _FEW_ELEMENTS and may_stride
        others = sorted(self._audit.accepted(name) - {size}, reverse=True)
        best: tuple[int, dict[Reading, float]] = (size, {})
        for other in [*[8 * size] * is_small, 2 * size, *others[:1]]:
            if self._audit.cost.allows(path.base | {name: other}):
                watch = self.trace(path.base | {name: other})
                best = max(best, (other, watch.readings), key=lambda pair: len(pair[1]))
                if watch.finished:
                    return other, watch.readings
        return best
