"""What is known about the value of an expression."""

import functools
from collections.abc import Iterable
from typing import Any, ClassVar, Literal, NamedTuple


class Kind:
    """Not an `Enum`, whose members take four times as long to read in Python 3.11."""

    NOTHING: ClassVar["Kind"]  # None, or no value yet
    OTHER: ClassVar["Kind"]  # anything that does not come from the inputs: settings, weights, code
    NUMBER: ClassVar["Kind"]
    SEQUENCE: ClassVar["Kind"]
    TENSOR: ClassVar["Kind"]
    INPUT: ClassVar["Kind"]  # comes from the inputs: a tensor, or perhaps a container of them
    ARRAY: ClassVar["Kind"]  # numpy

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"Kind.{self.name}"


for _name in Kind.__annotations__:
    setattr(Kind, _name, Kind(_name))

_TENSORLIKE = (Kind.TENSOR, Kind.INPUT)


#: An "index" is an int unless a caller or a setting is unusual: too weak to drop an `int()` on.
NumberType = Literal["int", "index", "float", "bool"] | None


class Value(NamedTuple):
    kind: Kind = Kind.OTHER
    #: Follows a size that may vary. Of a tensor: its shape does.
    size: bool = False
    #: Follows the contents of an input.
    data: bool = False
    type: NumberType = None
    nonnegative: bool = False
    #: A float that came through `ops.to_float`, and so keeps double precision in a graph.
    double: bool = False
    #: Of a sequence: any element, and each one if the length is known.
    item: "Value | None" = None
    items: "tuple[Value, ...] | None" = None
    #: Of a sequence: all or part of a tensor's shape.
    shape: Literal["whole", "part"] | None = None
    #: Of a tensor: it is boolean; its shape depends on contents.
    mask: bool = False
    ragged: bool = False
    #: Of an INPUT: it is a size or a sequence of them, at a depth that differs from call to call.
    nested_sizes: bool = False
    #: The functions, classes, instances and modules that it may be. A `str` names a library's.
    refs: frozenset[Any] = frozenset()

    @property
    def varies(self) -> bool:
        return self.size or self.data

    @property
    def tensorlike(self) -> bool:
        return self.kind in _TENSORLIKE

    @property
    def qualified(self) -> str:
        """The library name that it refers to, if it refers to nothing else, or ""."""
        if len(self.refs) != 1:
            return ""
        (name,) = self.refs
        return name if isinstance(name, str) else ""

    @property
    def varying_number(self) -> bool:
        return self.kind is Kind.NUMBER and self.varies

    @property
    def varying_numbers(self) -> bool:
        """A varying number, or a sequence with one in it at any depth."""
        if self.kind is Kind.SEQUENCE:
            return any(item.varying_numbers for item in self.items or [self.element()])
        return self.varying_number

    @property
    def integral(self) -> bool:
        return self.type in ("int", "index")

    @property
    def only_sizes(self) -> bool:
        """Whole numbers that follow no contents, alone or in sequences."""
        if self.kind is Kind.SEQUENCE:
            return self.element().only_sizes
        return self.nested_sizes or (self.kind is Kind.NUMBER and self.integral and not self.data)

    def as_operand(self) -> "Value":
        """As seen by an operator that no sequence has, such as `/`."""
        return derived(Kind.NUMBER, self, type="index") if self.nested_sizes else self

    def element(self, index: int | None = None) -> "Value":
        """What indexing or iterating gives."""
        if self.kind is Kind.SEQUENCE:
            if self.items and index is not None and -len(self.items) <= index < len(self.items):
                return self.items[index]
            return self.item or OTHER
        return self if self.tensorlike or self.kind is Kind.ARRAY else OTHER

    def mapped(self, **changes: Any) -> "Value":
        """With `changes` made to it and to everything in it."""
        item = self.item and self.item.mapped(**changes)
        items = self.items and tuple(value.mapped(**changes) for value in self.items)
        return self._replace(item=item, items=items, **changes)

    def fixed(self) -> "Value":
        return self.mapped(size=False, data=False) if self.varies else self

    def doubted(self) -> "Value":
        """As seen by a function that may have other callers than those known."""
        if self.kind is Kind.NUMBER:
            if self.type != "int" and not self.double:
                return self
            return self._replace(type="index" if self.type == "int" else self.type, double=False)
        if self.item is None:
            return self
        items = self.items and tuple(value.doubted() for value in self.items)
        return self._replace(item=self.item.doubted(), items=items)


