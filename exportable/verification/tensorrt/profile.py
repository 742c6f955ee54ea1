"""The range of sizes that an engine is built for. TensorRT needs both ends of every axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from exportable.arguments.example import values_in
from exportable.arguments.space import Sizes
from exportable.verification.binding import Binding
from exportable.verification.cost import Cost
from exportable.verification.report import Trial

#: An input that gives a shape has at most this many elements, one for each axis.
_MOST_AXES = 8


class Profile:
    """The declared ends. For an end that nobody declared, the farthest of the trials `passed`."""

    def __init__(self, binding: Binding, cost: Cost, passed: Sequence[Trial]) -> None:
        self._binding, self._cost, self._passed = binding, cost, passed
        ranges = binding.space.ranges
        self.least = self._corner({n: r.first for n, r in ranges.items() if r.least}, upper=False)
        self.greatest = self._corner({n: r.last for n, r in ranges.items() if r.last}, upper=True)
        #: The sizes that have no declared upper end.
        self.open = [name for name, sizes in ranges.items() if not sizes.last]

    def _corner(self, declared: Sizes, upper: bool) -> Sizes:
        """A model may take each size at its farthest, and not all at once. Then step inward."""
        space, steps = self._binding.space, {}
        for name, usual in space.sizes.items():
            tried = {usual, *(trial.sizes[name] for trial in self._passed)}
            beyond = (n for n in tried if n in space.ranges[name] and (n > usual) == upper)
            steps[name] = sorted({usual, *beyond}, reverse=upper)
        for step in range(max(map(len, steps.values()), default=1)):
            corner = {name: s[min(step, len(s) - 1)] for name, s in steps.items()} | declared
            if self.is_accepted(corner):
                break
        return corner

    def is_accepted(self, sizes: Sizes) -> bool:
        """Whether the model takes `sizes`. Those too large to try are taken on trust."""
        if any(trial.sizes == sizes for trial in self._passed):
            return True
        return not self._cost.allows(sizes) or self._cost.is_accepted(sizes)

    def __contains__(self, sizes: Sizes) -> bool:
        return all(self.least[name] <= n <= self.greatest[name] for name, n in sizes.items())

    def ranges(self) -> dict[str, str]:
        return {name: f"{least}..{self.greatest[name]}" for name, least in self.least.items()}

    def shapes(self) -> dict[str, list[list[int]]]:
        """For each input, its least shape, the example's, and its greatest."""
        binding, found = self._binding, {}
        usual = binding.feed(binding.example.values)
        ends = [binding.shapes(sizes) for sizes in (self.least, self.greatest)]
        for leaf, port in binding.ports.items():
            shape = list(usual[port.name].shape)
            # A complex input has one more axis in the graph, and a number has no shape to vary.
            low, high = ([*s.get(leaf, ()), *shape[len(s.get(leaf, ())) :]] for s in ends)
            both = np.array([low, shape, high], np.int64)
            found[port.name] = [both.min(0).tolist(), shape, both.max(0).tolist()]
        return found

    def values(self) -> dict[str, list[Any]]:
        """Likewise the values, in the trials, of each input that could be a shape."""
        binding = self._binding
        usual = binding.feed(binding.example.values)
        small = [n for n, x in usual.items() if x.dtype.kind == "i" and x.size <= _MOST_AXES]
        feeds = [binding.feed(values_in(t.args, t.kwargs)) for t in self._passed if small]
        found = {}
        for name in small:
            alike = (feed[name] for feed in (usual, *feeds))
            rows = np.array([x.reshape(-1) for x in alike if x.shape == usual[name].shape])
            found[name] = [rows.min(0).tolist(), rows[0].tolist(), rows.max(0).tolist()]
        return found
