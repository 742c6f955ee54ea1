"""Account for what a trace assumed about sizes.

Each assumption is evaluated on a grid of the sizes that the graph claims. If it holds on all of
it, that is the end of it. If not, a trial is run on its other side, or the user is told that none
could be.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np

from exportable.arguments.labels import Range
from exportable.arguments.space import Sizes
from exportable.diagnosis import terms
from exportable.diagnosis.suspects import Suspect, one_a_line
from exportable.diagnosis.terms import Input, Reading, Term
from exportable.diagnosis.watch import Watch
from exportable.findings import Finding
from exportable.verification.audit import Audit
from exportable.verification.report import Trial

#: Traces the model again on other values.
Retrace = Callable[[Sequence[Any]], Watch]
Grid = dict[str, np.ndarray]

_MOST_TRIALS = 24
#: How many times the model is traced on another side, to see the conditions that lie behind it.
_MOST_PATHS = 4
#: A line of the grid has every size up to this many steps, and beyond it sizes 5 % apart.
_DENSE, _PLANE = 4096, 160
#: No input has this many elements.
_NEVER = 2**31


@dataclasses.dataclass
class _Path:
    """A trace at the sizes `base`."""

    base: Sizes
    watch: Watch
    #: For each reading and each name, by what share the reading grows when that size grows by 1.
    slopes: dict[Reading, dict[str, float]] | None = None


class Assumptions:
    """Those that `watch` saw at the example. What `trials` can't settle is `untried`."""

    def __init__(self, audit: Audit, watch: Watch, retrace: Retrace) -> None:
        self._audit, self._retrace = audit, retrace
        self._binding, self._space = audit.judge.binding, audit.judge.binding.space
        self._paths = [_Path(dict(self._space.sizes), watch)]
        self._known: set[Term] = set()
        self._untried: list[Suspect] = []
        self._left = _MOST_TRIALS

    def may_break(self) -> bool:
        """Whether some assumption is not known to hold at every size. This runs nothing."""
        path = self._paths[0]
        return any(
            s.term is None or not _is_exact(s.term) or self._other_sides(path, s.term, s, 1)
            for s in path.watch.suspects
            if self._space.sizes
        )

    def trials(self) -> Iterator[Trial]:
        """The caller records each trial in the audit before it asks for the next."""
        for path in self._paths if self._space.sizes else ():  # which grows meanwhile
            suspects = sorted(path.watch.suspects, key=lambda suspect: suspect.kind == "operator")
            pairs = [(s.term, s) for s in suspects if s.source == "size" and s.term is not None]
            self._untried += [
                s for s in suspects if (s.source, s.kind, s.term) == ("size", "branch", None)
            ]
            for term, suspect in (*pairs, *((term, None) for term in path.watch.followed)):
                if term not in self._known:
                    self._known.add(term)
                    yield from self._settle(path, term, suspect)

    def untried(self) -> list[Finding]:
        consequence = "that changes at sizes which were too large, or too many, to try here"
        return [suspect.finding(consequence) for suspect in one_a_line(self._untried)]

    def _settle(self, path: _Path, term: Term, suspect: Suspect | None) -> Iterator[Trial]:
        """`suspect` is None for a condition that the graph follows, whose sides are tried too."""
        names = self._names(path, term)
        is_pythons = suspect is not None and suspect.kind != "operator"
        tried = [t.sizes for t in self._audit.report.trials if t.status == "ok"]
        beyond = [sizes for sizes in tried if names and self._differs(path, term, sizes)]
        # `h * w == n` may hide an `and h == w`, so the sizes move together as well as alone.
        for together in (False, True) if is_pythons and len(names) > 1 else (False,):
            moved = (all(sizes[n] != path.base[n] for n in names) for sizes in beyond)
            if names and not (any(moved) if together else beyond):
                beyond += yield from self._cross(path, term, suspect, together)
        if beyond and is_pythons and suspect and suspect.kind == "branch":
            self._look_behind(beyond[-1])

    def _cross(
        self, path: _Path, term: Term, suspect: Suspect | None, together: bool
    ) -> Generator[Trial, None, list[Sizes]]:
        """Trials on the other side of `term`, until the model takes one. Returns its sizes."""
        seen = [math.gcd(*self._audit.accepted(name) - {1}) for name in self._names(path, term)]
        for step in dict.fromkeys((1, math.lcm(*seen) or 1, 32)):
            choices = self._other_sides(path, term, suspect, step)[together : together + 1]
            for sizes in itertools.filterfalse(self._audit.has_tried, choices):
                if not self._left or not self._audit.cost.allows(sizes):
                    if suspect is not None and suspect.kind != "operator" and not together:
                        self._untried.append(suspect)
                    return []
                self._left -= 1
                yield (trial := self._audit.judge.trial(sizes))
                if trial.status != "rejected":
                    return [trial.sizes]
        return []

    def _look_behind(self, sizes: Sizes) -> None:
        """The other side of a branch may assume things of its own."""
        if len(self._paths) <= _MOST_PATHS and all(path.base != sizes for path in self._paths):
            self._paths.append(_Path(sizes, self._trace(sizes)))

    def _trace(self, sizes: Sizes) -> Watch:
        shapes = self._binding.shapes(sizes, follow=True)
        return self._retrace(self._binding.example.resized(shapes))

    def _other_sides(
        self, path: _Path, term: Term, suspect: Suspect | None, step: int
    ) -> list[Sizes]:
        """The nearest sizes at which `term` changes, and the nearest such that are all equal."""
        names = self._names(path, term)
        is_operator = suspect is not None and suspect.kind == "operator"
        if not names or (is_operator and term[0] == "unequality"):
            return []  # operators ask whether a size is 1 only to choose strides
        numbers = [abs(n) for n in terms.atoms(term) if isinstance(n, (int, float))]
        lines = {}
        for name in names:
            allowed = self._space.ranges[name] & Range(multiple=step)
            if is_operator:  # which rejects what is too small for it
                allowed &= Range(least=path.base[name])
            lines[name] = _line(allowed, numbers)
        common = functools.reduce(np.intersect1d, lines.values())
        grids = [dict.fromkeys(names, common), *({name: line} for name, line in lines.items())]
        for pair in itertools.combinations(names[:4], 2):
            planes = np.meshgrid(*(lines[name][:_PLANE] for name in pair))
            grids.append({name: plane.ravel() for name, plane in zip(pair, planes, strict=True)})
        found = [self._nearest(path, term, grid) for grid in grids]
        nearest = min(filter(None, found), default=None, key=lambda pair: pair[0])
        return [pair[1] for pair in (nearest, found[0]) if pair]

    def _nearest(self, path: _Path, term: Term, grid: Grid) -> tuple[float, Sizes] | None:
        """The point of `grid` nearest to the path's at which `term` changes, and how far it is."""
        steps = {name: np.log(line / max(path.base[name], 1)) for name, line in grid.items()}
        distance: Any = sum(step**2 for step in steps.values())
        shapes = self._space.shapes(path.base | grid).values()
        possible = sum(math.prod(shape) for shape in shapes) < _NEVER
        changed = self._differs(path, term, grid) & possible & (distance > 0)
        if not _is_exact(term):  # a reading is only estimated, so keep clear of the edge
            nearer = {
                n: path.base[n] * np.exp(step - np.sign(step) / 8) for n, step in steps.items()
            }
            clear = changed & self._differs(path, term, nearer)
            changed = clear if clear.any() else changed
        if not changed.any():
            return None
        best = np.where(changed, distance, np.inf).argmin()
        return distance[best], path.base | {name: int(line[best]) for name, line in grid.items()}

    def _differs(self, path: _Path, term: Term, sizes: Any) -> Any:
        there, here = self._value(path, term, sizes), self._value(path, term, {})
        return np.isfinite(there) & (there != here)

    def _value(self, path: _Path, term: Term, sizes: Any) -> np.ndarray:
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

    def _names(self, path: _Path, term: Term) -> list[str]:
        """The named sizes that `term` depends on."""
        found: set[str] = set()
        for atom in terms.atoms(term):
            if isinstance(atom, Reading):
                found.update(self._slopes(path).get(atom, ()))
            elif isinstance(atom, Input):
                place = self._binding.example.tensors[atom.index], atom.dim
                found.update(getattr(self._space.formulas.get(place), "names", ()))
        return [name for name in self._space.sizes if name in found]

    def _slopes(self, path: _Path) -> dict[Reading, dict[str, float]]:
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

    def _readings_along(self, path: _Path, name: str) -> tuple[int, dict[Reading, float]]:
        """Another value of one size, far off if that is cheap, and the readings there."""
        size, is_batch = path.base[name], self._space.places(name)[0][1] == 0
        is_small = self._space.elements(path.base) <= 2**15 and not is_batch
        others = sorted(self._audit.accepted(name) - {size}, reverse=True)
        best: tuple[int, dict[Reading, float]] = (size, {})
        for other in [*[8 * size] * is_small, 2 * size, *others[:1]]:
            if self._audit.cost.allows(path.base | {name: other}):
                watch = self._trace(path.base | {name: other})
                best = max(best, (other, watch.readings), key=lambda pair: len(pair[1]))
                if watch.finished:
                    return other, watch.readings
        return best


def _is_exact(term: Term) -> bool:
    return not any(isinstance(atom, Reading) for atom in terms.atoms(term))


def _line(allowed: Range, numbers: Sequence[float]) -> np.ndarray:
    """Sizes in `allowed`: all the small ones, a sample of the rest, and those next to `numbers`."""
    first, step = allowed.first // allowed.multiple, allowed.multiple
    near = [n // step + offset for n in numbers if n < _NEVER for offset in (-1, 0, 1)]
    counts = np.concatenate([first + np.arange(_DENSE), np.geomspace(1, _NEVER, 440), near])
    last = _NEVER if allowed.last is None else allowed.last
    sizes = np.unique(np.append(np.round(counts) * step, last))
    return sizes[(sizes >= allowed.first) & (sizes <= last)]
