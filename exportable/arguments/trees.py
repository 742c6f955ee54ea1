"""Find the tensors in any value, and build the same value around other tensors."""

import collections
import copy
import dataclasses
import enum
import inspect
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from types import ModuleType
from typing import Any, NamedTuple

import torch

from exportable.capture.traced_float import TracedFloat
from exportable.torch_internals import tree_leaves

Path = tuple[Any, ...]
_SEQUENCES = (list, tuple, collections.deque)
#: Tensors in these are weights or constants, and no part of a call.
_CLOSED = (torch.Tensor, torch.nn.Module, type, ModuleType, enum.Enum, BaseException)
_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, TracedFloat)
_DEEPEST = 12


class Leaf(NamedTuple):
    """A tensor or another value, and the keys and indices that lead to it."""

    path: Path
    value: Any


def children(value: Any, above: tuple[Any, ...] = ()) -> dict[Any, Any] | None:
    """What `value` holds, by key, or None if it is a leaf. `above` has its holders.

    Containers are always opened. Any other object is opened if there is a tensor somewhere in it.
    """
    if isinstance(value, torch.Tensor) or len(above) > _DEEPEST:
        return None
    if not isinstance(value, tuple) and any(value is holder for holder in above):
        return None
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, _SEQUENCES):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    own = attributes(value)
    inside = (leaf for item in own.values() for leaf in leaves(item, (), (*above, value)))
    return own if any(isinstance(leaf.value, torch.Tensor) for leaf in inside) else None


def attributes(value: Any) -> dict[str, Any]:
    """The data in an object that is no container."""
    if value is None or type(value) in (bool, int, float, str):  # which dynamo can follow
        return {}
    if isinstance(value, (*_CLOSED, *_NUMBERS)) or inspect.isroutine(value):
        return {}
    members = (
        item
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for item in vars(kind).items()
    )
    slots = (name for name, member in members if inspect.ismemberdescriptor(member))
    own = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return own | dict(getattr(value, "__dict__", {}))


def leaves(value: Any, path: Path = (), above: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    """The leaves of `value`, in the order in which the exporters flatten containers."""
    inside = children(value, above)
    if inside is None:
        yield Leaf(path, value)
    for key, item in (inside or {}).items():
        yield from leaves(item, (*path, key), (*above, value))


def tensor_leaves(value: Any) -> list[Leaf]:
    return [leaf for leaf in leaves(value) if isinstance(leaf.value, torch.Tensor)]


def mapped(change: Callable[[Any], Any], value: Any, above: tuple[Any, ...] = ()) -> Any:
    """`value` with `change` applied to each leaf, in order. It shares no container with it."""
    inside = children(value, above)
    if inside is None:
        return change(value)
    new = {key: mapped(change, item, (*above, value)) for key, item in inside.items()}
    if isinstance(value, tuple):
        return (
            type(value)(*new.values()) if hasattr(value, "_fields") else type(value)(new.values())
        )
    if type(value) is list:
        return list(new.values())
    if type(value) is dict or (
        isinstance(value, Mapping) and not isinstance(value, MutableMapping)
    ):
        return new
    result = copy.copy(value)
    put = object.__setattr__ if not isinstance(value, (Mapping, *_SEQUENCES)) else _set_item
    for key, item in new.items():
        put(result, key, item)
    return result


def _set_item(container: Any, key: Any, item: Any) -> None:
    container[key] = item


def copied(value: Any) -> Any:
    """A leaf that is safe to give to a model that writes to its inputs, or fills an empty cache."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if callable(value) or not attributes(value):
        return value
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):  # it holds a lock or a file, say
        return value


def is_understood(value: Any, dynamo: bool) -> bool:
    """Whether the exporter itself can take `value` apart."""

    def plain(item: Any) -> bool:
        if isinstance(item, dict):
            return all(isinstance(key, str) for key in item) and all(map(plain, item.values()))
        if isinstance(item, (list, tuple)):
            return all(map(plain, item))
        return not (dataclasses.is_dataclass(item) or attributes(item) or children(item))

    if not dynamo:
        return plain(value)
    theirs, ours = tree_leaves(value), list(leaves(value))
    return (
        all(children(leaf) is None and plain(leaf) for leaf in theirs)
        and sum(map(torch.is_tensor, theirs)) == sum(torch.is_tensor(leaf.value) for leaf in ours)
        and all(isinstance(key, (str, int)) for leaf in ours for key in leaf.path)
    )


def introduce_dataclasses(value: Any, above: tuple[Any, ...] = ()) -> None:
    """Register the dataclasses in `value` with torch, which then flattens them as the graph does.

    That lasts, since the program that dynamo returns builds its outputs by the registration.
    """
    inside = children(value, above)
    if inside and dataclasses.is_dataclass(value) and tree_leaves(value)[0] is value:
        kind: Any = type(value)
        name = f"{kind.__module__}.{kind.__qualname__}"
        torch.export.register_dataclass(kind, serialized_type_name=name)
    for item in (inside or {}).values():
        introduce_dataclasses(item, (*above, value))
