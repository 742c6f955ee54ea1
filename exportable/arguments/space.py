"""The sizes that a graph claims: named sizes with their ranges, and the axes that follow them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from exportable.arguments import labels
from exportable.arguments.dynamic import Axis
from exportable.arguments.example import Example
from exportable.arguments.labels import ANY, Formula, Range

Sizes = dict[str, int]
#: An axis of an input: the input's position in the example's values, and the axis's in its shape.
Place = tuple[int, int]
_LARGEST_STEP = 256


class Space:
    """Raises ValueError if the example lies outside a range. Each of `axes` must have a name."""

    def __init__(self, example: Example, axes: Iterable[Axis]) -> None:
        self._shapes = {leaf: list(example.values[leaf].shape) for leaf in example.tensors}
        #: Each named size, as it is in the example.
        self.sizes: Sizes = {}
        self.formulas: dict[Place, Formula] = {}
        self.ranges: dict[str, Range] = {}
        waiting = [(axis, Formula(axis.name or "")) for axis in axes]
        while waiting:
            axis, formula = min(waiting, key=lambda pair: self._difficulty(pair[1]))
            waiting.remove((axis, formula))
            size = self._shapes[axis.leaf][axis.dim]
            if size not in axis.range:
                raise ValueError(
                    f"axis {axis.dim} of {example.names[axis.leaf]} has size {size} in the example,"
                    f" which is outside {axis.name}={axis.range}"
                )
            # A formula that is untrue of the example is only a name, and one name on two sizes
            # cannot mean "equal".
            names = (formula.text, f"{example.names[axis.leaf]}.shape[{axis.dim}]")
            choices = (formula, *(Formula(name, is_name=True) for name in names))
            self.formulas[axis[:2]] = formula = next(f for f in choices if self._adopt(f, size))
            if len(formula.names) == 1:
                self._limit(formula, axis.range)
        #: The names that the user has limited.
        self.declared = {name for name, sizes in self.ranges.items() if sizes != ANY}
        for name in self.sizes:
            self._keep_whole(name)

    def _difficulty(self, formula: Formula) -> int:
        return 0 if formula.is_name else 1 + len(set(formula.names) - self.sizes.keys())

    def _adopt(self, formula: Formula, size: int) -> bool:
        """Whether `formula` can give `size`. If so, the name that it brings in is now known."""
        unknown = [name for name in formula.names if name not in self.sizes]
        if len(unknown) != 1:
            return not unknown and formula.at(self.sizes) == size
        value = formula.solve(unknown[0], size, self.sizes)
        if value is None or value < 0 or formula.at({**self.sizes, unknown[0]: int(value)}) != size:
            return False
        self.sizes[unknown[0]], self.ranges[unknown[0]] = int(value), ANY
        return True

    def _limit(self, formula: Formula, sizes: Range) -> None:
        """Narrow the one name in `formula`, so that the formula stays within `sizes`."""
        (name,) = formula.names
        least = formula.solve(name, sizes.least, {}) if sizes.least else None
        most = None if sizes.greatest is None else formula.solve(name, sizes.greatest, {})
        step = formula.solve(name, formula.at({name: Fraction(0)}) + sizes.multiple, {})
        multiple = step.numerator if step and self.sizes[name] % step.numerator == 0 else 1
        low = max(math.ceil(least or 0), 0)
        self.ranges[name] &= Range(low, most if most is None else int(most), multiple)

    def _keep_whole(self, name: str) -> None:
        """`height/4` implies that `height` is a multiple of 4."""
        size = self.sizes[name]
        for step in (n for n in range(1, _LARGEST_STEP + 1) if size % n == 0):
            moved = {**self.sizes, name: Fraction(size + step)}
            if all(formula.at(moved) % 1 == 0 for formula in self.formulas.values()):
                self.ranges[name] &= Range(multiple=step)
                return

    def places(self, name: str) -> list[Place]:
        """The axes that depend on `name`."""
        return [place for place, formula in self.formulas.items() if name in formula.names]

    def shapes(self, sizes: Mapping[str, Any]) -> dict[int, list[Any]]:
        """Each tensor's shape, given the sizes that differ from the example's. Arrays work too."""
        shapes, sizes = {leaf: list(s) for leaf, s in self._shapes.items()}, {**self.sizes, **sizes}
        for (leaf, dim), formula in self.formulas.items():
            size = formula.at(sizes)
            shapes[leaf][dim] = max(int(size), 0) if isinstance(size, (int, float)) else size
        return shapes

    def elements(self, sizes: Mapping[str, int]) -> int:
        return sum(math.prod(shape) for shape in self.shapes(sizes).values())

    def sizes_of(self, shapes: Mapping[int, Sequence[int]]) -> Sizes:
        """The named sizes of inputs with these shapes."""
        sizes: Sizes = {}
        for (leaf, dim), formula in self.formulas.items():
            for name in (name for name in formula.names if name not in sizes):
                sizes[name] = int(formula.solve(name, shapes[leaf][dim], self.sizes | sizes) or 0)
        return sizes

    def __contains__(self, sizes: Mapping[str, int]) -> bool:
        return all(size in self.ranges[name] for name, size in sizes.items())

    def claim(self) -> dict[str, str]:
        """Each name with its range, in words."""
        return {name: str(self.ranges[name]) for name in self.sizes}

    def label(self, place: Place) -> str:
        """What declares the axis at `place` as it is now."""
        formula = self.formulas[place]
        name, *others = formula.names
        own = self.ranges[name]
        if formula.is_name or others or own == ANY:
            return labels.joined(formula.text, ANY if others else own)
        if any(other.is_name and other.text == name for other in self.formulas.values()):
            return formula.text
        ends = (None if n is None else int(formula.at({name: n})) for n in (own.first, own.last))
        return labels.joined(formula.text, Range(next(ends) or 0, next(ends)))
