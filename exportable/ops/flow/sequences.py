"""`range`, `unbind`, `zip` and their like, for as many items as the running graph has."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from exportable.capture.recording import by_tracer
from exportable.capture.sizes import Size, ceil_div, size_max, size_min
from exportable.capture.traced_float import is_traced, is_traced_size
from exportable.ops.flow.lists import Table, as_rows, successor
from exportable.ops.flow.memory import Holder
from exportable.ops.flow.record import Place
from exportable.torch_internals import surely, tree_map


@dataclasses.dataclass(eq=False)
class Turns(Holder):
    """Items that are made one at a time, by their number. Other uses get what Python makes."""

    count: Size
    at: Callable[[Size], Any]
    plain: Callable[[], Any]

    def size(self) -> Size:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        return iter(self.plain())

    def __len__(self) -> int:
        return len(self.plain())

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self.at(self.count + index if isinstance(index, int) and index < 0 else index)
        if index.start is index.stop is None and index.step == -1:
            return self.backwards(lambda: self.plain()[index])
        start, stop = index.start or 0, index.stop or 0
        simple = type(start) is type(stop) is int and start >= 0 >= stop and index.stop != 0
        if not simple or index.step is not None:
            return self.plain()[index]
        count = _natural(self.count + (stop - start))
        return Turns(count, lambda i: self.at(i + start), lambda: self.plain()[index])

    def backwards(self, plain: Callable[[], Any]) -> "Turns":
        return Turns(self.count, lambda i: self.at(_natural(self.count - 1 - i)), plain)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map(lambda x: x.plain() if isinstance(x, cls) else x, (args, kwargs))
        return func(*args, **(kwargs or {}))


def turns_of(items: Any, place: Place) -> Turns | None:
    """`items`, if their number may vary."""
    if isinstance(items, Turns):
        return items
    if (rows := as_rows(items)) is not None and rows.contents.handle is not None:
        return Turns(rows.size(), rows.__getitem__, lambda: list(rows))
    if isinstance(table := successor(items), Table):
        return Turns(table.size(), table.__getitem__, lambda: list(table))
    if isinstance(items, torch.Tensor) and items.ndim:
        return _slices(place, lambda: items, items)
    return None


def counted(place: Place, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function(*args)` in terms of `Turns`, or None if it gives what Python would."""
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)

    def plain() -> Any:
        return place.python(functools.partial(function, **kwargs), *args)

    if function is range:
        return _range(place, plain, *args) if not kwargs and 1 <= len(args) <= 3 else None
    if any(function is known for known in _COMBINED):
        return _COMBINED[function](place, plain, *args, **kwargs)
    is_method = isinstance(owner, torch.Tensor)
    if name in _PARTS and (is_method or function is getattr(torch, name)):
        return _PARTS[name](place, plain, *[owner] * is_method, *args, **kwargs)
    return None


def _natural(size: Size) -> Size:
    known = not isinstance(size, torch.Tensor) and surely(size >= 0)
    return size if known else size_max(size, 0)


def _range(place: Place, plain: Callable[[], Any], *bounds: Any) -> Turns | None:
    if not place.wants(*bounds):
        if not any(map(is_traced, bounds)):
            place.note(len(plain()))
        return None
    bounds = tuple(_whole(bound) for bound in bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if isinstance(step, int) and step < 0:
        count = ceil_div(_natural(start - stop), -step)
    else:
        span = _natural(stop if isinstance(start, int) and start == 0 else stop - start)
        count = span if isinstance(step, int) and step == 1 else ceil_div(span, step)
    return Turns(count, lambda i: _stepped(start, step, i), plain)


def _whole(bound: Any) -> Size:
    if not isinstance(bound, torch.Tensor) or is_traced_size(bound):
        return bound
    return bound.reshape(()).long() if by_tracer() else bound.item()


def _stepped(start: Size, step: Size, index: Size) -> Size:
    offset = index if isinstance(step, int) and step == 1 else index * step
    return offset if isinstance(start, int) and start == 0 else start + offset


def length_of(place: Place, x: torch.Tensor, dim: int) -> Size | None:
    size = x.shape[dim]
    if isinstance(size, int):
        place.note(size)
    return size if place.wants(size) else None


def _slices(place: Place, plain: Callable[[], Any], input: Any, dim: int = 0) -> Turns | None:
    count = length_of(place, input, dim)
    return None if count is None else Turns(count, lambda i: input.select(dim, i), plain)


def _pieces(
    place: Place, plain: Callable[[], Any], tensor: Any, split_size: Any, dim: int = 0
) -> Turns | None:
    if isinstance(split_size, (list, tuple)):
        return None
    size = tensor.shape[dim]
    if not place.wants(size, split_size):
        if not is_traced(size) and not is_traced(split_size):
            place.note(ceil_div(size, split_size))
        return None

    def at(index: Size) -> torch.Tensor:
        part = slice(index * split_size, (index + 1) * split_size)
        return tensor[(slice(None),) * (dim % tensor.ndim) + (part,)]

    return Turns(ceil_div(size, split_size), at, plain)


def _enumerated(place: Place, plain: Any, iterable: Any, start: Size = 0) -> Turns | None:
    inner = turns_of(iterable, place)
    if inner is None:
        return None
    return Turns(inner.count, lambda i: (_stepped(start, 1, i), inner.at(i)), plain)


def _zipped(place: Place, plain: Any, *iterables: Any, strict: bool = False) -> Turns | None:
    found = [turns_of(iterable, place) for iterable in iterables]
    parts = [part for part in found if part is not None]
    if not parts or len(parts) < len(found):
        return None
    count = functools.reduce(size_min, [part.count for part in parts])
    return Turns(count, lambda i: tuple(part.at(i) for part in parts), plain)


def _reversed(place: Place, plain: Any, sequence: Any) -> Turns | None:
    inner = turns_of(sequence, place)
    return None if inner is None else inner.backwards(plain)


def _mapped(place: Place, plain: Any, function: Any, *iterables: Any) -> Turns | None:
    inner = _zipped(place, plain, *iterables)
    return None if inner is None else Turns(inner.count, lambda i: function(*inner.at(i)), plain)


def _chunks(place: Place, plain: Any, input: Any, chunks: Size, dim: int = 0) -> Turns | None:
    """A fixed number of chunks is a loop of fixed length."""
    if not place.wants(chunks):
        if not is_traced(chunks):
            place.note(chunks)
        return None
    return _pieces(place, plain, input, ceil_div(input.shape[dim], chunks), dim)


_COMBINED: dict[Any, Any] = {
    enumerate: _enumerated,
    zip: _zipped,
    reversed: _reversed,
    map: _mapped,
}
_PARTS: dict[str, Any] = {"unbind": _slices, "split": _pieces, "chunk": _chunks}
