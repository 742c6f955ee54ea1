"""Look at objects that we merely found, without running any of their code.

A lazy registry imports a library when it is iterated, and a proxy may do so in `isinstance`.
"""

import collections
from typing import Any

_SEQUENCES = (list, tuple, set, collections.deque)


def is_a(value: object, *kinds: type) -> bool:
    return issubclass(type(value), kinds)


def attributes(value: object) -> dict[str, Any]:
    """The instance's own `__dict__`, or an empty one."""
    try:
        own = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return own if type(own) is dict else {}


def built_in(value: object) -> Any:
    """The built-in container that `value` is an instance of, whose methods are safe. Or None."""
    kinds = (collections.OrderedDict, dict, *_SEQUENCES)
    return next((kind for kind in kinds if is_a(value, kind)), None)


def entries(value: Any) -> dict[Any, Any]:
    """A plain copy of a dictionary of any class."""
    return dict(list(dict.items(value)))


def items(value: Any) -> list[Any]:
    """What a built-in container holds; for a dictionary, its values."""
    if is_a(value, dict):
        return list(dict.values(value))
    kind = built_in(value)
    return [] if kind is None else list(kind.__iter__(value))


def read(owner: Any, name: str) -> Any:
    """`name` in a namespace, or in a class's own body."""
    return (owner if type(owner) is dict else vars(owner)).get(name)


def write(owner: Any, name: str, value: Any) -> None:
    if type(owner) is dict:
        owner[name] = value
    else:
        setattr(owner, name, value)
