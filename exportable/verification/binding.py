"""Which of the model's arguments feeds each graph input, and which axes of them may vary."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from exportable.arguments.dynamic import Axis
from exportable.arguments.example import Example, is_number, to_array
from exportable.arguments.labels import Formula
from exportable.arguments.space import Place, Space
from exportable.findings import ExportError
from exportable.verification.graphs import Port, holds

_MOST_BINDINGS = 12
_GENERATED = re.compile(r"|[su]\d+|unk__\d+|.*_dynamic_axes_\d+")


class Binding:
    """One way to feed a graph. `leaves` has, for each port, a position in the example's values."""

    def __init__(self, example: Example, ports: Sequence[Port], leaves: Sequence[int]) -> None:
        self.example = example
        self.ports = dict(zip(leaves, ports, strict=True))
        #: The tensors that the exporter left out of the graph.
        self.dropped = [leaf for leaf in example.tensors if leaf not in self.ports]
        self.declare(())

    def declare(self, asked: Iterable[Axis], apart: Collection[Place] = ()) -> None:
        """Set `space` to the graph's dynamic axes, with the names and ranges of those `asked`.

        The graph may give one name to two axes that the user told apart, or that are `apart`.
        """
        known = {axis[:2]: axis for axis in asked}
        in_graph = {
            (leaf, dim): text
            for leaf, port in self.ports.items()
            if leaf in self.example.tensors
            for dim, text in enumerate((port.shape or ())[: self.example.values[leaf].ndim])
            if isinstance(text, str)
        }
        formulas = map(Formula, in_graph.values())
        derived_from = {name for f in formulas if not f.is_name for name in f.names}
        #: The graph's name for an axis: ours, which is more readable if the exporter made it up.
        self._aliases: dict[str, str] = {}
        for place, text in in_graph.items():
            if text and place in known and (name := known[place].name):
                self._aliases.setdefault(text, name)
        axes = []
        for (leaf, dim), text in in_graph.items():
            axis, own = (
                known.get((leaf, dim), Axis(leaf, dim)),
                f"{self.ports[leaf].name}.shape[{dim}]",
            )
            usual = own if _GENERATED.fullmatch(text) and text not in derived_from else text
            usual = self._aliases.setdefault(text, usual) if text else usual
            axes.append(axis._replace(name=axis.name or (own if (leaf, dim) in apart else usual)))
        self.space = Space(self.example, axes)

    @property
    def axes(self) -> dict[str, int]:
        """Each named size, as it is in the example."""
        return self.space.sizes

    def resolve(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Every named size, given those that differ from the example's."""
        resolved = dict(self.axes)
        for given, size in sizes.items():
            name = given if given in self.axes else self._aliases.get(given)
            if name not in self.axes:
                known = ", ".join(self.axes) or "none"
                raise ValueError(f"the graph has no dynamic axis {given!r}; it has: {known}")
            if not isinstance(size, int) or size < 0:
                raise ValueError(f"the size of {given} must be a whole number, not {size!r}")
            resolved[name] = size
        return resolved

    def shapes(self, sizes: Mapping[str, int], *, follow: bool = False) -> dict[int, list[int]]:
        """Each tensor's shape. With `follow`, dropped inputs keep up with axes of equal size."""
        before, shapes = self.space.shapes({}), self.space.shapes(sizes)
        moves: dict[Any, int] = {}
        for leaf, dim in self.space.formulas:
            old = before[leaf][dim]
            moves[dim, old] = shapes[leaf][dim]
            if shapes[leaf][dim] != old:
                moves[old] = shapes[leaf][dim]
        for leaf in self.dropped if follow else ():
            shapes[leaf] = [moves.get((d, n), moves.get(n, n)) for d, n in enumerate(before[leaf])]
        return shapes

    def feed(self, values: Sequence[Any]) -> dict[str, np.ndarray]:
        values = [*values, *self.example.defaults.values()]
        with np.errstate(over="ignore"):
            return {
                port.name: np.asarray(to_array(values[leaf]), dtype=port.dtype)
                for leaf, port in self.ports.items()
            }


def bindings(
    example: Example, ports: Sequence[Port], input_names: Sequence[str] | None = None
) -> list[Binding]:
    """The ways in which the example can feed the graph, likeliest first.

    There are several if the exporter dropped one of two inputs that look alike.
    """
    values = [*example.values, *example.defaults.values()]
    names = [*example.names, *example.defaults]
    if input_names is not None:
        named = dict(zip(input_names, example.tensors, strict=False))
    else:
        named = {name: leaf for leaf, name in enumerate(names)}
    fits = [[leaf for leaf, value in enumerate(values) if _fits(value, port)] for port in ports]

    def orders(taken: tuple[int, ...], by_name: bool) -> Iterator[tuple[int, ...]]:
        if len(taken) == len(ports):
            yield taken
            return
        free = [leaf for leaf in fits[len(taken)] if leaf not in taken]
        if by_name and named.get(ports[len(taken)].name) in free:
            free = [named[ports[len(taken)].name]]
        else:  # positional arguments keep their order, and keywords come in any
            free = [f for f in free if f > max(taken, default=-1) or f >= first_keyword]
        for leaf in sorted(free, key=lambda leaf: leaf not in example.tensors):
            yield from orders((*taken, leaf), by_name)

    first_keyword = len(example.values) - sum(path[0] in example.kwargs for path in example.paths)
    found = []
    if all(fits) and len(ports) <= len(values):
        ways = itertools.chain(orders((), True), () if input_names else orders((), False))
        found = list(dict.fromkeys(itertools.islice(ways, _MOST_BINDINGS)))
    if not found:
        given = (Port(names[i], *_describe(values[i])) for i in example.tensors)
        raise ExportError(
            f"the example does not fit the graph. The graph takes {', '.join(map(str, ports))}; "
            f"the example has {', '.join(map(str, given)) or 'no tensor'}"
        )
    return [Binding(example, ports, order) for order in found]


def _describe(tensor: torch.Tensor) -> tuple[Any, list[Any]]:
    """The name of the graph's type for `tensor`, and its shape there."""
    dtype = str(tensor.dtype.to_real()).removeprefix("torch.")
    return dtype, [*tensor.shape, *[2] * tensor.is_complex()]


def _fits(value: Any, port: Port) -> bool:
    if not isinstance(value, torch.Tensor):
        return is_number(value) and port.shape in (None, [], [1])
    dtype, shape = _describe(value)
    if port.dtype is not None and not holds(port.dtype.name, dtype):
        return False
    return port.shape is None or (
        len(port.shape) == len(shape)
        and all(isinstance(a, str) or a == b for a, b in zip(port.shape, shape, strict=True))
    )
