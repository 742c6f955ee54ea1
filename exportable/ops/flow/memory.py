"""Pictures of everything that a piece of code can reach and change, to compare and to put back.

A picture is a tree. Its inner nodes are variables, containers and objects, and all else is a leaf.
"""

import collections
import copy
import dataclasses
import functools
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import torch
from torch import nn

from exportable.capture.sites import is_users
from exportable.ops.flow.record import Refused

#: What a variable or an attribute holds before it is set.
UNSET: Any = type("Unset", (), {"__repr__": lambda self: "nothing"})()
_LISTS = (list, collections.deque)
_MODULE_PLUMBING = frozenset(vars(nn.Module())) - {"_modules", "_buffers"}


class Holder:
    """A sequence of this package's. Its attributes belong in a picture."""

    def size(self) -> Any:
        """The number of items, which may be traced."""
        raise NotImplementedError


@dataclasses.dataclass(eq=False)
class Node:
    owner: Any
    parts: dict[Any, Any]


@dataclasses.dataclass(eq=False)
class Box:
    """A leaf that stands for `value`, which is `outer` to the code around a region."""

    value: Any
    outer: Any


@dataclasses.dataclass(eq=False)
class Moved:
    """All that is left in a list once its length varies. Any use of it fails."""

    to: Any


class Memory:
    """What `functions` can reach. The variables in `dead` are never read once they have run."""

    def __init__(self, functions: Sequence[Any], dead: Collection[str] = ()) -> None:
        cells = [
            pair
            for function in functions
            if isinstance(function, FunctionType)
            for pair in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        ]
        self._dead = [cell for name, cell in cells if name in dead]
        #: A list that a variable no longer names may still be the caller's.
        earlier = [_read(cell).get(0) for _, cell in cells]
        self._result = CellType()
        self._root = {"code": tuple(functions), "earlier": earlier, "result": self._result}
        #: The tensors that modules hold, by id.
        self.resident: dict[int, torch.Tensor] = {}
        self.before: Node = self.picture()

    def picture(self) -> Node:
        seen: dict[int, Any] = {}

        def take(value: Any, in_module: bool) -> Any:
            if type(value) is list and len(value) == 1 and isinstance(value[0], Moved):
                value = value[0].to
            if id(value) in seen:
                return seen[id(value)]
            if in_module and isinstance(value, torch.Tensor) and not hasattr(self, "before"):
                self.resident[id(value)] = value
            kind: Any = type(value)
            if not _is_inner(kind):
                return value
            seen[id(value)] = value  # a cycle ends in a leaf
            in_module |= isinstance(value, nn.Module)
            parts = {key: take(part, in_module) for key, part in _read(value).items()}
            node = seen[id(value)] = Node(value, parts)
            return node

        return take(self._root, False)

    def commit(self, picture: Node) -> Any:
        """Install `picture` for good, and give the result in it."""
        install(picture)
        return _read(self._result).get(0)

    def run(self, start: Node, function: Callable[[], Any]) -> Node:
        """The picture after running `function` from `start`, with its result. Leaves no trace."""
        try:
            install(start)
            dead = [(cell, _read(cell)) for cell in self._dead]
            self._result.cell_contents = function()
            for cell, contents in dead:
                _write(cell, contents)
            return self.picture()
        finally:
            install(self.before)


@functools.cache
def _is_inner(kind: type) -> bool:
    plain = (*_LISTS, tuple, dict, CellType, FunctionType, MethodType, SimpleNamespace)
    if issubclass(kind, (*plain, functools.partial, nn.Module, Holder)):
        return True
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    users = is_users(file) if file else kind.__module__ == "__main__"
    return users and kind.__dictoffset__ != 0 and not issubclass(kind, (type, torch.Tensor))


def _read(owner: Any) -> dict[Any, Any]:
    match owner:
        case tuple() | list() | collections.deque():
            return dict(enumerate(owner))
        case dict():
            return dict(dict.items(owner))
        case FunctionType():
            return dict(enumerate(owner.__closure__ or ()))
        case MethodType():
            return {} if isinstance(owner.__self__, torch.Tensor) else {0: owner.__self__}
        case functools.partial():
            return {0: owner.func}
        case CellType():
            try:
                return {0: owner.cell_contents}
            except ValueError:
                return {}
        case nn.Module():
            return {k: v for k, v in vars(owner).items() if k not in _MODULE_PLUMBING}
    return dict(vars(owner))