NOTHING = Value(Kind.NOTHING)
OTHER = Value()
INPUT = Value(Kind.INPUT, size=True, data=True)
TENSOR = Value(Kind.TENSOR, size=True, data=True)
COUNT = Value(Kind.NUMBER, type="int", nonnegative=True)
SIZE = COUNT._replace(size=True)


#: There are few values that refer to no code, so each is made once.
_shared = functools.cache(Value)


def derived(kind: Kind, *sources: Value, **fields: Any) -> Value:
    """A value that varies as `sources` do. It holds no other value, and refers to no code."""
    size = data = ragged = False
    for source in sources:
        if source is not OTHER:
            size, data, ragged = size or source.size, data or source.data, ragged or source.ragged
    if ragged and kind is not Kind.NUMBER:
        fields.setdefault("ragged", True)
    return _shared(kind, size, data, **fields)


def reference(*refs: Any) -> Value:
    return Value(refs=frozenset(refs))


def sequence(
    item: Value,
    items: tuple[Value, ...] | None = None,
    shape: Literal["whole", "part"] | None = None,
    ragged: bool = False,
) -> Value:
    """A sequence, of unknown length unless `items` are given."""
    if item.item and item.item.item:  # a limit on depth, so that loops and recursion settle
        item = derived(Kind.INPUT if item.varies else Kind.OTHER, item)
    make = Value if items or item.refs or item.item else _shared
    ragged = ragged or item.ragged
    return make(
        Kind.SEQUENCE, item.size, item.data, item=item, items=items, shape=shape, ragged=ragged
    )


def row(items: Iterable[Value]) -> Value:
    """A sequence of known length."""
    items = tuple(items)
    shallow = len(items) <= 12 and not any(item.item and item.item.item for item in items)
    return sequence(join_all(items), items=items if shallow else None)


def join_all(values: Iterable[Value]) -> Value:
    found = NOTHING
    for value in values:
        if value is not found and value is not NOTHING:
            found = join(found, value)
    return found


def join(a: Value, b: Value) -> Value:
    """A value that may be either."""
    if a is b or b.kind is Kind.NOTHING:
        return a
    if a.kind is Kind.NOTHING:
        return b
    if a.refs or b.refs or a.item or b.item:
        return _either(a, b)
    return _either_plain(a, b)


def _either(a: Value, b: Value) -> Value:
    if a == b:
        return a
    kind = a.kind
    if a.kind is not b.kind:
        kinds = {a.kind, b.kind} - {Kind.OTHER}
        if len(kinds) == 1:
            kind = kinds.pop()
        elif a.varies != b.varies and not (a.tensorlike or b.tensorlike):
            kind = a.kind if a.varies else b.kind
        else:
            kind = Kind.INPUT if a.varies or b.varies else Kind.OTHER
    if kind is Kind.SEQUENCE:
        items = None
        if a.items and b.items and len(a.items) == len(b.items):
            items = tuple(map(join, a.items, b.items))
        shape = a.shape if a.shape == b.shape else None
        return sequence(join(a.element(), b.element()), items=items, shape=shape)
    found = derived(
        kind,
        a,
        b,
        type=_either_type(a, b) if kind is Kind.NUMBER else None,
        nonnegative=a.nonnegative and b.nonnegative,
        double=(a.double or b.double) and all(v.double or not v.varies for v in (a, b)),
        mask=a.mask and b.mask,
        nested_sizes=kind is Kind.INPUT and a.only_sizes and b.only_sizes,
    )
    return found._replace(refs=a.refs | b.refs) if a.refs or b.refs else found


_either_plain = functools.cache(_either)


def _either_type(a: Value, b: Value) -> NumberType:
    if a.type == b.type:
        return a.type
    if "float" in (a.type, b.type):
        return "float"
    return "index" if all(v.integral or not v.varies for v in (a, b)) else None
