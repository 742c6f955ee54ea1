"""Which of the model's arguments feeds each graph input, and which axes of them may vary."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from exportable.arguments.example import Example, is_number, to_array
from exportable.findings import ExportError
from exportable.verification.graphs import Port

_MOST_BINDINGS = 12
_DERIVED = re.compile(r"(?:(\d+)\*)?([A-Za-z_]\w*)(?: ([+-] \d+))?")
_GENERATED = re.compile(r"|[su]\d+|unk__\d+|.*_dynamic_axes_\d+")


class Use(NamedTuple):
    """Axis `dim` of leaf `leaf` has the size `factor * size + offset`."""

    leaf: int
    dim: int
    factor: int = 1
    offset: int = 0


class Binding:
    """One way to feed a graph. `leaves` has, for each port, a position in the example's values."""

    def __init__(self, example: Example, ports: Sequence[Port], leaves: Sequence[int]) -> None:
        self.example = example
        self.ports = dict(zip(leaves, ports, strict=True))
        #: The tensors that the exporter left out of the graph.
        self.dropped = [leaf for leaf in example.tensors if leaf not in self.ports]
        #: Each dynamic axis's size in the example.
        self.axes: dict[str, int] = {}
        self.uses: dict[str, list[Use]] = {}
        #: The graph's name for an axis: ours, which is more readable if the exporter made it up.
        self.aliases: dict[str, str] = {}
        for leaf, port in self.ports.items():
            if leaf in example.tensors:
                sizes = example.values[leaf].shape
                for dim, (size, declared) in enumerate(zip(sizes, port.shape or (), strict=False)):
                    if isinstance(declared, str):
                        self._add(declared, size, Use(leaf, dim), f"{port.name}.shape[{dim}]")

    def _add(self, declared: str, size: int, use: Use, by_position: str) -> None:
        if derived := _DERIVED.fullmatch(declared):
            factor, offset = int(derived[1] or 1), int((derived[3] or "0").replace(" ", ""))
            if factor and (size - offset) % factor == 0:
                declared, size = derived[2], (size - offset) // factor
                use = use._replace(factor=factor, offset=offset)
        name = self.aliases.get(declared, declared)
        if _GENERATED.fullmatch(name):
            name = by_position if (use.factor, use.offset) == (1, 0) else declared
        if self.axes.get(name, size) != size:  # one name on two sizes cannot mean "equal"
            name = by_position
        if declared:
            self.aliases.setdefault(declared, name)
        self.axes[name] = size
        self.uses.setdefault(name, []).append(use)

    def resolve(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """The size of every axis, given those that differ from the example's."""
        resolved = dict(self.axes)
        for name, size in sizes.items():
            if self.aliases.get(name, name) not in self.axes:
                known = ", ".join(self.axes) or "none"
                raise ValueError(f"the graph has no dynamic axis {name!r}; it has: {known}")
            if not isinstance(size, int) or size < 0:
                raise ValueError(f"the size of {name} must be a whole number, not {size!r}")
            resolved[self.aliases.get(name, name)] = size
        return resolved

    def shapes(self, sizes: Mapping[str, int], *, follow: bool = False) -> dict[int, list[int]]:
        """Each tensor's shape. With `follow`, dropped inputs keep up with axes of equal size."""
        before = {leaf: list(self.example.values[leaf].shape) for leaf in self.example.tensors}
        shapes = {leaf: list(shape) for leaf, shape in before.items()}
        moves: dict[Any, int] = {}
        for name, size in sizes.items():
            for leaf, dim, factor, offset in self.uses[name]:
                old = before[leaf][dim]
                shapes[leaf][dim] = moves[dim, old] = max(factor * size + offset, 0)
                if shapes[leaf][dim] != old:
                    moves[old] = shapes[leaf][dim]
        for leaf in self.dropped if follow else ():
            shapes[leaf] = [moves.get((d, n), moves.get(n, n)) for d, n in enumerate(before[leaf])]
        return shapes

    def feed(self, values: Sequence[Any]) -> dict[str, np.ndarray]:
        values = [*values, *self.example.defaults.values()]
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
    if port.dtype is not None and port.dtype.name != dtype:
        return False
    return port.shape is None or (
        len(port.shape) == len(shape)
        and all(isinstance(a, str) or a == b for a, b in zip(port.shape, shape, strict=True))
    )