def _write(owner: Any, parts: dict[Any, Any]) -> Any:
    """`owner` with these parts: changed in place, or if that can't be, a new one."""
    old = _read(owner)
    if old.keys() == parts.keys() and all(old[key] is parts[key] for key in old):
        return owner
    match owner:
        case tuple():
            return getattr(owner, "_make", type(owner))(list(parts.values()))
        case list() | collections.deque():
            owner.clear()
            owner.extend(parts.values())
        case CellType() if parts:
            owner.cell_contents = parts[0]
        case CellType():
            del owner.cell_contents
        case FunctionType() | MethodType() | functools.partial():
            raise Refused("it chooses between functions")
        case _:
            table = owner if isinstance(owner, dict) else vars(owner)
            for key in old.keys() - parts.keys():
                dict.pop(table, key) if type(table) is dict else table.__delitem__(key)
            for key, part in parts.items():
                if old.get(key, UNSET) is not part:
                    table[key] = part
    return owner


def install(picture: Any) -> Any:
    """Make the variables and objects look like `picture`. Gives what its root stands for."""
    done: dict[Node, Any] = {}

    def put(node: Any) -> Any:
        if not isinstance(node, Node):
            return node.value if isinstance(node, Box) else node
        if node not in done:
            parts = {key: put(part) for key, part in node.parts.items()}
            done[node] = _write(node.owner, {k: v for k, v in parts.items() if v is not UNSET})
        return done[node]

    return put(picture)


def mapped(picture: Any, function: Callable[[Any], Any]) -> Any:
    """`picture` with `function` of each leaf in its place."""
    done: dict[Node, Node] = {}

    def visit(node: Any) -> Any:
        if not isinstance(node, Node):
            return function(node)
        if node not in done:
            done[node] = Node(node.owner, {key: visit(part) for key, part in node.parts.items()})
        return done[node]

    return visit(picture)


def leaves(picture: Any) -> Iterator[Any]:
    found: list[Any] = []
    mapped(picture, found.append)
    return iter(found)


def merged(
    first: Any,
    second: Any,
    leaf: Callable[[Any, Any], Any],
    uneven: Callable[[Node, Node], tuple[Node, Node] | None],
) -> Any:
    """One picture from two, with `leaf` of each two leaves that stand in the same place.

    `uneven` may give two nodes to merge in the place of two that hold different numbers of things.
    """
    done: dict[tuple[int, int], Any] = {}

    def visit(a: Any, b: Any) -> Any:
        if not isinstance(a, Node) and not isinstance(b, Node):
            return leaf(a, b)
        key = id(a), id(b)
        if key not in done:
            done[key] = (both if isinstance(a, Node) and isinstance(b, Node) else one)(a, b)
        return done[key]

    def one(a: Any, b: Any) -> Any:
        node, other = (a, b) if isinstance(a, Node) else (b, a)
        itself = (other.value if isinstance(other, Box) else other) is node.owner
        if itself or (_is_fixed(node.owner) and _unset(other)):
            return node.owner
        if not _unset(other):
            return leaf(*(x.owner if x is node else x for x in (a, b)))
        pairs = {key: (p, other) if node is a else (other, p) for key, p in node.parts.items()}
        return Node(node.owner, {key: visit(*pair) for key, pair in pairs.items()})

    def both(a: Node, b: Node) -> Node:
        if type(a.owner) is not type(b.owner) or a.parts.keys() != b.parts.keys():
            a, b = uneven(a, b) or (a, b)
        owner, same_keys = a.owner, a.parts.keys() == b.parts.keys()
        tuples = isinstance(owner, tuple) and isinstance(b.owner, tuple)
        if type(owner) is not type(b.owner) and not tuples:
            raise Refused(f"it gives a {type(owner).__name__} or a {type(b.owner).__name__}")
        if not same_keys and isinstance(owner, (*_LISTS, tuple, dict)):
            raise Refused(f"it changes what a {type(owner).__name__} holds")
        if owner is not b.owner and not tuples:
            if _is_fixed(owner):
                raise Refused("it chooses between modules or functions")
            owner = copy.copy(owner)
        keys = {**a.parts, **b.parts}
        return Node(owner, {k: visit(a.parts.get(k, UNSET), b.parts.get(k, UNSET)) for k in keys})

    return visit(first, second)


def _unset(leaf: Any) -> bool:
    return (leaf.value if isinstance(leaf, Box) else leaf) is UNSET


def _is_fixed(owner: Any) -> bool:
    return isinstance(owner, (nn.Module, FunctionType, MethodType, functools.partial, CellType))
