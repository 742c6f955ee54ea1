"""Which sizes to try: a few for each axis, found by asking the model what it accepts."""

import math
from collections.abc import Callable, Generator, Iterator

from exportable.arguments.space import Sizes, Space
from exportable.verification.report import Trial

_KINDS = ("least", "smaller", "larger", "odd")
_STEPS = (2, 4, 8, 16, 32, 64)
#: Inputs may grow to this many elements, or to twice the example's if that is more.
_ROOM = 2**20


class Plan:
    """An iterable of trials at other shapes. `attempt` runs one."""

    def __init__(self, space: Space, attempt: Callable[[Sizes], Trial]) -> None:
        self.space = space
        self.attempt = attempt
        self.elements = space.elements({})
        self.outcomes: dict[tuple[int, ...], bool] = {tuple(space.sizes.values()): True}
        #: For each axis, the size of each kind that the model accepted.
        self.accepted: dict[str, Sizes] = {name: {} for name in space.sizes}

    def __iter__(self) -> Iterator[Trial]:
        for name in self.space.sizes:
            if not self.accepted[name]:
                yield from self._vary(name)
        varied = [name for name, found in self.accepted.items() if found]
        if len(varied) > 1:
            for kinds in (("larger", "odd"), ("odd", "smaller"), ("smaller", "least")):
                yield from self._try(self._together(varied, kinds))
        elif not varied and len(self.accepted) > 1:
            yield from self._try({name: 2 * size for name, size in self.space.sizes.items()})

    def all_at_once(self) -> Iterator[Trial]:
        """The one trial that says most in little time: every axis changed, and most smaller."""
        usual, ranges = self.space.sizes, self.space.ranges
        for are_odd, are_unlike in ((True, True), (False, True), (False, False)):
            sizes = {
                name: ranges[name].nearest(_other(size, are_odd, are_unlike and place % 2 == 1))
                for place, (name, size) in enumerate(usual.items())
            }
            if sizes != usual and (yield from self._try(sizes)):
                return
        # The model may take no other size for some axis that the graph leaves open.
        for name, size in usual.items():
            other = ranges[name].nearest(_other(size, False, False))
            if other != size and (yield from self._try({name: other})):
                return

    def _vary(self, name: str) -> Iterator[Trial]:
        groups, step = self._groups(name), 1
        for kind in _KINDS:
            allowed, usual = self.space.ranges[name], self.space.sizes[name]
            for count, unit in _candidates(kind, usual // allowed.multiple, self.elements):
                size = allowed.nearest(count * allowed.multiple)
                if unit < step or size == usual:
                    continue
                if group := (yield from self._first_accepted(groups, size)):
                    for member in group:
                        self.accepted[member][kind] = size
                    if size > 1:  # size 1 broadcasts, so it says nothing about partners
                        groups = [group]
                    if kind == "smaller":
                        step = min(unit, _STEPS[-1])
                    break

    def _first_accepted(
        self, groups: list[list[str]], size: int
    ) -> Generator[Trial, None, list[str] | None]:
        for group in groups:
            if (yield from self._try(dict.fromkeys(group, size))):
                return group
        return None

    def _try(self, changes: Sizes) -> Generator[Trial, None, bool]:
        """Run a trial unless it has been run, or is too large. Says whether the model took it."""
        sizes = self.space.sizes | changes
        key = tuple(sizes.values())
        if key not in self.outcomes:
            if not self._allowed(changes):
                return False
            trial = self.attempt(sizes)
            self.outcomes[key] = trial.status != "rejected"
            yield trial
        return self.outcomes[key]

    def _groups(self, name: str) -> list[list[str]]:
        """The axis alone, then with the axes that the model may need to be equal to it."""
        axes = self.space.sizes
        leaf, dim = ({n: self.space.places(n)[0][i] for n in axes} for i in (0, 1))
        equal = [other for other in axes if other != name and axes[other] == axes[name]]
        elsewhere = [other for other in equal if leaf[other] != leaf[name]]
        aligned = [other for other in elsewhere if dim[other] == dim[name]]
        spatial = [other for other in equal if dim[name] and dim[other]]
        groups = dict.fromkeys((name, *more) for more in ([], aligned, elsewhere, spatial))
        return [list(group) for group in groups]

    def _together(self, names: list[str], kinds: tuple[str, str]) -> Sizes:
        """Every axis changed at once, shrinking the last ones if the inputs get too large."""

        def pick(name: str, wanted: tuple[str, ...]) -> int:
            found = self.accepted[name]
            size = next((found[kind] for kind in wanted if kind in found), self.space.sizes[name])
            return self.space.ranges[name].nearest(size)  # the range may have narrowed since

        sizes = {name: pick(name, kinds) for name in names}
        for name in reversed(names):
            if not self._allowed(sizes):
                partners = [n for n in names if self.accepted[n] == self.accepted[name]]
                sizes |= {n: pick(n, ("smaller", "least")) for n in partners}
        return sizes

    def _allowed(self, changes: Sizes) -> bool:
        return changes in self.space and self.space.elements(changes) <= max(
            2 * self.elements, _ROOM
        )


def _other(size: int, is_odd: bool, is_nearer: bool) -> int:
    """A size below `size`, unless that is a few. It is odd, or keeps the factors of two."""
    if size < 4:
        return size + 1
    smaller = size * (0.8 if is_nearer else 0.6)
    if is_odd:
        return int(smaller - 1) | 1 if size > 4 else 3
    step = math.gcd(size, _STEPS[-1] // 2)
    step = step // 2 if step == size else step
    return min(max(round(smaller / step), 1) * step, size - step)


def _candidates(kind: str, size: int, elements: int) -> list[tuple[int, int]]:
    """Sizes of one kind, the most telling first, each with the number it is a multiple of."""
    if kind == "least":
        return [(n, 1) for n in (1, *_STEPS) if n < size and (n == 1 or 2 * n <= size)]
    if kind == "odd":
        return [(n, 1) for n in (size + 1 + size % 2, size - 1 - size % 2) if n > 1][:2]
    steps = [1, *(step for step in _STEPS if size % step == 0)]
    if kind == "smaller":
        near = [(max(round(size * 0.62 / step), 1) * step, step) for step in steps]
        halves = [(size // 2, size)] * (size % 2 == 0)
        return [(n, step) for n, step in (*near, *halves, (size - 1, 1)) if 1 < n < size]
    growth = 2.3 if elements < 2**14 else 1.4 if elements < _ROOM else 1.15
    # An even size comes first, since an odd one has its own trial.
    near = [(max(round(size * growth / s), size // s + 1) * s, s) for s in (2, *steps[2:])]
    return [(n, step) for n, step in (*near, (2 * size, 2**30), (size + 1, 1)) if n > size]
