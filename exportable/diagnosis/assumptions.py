"""Account for what a trace assumed about sizes.

Each assumption is evaluated on a grid of the sizes that the graph claims. If it holds on all of
it, that is the end of it. If not, a trial is run on its other side, or the user is told that none
could be.
"""

import functools
import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np

from exportable.arguments.labels import Range
from exportable.arguments.space import Sizes
from exportable.capture.sites import Site
from exportable.diagnosis import terms
from exportable.diagnosis.estimates import Estimates, Path, Retrace, is_exact, readings_in
from exportable.diagnosis.suspects import Suspect, one_a_line
from exportable.diagnosis.terms import Term
from exportable.diagnosis.watch import Watch
from exportable.findings import Finding
from exportable.verification.audit import Audit
from exportable.verification.report import Trial

Grid = dict[str, np.ndarray]

_MOST_TRIALS = 24
_MOST_GUESSES = 5
_LARGEST_STEP = 64
#: How many times the model is traced on another side, to see the conditions that lie behind it.
_MOST_PATHS = 4
#: A line of the grid has every size up to this many steps, and beyond it sizes 5 % apart.
_DENSE, _PLANE = 4096, 160
#: No input has this many elements.
_NEVER = 2**31


class Assumptions:
    """Those that `watch` saw at the example. What `trials` can't settle is in `doubts`."""

    def __init__(self, audit: Audit, watch: Watch, retrace: Retrace) -> None:
        self._audit, self._space = audit, audit.judge.binding.space
        self._estimates = Estimates(audit, retrace)
        self._paths = [Path(dict(self._space.sizes), watch)]
        self._known: set[Term] = set()
        self._untried: list[Suspect] = []
        self._doubts: dict[Site, Finding] = {}
        self._left = _MOST_TRIALS

    def breakable(self) -> list[Suspect]:
        """The assumptions that are not known to hold at every size. This runs nothing."""
        path = self._paths[0]
        distinct = {(s.kind, s.term): s for s in path.watch.suspects if self._space.sizes}
        return [
            s
            for s in distinct.values()
            if s.term is None or not is_exact(s.term) or self._other_side(path, s.term, s, 1, False)
        ]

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

    def doubts(self) -> list[Finding]:
        """One for each line whose assumption is still open."""
        consequence = "that changes at sizes which were too large, or too many, to try here"
        untried = {s.site: s.finding(consequence) for s in one_a_line(self._untried)}
        return list((untried | self._doubts).values())

    def _settle(self, path: Path, term: Term, suspect: Suspect | None) -> Iterator[Trial]:
        """`suspect` is None for a condition that the graph follows, whose sides are tried too."""
        names = self._estimates.names(path, term)
        if not names:
            return
        is_pythons = suspect is not None and suspect.kind != "operator"
        # A trial that moved other sizes too may have left this path before it came to `term`.
        free = {*names, *self._partners(path, names)}
        beyond = [
            trial.sizes
            for trial in self._audit.report.trials
            if trial.status == "ok"
            and all(name in free for name, _ in trial.sizes.items() - path.base.items())
            and self._estimates.differs(path, term, trial.sizes)
        ]
        # `h * w == n` may hide an `and h == w`, so the sizes move together as well as alone.
        for together in (False, True) if is_pythons and len(names) > 1 else (False,):
            moved = (all(sizes[n] != path.base[n] for n in names) for sizes in beyond)
            if not (any(moved) if together else beyond):
                beyond += yield from self._cross(path, term, suspect, together)
        if beyond and suspect and suspect.kind == "branch":
            self._look_behind(beyond[-1])

    def _cross(
        self, path: Path, term: Term, suspect: Suspect | None, together: bool
    ) -> Generator[Trial, None, list[Sizes]]:
        """A trial on the other side of `term`. Returns its sizes, if the model took them."""
        names = self._estimates.names(path, term)
        if is_exact(term) and self._other_side(path, term, suspect, 1, together) is None:
            return []
        sizes = self._other_side(path, term, suspect, self._step(path, names), together)
        if sizes is None:
            return []
        partners = dict.fromkeys(self._partners(path, names), sizes[names[0]])
        for choice in itertools.filterfalse(self._audit.has_tried, (sizes, sizes | partners)):
            if not self._left or not self._audit.cost.allows(choice):
                if suspect is not None and suspect.kind != "operator" and not together:
                    self._untried.append(suspect)
                break
            self._left -= 1
            if choice in self._space:
                # Over a large area, every part of noise is alike, and hides what is only local.
                yield (trial := self._audit.judge.trial(choice, smooth=True))
                if trial.status != "rejected":
                    if suspect is not None and suspect.kind == "branch" and not together:
                        yield from self._further(path, term, choice)
                        self._note_drift(suspect, trial, self._audit.report.trials[-1])
                    return [trial.sizes]
        return []

    def _further(self, path: Path, term: Term, sizes: Sizes) -> Iterator[Trial]:
        """The two sides of a threshold may agree near it, and part only well beyond."""
        far = {
            n: self._space.ranges[n].nearest(2 * s) if s > path.base[n] else s
            for n, s in sizes.items()
        }
        is_new = self._estimates.differs(path, term, far) and not self._audit.has_tried(far)
        if is_new and self._audit.cost.allows(far):
            yield self._audit.judge.trial(far, smooth=True)

    def _note_drift(self, suspect: Suspect, *trials: Trial) -> None:
        """An error that appears just where a branch flips is the branch's, however small."""
        if trial := next((t for t in trials if "small-mismatch" in t.doubts), None):
            consequence = f"the graph passes at {trial.label}, but {trial.doubts['small-mismatch']}"
            self._doubts.setdefault(suspect.site, suspect.finding(consequence))

    def _partners(self, path: Path, names: Sequence[str]) -> list[str]:
        """The sizes that the model may need to stay equal to the first of `names`."""
        return [
            n for n, size in path.base.items() if size == path.base[names[0]] and n not in names
        ]

    def _step(self, path: Path, names: Sequence[str]) -> int:
        """The least change in `names` that the model takes, such as its patches' size."""
        common = math.gcd(*(n for name in names for n in self._audit.accepted(name) - {1})) or 1
        moved = [*names, *self._partners(path, names)]
        for step in (n for n in range(1, min(common, _LARGEST_STEP + 1)) if common % n == 0):
            if self._audit.cost.is_accepted(path.base | {n: path.base[n] + step for n in moved}):
                return step
        return common

    def _look_behind(self, sizes: Sizes) -> None:
        """The other side of a branch may assume things of its own."""
        if len(self._paths) <= _MOST_PATHS and all(path.base != sizes for path in self._paths):
            self._paths.append(Path(sizes, self._estimates.trace(sizes)))

    def _other_side(
        self, path: Path, term: Term, suspect: Suspect | None, step: int, together: bool
    ) -> Sizes | None:
        """The nearest sizes at which `term` changes. With `together`, all of them are equal."""
        names = self._estimates.names(path, term)
        is_operator = suspect is not None and suspect.kind == "operator"
        if not names or (is_operator and term[0] == "unequality"):
            return None  # operators ask whether a size is 1 only to choose strides
        ranges = {name: self._space.ranges[name] & Range(multiple=step) for name in names}
        if is_operator:  # which rejects what is too small for it
            ranges = {name: sizes & Range(least=path.base[name]) for name, sizes in ranges.items()}
        numbers = [abs(n) for n in terms.atoms(term) if isinstance(n, (int, float))]
        grid = _grid(ranges, path.base, numbers, together)
        steps = {name: np.log(line / max(path.base[name], 1)) for name, line in grid.items()}
        distance: Any = sum(step**2 for step in steps.values())
        elements = sum(map(math.prod, self._space.shapes(path.base | grid).values()))
        distance = np.where((elements < _NEVER) & (distance > 0), distance, np.inf)
        changed = self._estimates.differs(path, term, grid)
        if (gap := _gap(term)) and self._estimates.value(path, gap, {}):
            return self._solved(path, gap, grid, distance)
        if not is_exact(term):  # a reading is only estimated, so keep clear of the edge
            nearer = {n: path.base[n] * np.exp(s - np.sign(s) / 8) for n, s in steps.items()}
            clear = changed & self._estimates.differs(path, term, nearer)
            changed = clear if clear.any() else changed
        distance = np.where(changed, distance, np.inf)
        return _point(path, grid, distance.argmin()) if np.isfinite(distance).any() else None

    def _solved(self, path: Path, gap: Term, grid: Grid, distance: np.ndarray) -> Sizes | None:
        """Sizes at which `gap` is 0. An estimate can't tell, so traces close in on them."""
        estimate, error = self._estimates.value(path, gap, grid), 0.0
        estimate = np.where(np.isfinite(distance), estimate, np.nan)
        if not (estimate <= 0).any() or not (estimate >= 0).any():
            return None
        for _ in range(min(_MOST_GUESSES, np.isfinite(estimate).sum())):
            best = np.lexsort((distance, np.abs(estimate + error).round()))[0]
            sizes = _point(path, grid, best)
            if not self._audit.cost.allows(sizes):
                return sizes
            watch = self._estimates.trace(sizes)
            if watch.readings.keys() >= set(readings_in(gap)):
                if not (seen := self._estimates.value(Path(sizes, watch, {}), gap, {})):
                    return sizes
                error = float(seen - estimate[best])
            estimate[best] = np.nan
        return None


