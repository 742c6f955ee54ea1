"""Lists whose length is only known when the graph runs."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from exportable.capture.computed_sizes import size_from
from exportable.capture.markers import mark, scalar
from exportable.capture.recording import by_tracer
from exportable.capture.sizes import Size, fixed, size_tensor
from exportable.ops.flow.forms import Contents, Form, example_for, form_of, marked, packed
from exportable.ops.flow.memory import UNSET, Box, Holder, Moved, Node
from exportable.ops.flow.record import Refused
from exportable.torch_internals import untraced


class Rows(Holder):
    """Stands in for a list that a captured branch or loop appends to."""

    __slots__ = ("origin",)

    def __init__(self, contents: Contents, origin: object = None) -> None:
        self.contents = contents
        #: The list that it replaces. As a slot, it is no part of a picture.
        self.origin = origin

    def append(self, item: Any) -> None:
        self.extend([item])

    def extend(self, items: Iterable[Any]) -> None:
        self.contents = dataclasses.replace(self.contents, tail=(*self.contents.tail, *items))

    def insert(self, index: int, item: Any) -> None:
        contents = self.contents
        if contents.handle is None:
            tail = (*contents.tail[:index], item, *contents.tail[index:])
            self.contents = Contents(tail)
            return
        form = form_of(dataclasses.replace(contents, tail=(*contents.tail, item)))
        assert form is not None
        inputs = [packed(contents, form), packed(item, dataclasses.replace(form, listed=False))]
        inputs.append(size_tensor(index))
        handle = mark("Append", inputs, scalar(torch.float32), **form.attributes())
        examples = [*contents.examples, *contents.tail]
        examples.insert(fixed(index), item)
        self.contents = Contents((), handle, form, tuple(examples))

    def reverse(self) -> None:
        turned = self[::-1]
        self.contents = turned.contents if isinstance(turned, Rows) else Contents(turned)

    def __iadd__(self, items: Iterable[Any]) -> "Rows":
        self.extend(items)
        return self

    def __add__(self, items: Iterable[Any]) -> "Rows":
        return Rows(self.contents).__iadd__(items)

    def __iter__(self) -> Iterator[Any]:
        if self.contents.handle is not None:
            raise Refused("a list whose length varies is used in a way that needs its length")
        return iter(self.contents.tail)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, index: Any) -> Any:
        contents = self.contents
        in_tail = isinstance(index, int) and -len(contents.tail) <= index < 0
        if contents.handle is None or in_tail:
            return contents.tail[index]
        if isinstance(index, slice):
            from exportable.ops.flow.calls import lazily
            from exportable.ops.flow.sequences import Turns

            return lazily(list, Turns(self.size(), self.__getitem__, lambda: list(self))[index])
        handle, form = self._sequence()
        items = [*contents.examples, *contents.tail]
        place = fixed(index) if by_tracer() else len(items)
        example = items[place] if -len(items) <= place < len(items) else UNSET
        item = dataclasses.replace(form, listed=False)
        return marked("At", [handle, size_tensor(index)], item, example)

    def size(self) -> Size:
        if self.contents.handle is None:
            return len(self.contents.tail)
        handle, form = self._sequence()
        if form.count is not None and not by_tracer():
            return form.count
        count = len(self.contents.examples) + len(self.contents.tail)
        return size_from(mark("Length", [handle], scalar(torch.int64, count)))

    def joined(self, dim: int, new_axis: bool) -> torch.Tensor:
        """`torch.stack` of the items, or without `new_axis`, `torch.cat`."""
        join = torch.stack if new_axis else torch.cat
        if self.contents.handle is None:
            return join(list(self), dim)
        handle, form = self._sequence()
        rank = len(form.shape) + new_axis
        axis, shape, example = range(rank)[dim], list(form.shape), form.example
        count = None if by_tracer() else form.count
        if new_axis:
            shape.insert(axis, count)
        else:
            shape[axis] = None if count is None or shape[axis] is None else shape[axis] * count
        if by_tracer():
            items = [*self.contents.examples, *self.contents.tail] or [UNSET]
            with untraced():
                example = join([example_for(item, form) for item in items], axis)
        filled = {a + (new_axis and a >= axis) for a in form.filled if form.kind == "tensor"}
        options = {"axis": axis, "new_axis": int(new_axis), "rank": rank}
        return mark("Concat", [handle], example, shape, filled=filled, **options)  # type: ignore[arg-type]

    def _sequence(self) -> tuple[torch.Tensor, Form]:
        form = form_of(self.contents)
        assert form is not None
        return packed(self.contents, form), form

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise Refused(f"a list whose length varies is given to {getattr(func, '__name__', func)}")


class Table(Holder):
    """Stands in for a list of tuples that grows: one list for each place in the tuples."""

    __slots__ = ("origin",)

    def __init__(self) -> None:
        self.columns: tuple[Any, ...] = ()
        self.origin: object = None

    def append(self, item: tuple[Any, ...]) -> None:
        for column, value in zip(self.columns, item, strict=True):
            column.append(value)

    def size(self) -> Size:
        return self.columns[0].size()

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        if isinstance(index, slice):
            raise Refused("a list of tuples whose length varies is sliced")
        return tuple(column[index] for column in self.columns)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return zip(*self.columns, strict=True)


def successor(value: Any) -> Any:
    """What has replaced the list `value` since its length came to vary, or `value` itself."""
    is_moved = type(value) is list and len(value) == 1 and isinstance(value[0], Moved)
    return value[0].to if is_moved else value


def as_rows(value: Any) -> Rows | None:
    value = successor(value)
    return value if isinstance(value, Rows) else None


class Growth:
    """Turns lists of differing lengths into `Rows` or a `Table`, while two pictures are merged."""

    def __init__(self) -> None:
        self._moved: list[Rows | Table] = []

    def __call__(self, a: Node, b: Node) -> tuple[Node, Node] | None:
        if not all(type(node.owner) in (list, Rows, Table) for node in (a, b)):
            return None
        first, second = (getattr(node.owner, "origin", node.owner) for node in (a, b))
        width = _width(a) or _width(b)
        new = Table() if width else Rows(Contents())
        holder = a.owner if type(a.owner) is type(new) else new
        if first is second and first is not None:
            holder.origin = first
            self._moved.append(holder)
        if isinstance(holder, Table):
            return self._as_table(a, holder, width), self._as_table(b, holder, width)
        return self._as_rows(a, holder), self._as_rows(b, holder)

    @staticmethod
    def _as_table(node: Node, table: Table, width: int) -> Node:
        """The columns are plain lists as yet. Merging them brings each one back here."""
        if node.parts and _width(node) != width:
            raise Refused("a list whose length varies holds items of several kinds")
        if isinstance(node.owner, Table):
            return Node(table, node.parts)
        columns = {
            i: Node([], {row: item.parts[i] for row, item in node.parts.items()})
            for i in range(width)
        }
        return Node(table, {"columns": Node((), columns)})

    @staticmethod
    def _as_rows(node: Node, rows: Rows) -> Node:
        if isinstance(node.owner, Rows):
            return Node(rows, node.parts)
        if any(isinstance(part, Node) for part in node.parts.values()):
            raise Refused(
                "a list whose length varies holds other things than tensors, numbers or tuples"
            )
        items = (part.outer if isinstance(part, Box) else part for part in node.parts.values())
        return Node(rows, {"contents": Contents(tuple(items))})

    def finish(self) -> None:
        """Let other names for the old lists lead to the new ones."""
        for rows in self._moved:
            rows.origin[:] = [Moved(rows)]  # type: ignore[index]


def _width(node: Node) -> int:
    """The length of the tuples that are all of a list's items, or else 0."""
    if isinstance(node.owner, Table):
        return len(node.parts["columns"].parts)
    widths = {
        len(item.parts) if isinstance(item, Node) and type(item.owner) is tuple else 0
        for item in node.parts.values()
    }
    return widths.pop() if len(widths) == 1 else 0
