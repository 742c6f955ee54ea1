"""One arm of a branch, or one turn of a loop, while it is being recorded."""

import itertools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import nn

from exportable.capture.computed_sizes import size_from
from exportable.capture.markers import mark, scalar
from exportable.capture.recording import by_tracer
from exportable.capture.sizes import Size, example_value, size_tensor
from exportable.capture.traced_float import is_traced
from exportable.ops.flow.record import Abandoned, Refused
from exportable.torch_internals import (
    shares_memory,
    size_for,
    surely,
    symbolic_parts,
    symbols_so_far,
    untraced,
    write_count,
)

_numbers = itertools.count(1)


class Region:
    """Gives the region its own copy of each tensor, so that what it does there stays there.

    Under dynamo, sizes that follow one of the `renamed` symbols get new symbols too: what an arm
    assumes about them must not hold for the whole graph. With `hinted`, those know the example.
    Under the tracer, `stand_in` gives the values to run on in place of a tensor's.
    """

    def __init__(
        self,
        resident: Mapping[int, torch.Tensor],
        renamed: Collection[Any] = frozenset(),
        hinted: bool = False,
        stand_in: Callable[[torch.Tensor], torch.Tensor] = lambda x: x,
    ) -> None:
        self.number = next(_numbers)
        self._resident = [(x, write_count(x)) for x in resident.values()]
        self._resident_ids = resident.keys()
        self._renamed, self._hinted, self._stand_in = frozenset(renamed), hinted, stand_in
        self._known = frozenset() if by_tracer() else symbols_so_far(torch.empty(0))
        #: By the id of each tensor or size from outside: it, and its copy.
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._originals: dict[int, Any] = {}
        self._writes: dict[int, int] = {}
        self._sizes: dict[Any, Size] = {}
        self._outer_sizes: dict[Any, Size] = {}
        self._meanings: dict[Any, Any] = {}

    def enter(self, leaf: Any) -> Any:
        """What the region uses in place of `leaf`."""
        if id(leaf) in self._copies:
            return self._copies[id(leaf)][1]
        if isinstance(leaf, torch.SymInt):
            return self.adopt(leaf, self._size(leaf))
        if not isinstance(leaf, torch.Tensor) or self.is_shared(leaf):
            return leaf
        shape = [self._size(n) for n in sizes_of(leaf)]
        copy = mark("Enter", [leaf], self._stand_in(leaf), shape, alike=[leaf], region=self.number)
        return self.adopt(leaf, copy)

    def adopt(self, leaf: Any, copy: Any) -> Any:
        self._copies[id(leaf)], self._originals[id(copy)] = (leaf, copy), leaf
        if isinstance(copy, torch.Tensor):
            self._writes[id(copy)] = write_count(copy)
        return copy

    def is_shared(self, x: torch.Tensor) -> bool:
        """Whether `x` is used as it is: a weight, a buffer, or what no marker can carry."""
        special = x.is_complex() or x.is_quantized or x.layout != torch.strided
        return id(x) in self._resident_ids or isinstance(x, nn.Parameter) or special

    def original(self, leaf: Any) -> Any:
        """What `leaf` is the copy of, or `leaf` itself."""
        return self._originals.get(id(leaf), leaf)

    def is_from_outside(self, leaf: Any) -> bool:
        shared = isinstance(leaf, torch.Tensor) and id(leaf) in self._resident_ids
        return id(leaf) in self._originals or shared or isinstance(leaf, nn.Parameter)

    def written(self) -> dict[int, tuple[torch.Tensor, torch.Tensor]]:
        """By id: each tensor from outside that the region has changed in place, and its copy."""
        if any(write_count(x) != count for x, count in self._resident):
            raise Abandoned("it writes into a tensor that a module holds")
        tensors = {k: pair for k, pair in self._copies.items() if id(pair[1]) in self._writes}
        found = {
            k: (x, y) for k, (x, y) in tensors.items() if write_count(y) != self._writes[id(y)]
        }
        for x, _ in found.values():
            if any(other is not x and shares_memory(x, other) for other, _ in tensors.values()):
                raise Refused("it writes into a tensor that it also knows by another view")
        return found

    def outside(self, size: Size) -> Size | None:
        """A size of the region's as the code around it knows it, or None if it doesn't."""
        if not isinstance(size, torch.SymInt):
            return size if isinstance(size, int) else None
        expression = symbolic_parts(size)[0].xreplace(self._meanings)
        if expression.is_number:
            return int(expression)
        if expression in self._outer_sizes:
            return self._outer_sizes[expression]
        return size_for(expression, size) if expression.free_symbols <= self._known else None

    def _size(self, size: Size) -> Size:
        if not isinstance(size, torch.SymInt):
            return size
        expression = symbolic_parts(size)[0]
        self._outer_sizes.setdefault(expression, size)
        if self._renamed.isdisjoint(expression.free_symbols):
            return size
        if expression not in self._sizes:
            value = mark("Enter", [size_tensor(size)], scalar(torch.int64), region=self.number)
            hint = example_value(size) if self._hinted else None
            least = 1 if is_filled(size) else 0 if surely(size >= 0) else -(2**62)
            new = self._sizes[expression] = size_from(value, least, hint)
            self._meanings[symbolic_parts(new)[0]] = expression
        return self._sizes[expression]


def sizes_of(x: torch.Tensor) -> tuple[Size, ...]:
    """The shape: symbolic under dynamo, and the example's under the tracer."""
    if not by_tracer():
        return tuple(x.shape)
    with untraced():
        return tuple(x.shape)


def is_filled(size: Size) -> bool:
    """Whether `size` is at least 1, given that no input is empty."""
    if not isinstance(size, torch.SymInt):
        return not is_traced(size) and size >= 1
    expression, _, given = symbolic_parts(size)
    return expression in given or surely(size >= 1)