def _gap(term: Term) -> Term:
    """`a - b`, if `term` asks whether `a == b` of something that is only estimated."""
    term = terms.bare(term)
    is_equation = isinstance(term, tuple) and term[0] in ("eq", "ne") and not is_exact(term)
    return ("sub", *term[1:]) if is_equation else None


def _point(path: Path, grid: Grid, index: Any) -> Sizes:
    return path.base | {name: int(line[index]) for name, line in grid.items()}


def _grid(ranges: dict[str, Range], base: Sizes, numbers: Sequence[float], together: bool) -> Grid:
    """The sizes all equal; and unless `together`, also each alone, and small ones in pairs."""
    lines = {name: _line(allowed, numbers) for name, allowed in ranges.items()}
    parts = [dict.fromkeys(lines, functools.reduce(np.intersect1d, lines.values()))]
    if not together:
        parts += [{name: line} for name, line in lines.items()]
        for pair in itertools.combinations(list(lines)[:4], 2):
            planes = np.meshgrid(*(lines[name][:_PLANE] for name in pair))
            parts.append({name: plane.ravel() for name, plane in zip(pair, planes, strict=True)})
    lengths = [len(next(iter(part.values()))) for part in parts]
    return {
        name: np.concatenate(
            [part.get(name, np.full(n, base[name])) for part, n in zip(parts, lengths, strict=True)]
        )
        for name in lines
    }


def _line(allowed: Range, numbers: Sequence[float]) -> np.ndarray:
    """Sizes in `allowed`: all the small ones, a sample of the rest, and those next to `numbers`."""
    first, step = allowed.first // allowed.multiple, allowed.multiple
    near = [n // step + offset for n in numbers if n < _NEVER for offset in (-1, 0, 1)]
    counts = np.concatenate([first + np.arange(_DENSE), np.geomspace(1, _NEVER, 440), near])
    last = _NEVER if allowed.last is None else allowed.last
    sizes = np.unique(np.append(np.round(counts) * step, last))
    return sizes[(sizes >= allowed.first) & (sizes <= last)]
