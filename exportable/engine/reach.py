"""Find the functions and caches that a model's `forward` can reach, without running anything.

A method or an attribute is followed only once some function that was reached names it. So the cost
follows what the model computes, and not what else its class can do, such as `from_pretrained`.
"""

import collections
import contextlib
import functools
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

from exportable.capture.sites import GENERATED, is_users
from exportable.engine import found, functions
from exportable.engine.trampoline import original_code

#: What runs without being named.
_CALLED = ("forward", "__call__", "__getitem__", "_forward_hooks", "_forward_pre_hooks")
#: A `.to` or a `.float` in `forward` is a tensor's, and not the model's override.
_MODULE_API = frozenset(vars(nn.Module)) - {*_CALLED}
#: A longer container is a registry, or data.
_MOST_ITEMS = 64


class Reach:
    """What the names in a model's code lead to, outside torch and the standard library."""

    def __init__(self, model: nn.Module) -> None:
        self.functions: list[FunctionType] = []
        #: Each module global, class attribute and cached method met: its owner and name.
        self.places: list[tuple[Any, str]] = []
        self._seen: dict[object, object] = {}
        self._pending: list[object] = [*reversed([*model.modules()])]
        self._named: set[str] = {*_CALLED}
        #: By name, the classes and instances' dictionaries with a member that nothing names yet.
        self._unnamed: dict[str, list[Any]] = collections.defaultdict(list)
        while self._pending:
            self._visit(self._pending.pop())

    def _first_time(self, key: object, value: object = None) -> bool:
        """`value` is kept, so that its id is not used again."""
        new = key not in self._seen
        self._seen[key] = value
        return new

    def _visit(self, value: Any) -> None:
        if value is None or found.is_a(value, int, float, str, ModuleType, torch.Tensor):
            return
        if not self._first_time(id(value), value):
            return
        if found.is_a(value, type):
            self._class(value)
        elif found.is_a(value, nn.Module):
            self._instance(value, held=True)
        elif (function := functions.redirectable(value)) is not None:
            self._function(functions.innermost(function))
        else:
            if len(items := found.items(value)) <= _MOST_ITEMS:
                self._pending.extend(filter(callable, items))
            if is_users_object(value):
                self._instance(value)

    def _class(self, cls: type) -> None:
        for owner in cls.__mro__:
            if self._first_time((owner, "members")) and is_users_class(owner):
                hidden = _MODULE_API if issubclass(cls, nn.Module) else ()
                for name in vars(owner):
                    if name in _CALLED or not (name.startswith("__") or name in hidden):
                        self._member(owner, name)

    def _instance(self, instance: object, held: bool = False) -> None:
        """With `held`, the functions among its attributes count as named: torch may call them."""
        self._pending.append(type(instance))
        own = found.attributes(instance)
        for name, value in list(own.items()):
            if held and callable(value):
                self._follow(own, name)
            elif name != "_modules" and type(value) not in (int, float, bool, str, set):
                self._member(own, name)

    def _member(self, owner: Any, name: str) -> None:
        if name in self._named:
            self._follow(owner, name)
        else:
            self._unnamed[name].append(owner)

    def _follow(self, owner: Any, name: str) -> None:
        value = found.read(owner, name)
        if found.is_a(owner, type) or callable(value):
            self.places.append((owner, name))
        self._pending.append(value)

    def _name(self, names: Iterable[str]) -> None:
        for name in names:
            self._named.add(name)
            for owner in self._unnamed.pop(name, ()):
                self._follow(owner, name)

    def _function(self, function: FunctionType) -> None:
        code = original_code(function)
        if not self._first_time(function) or not _is_followed(code):
            return
        self.functions.append(function)
        names = dict.fromkeys(_names(code))
        self._name(names)
        self._namespace(function.__globals__, names, set())
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # an empty cell
                self._pending.append(cell.cell_contents)

    def _namespace(self, namespace: dict[str, Any], names: Iterable[str], above: set[int]) -> None:
        for name in filter(namespace.__contains__, names):
            value = namespace[name]
            if found.is_a(value, ModuleType):
                if id(value) not in above and _is_users_module(value):
                    self._namespace(found.attributes(value), names, above | {id(value)})
            elif self._first_time((id(namespace), name)):
                self.places.append((namespace, name))
                self._pending.append(value)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
        elif isinstance(constant, str) and "getattr" in code.co_names:
            yield constant


def _is_users_module(module: ModuleType) -> bool:
    own = found.attributes(module)
    if own.get("__file__") is None:  # a namespace package, a notebook or a built-in module
        return "__path__" in own or own.get("__name__") == "__main__"
    return is_users(own["__file__"])


def is_users_object(value: object) -> bool:
    return any(map(is_users_class, type(value).__mro__))


@functools.lru_cache(maxsize=1024)
def is_users_class(cls: type) -> bool:
    home = sys.modules.get(vars(cls).get("__module__", ""))
    return (home is not None and _is_users_module(home)) or any(
        is_users(original_code(function).co_filename)
        for value in vars(cls).values()
        if (function := functions.redirectable(value)) is not None
    )


def _is_followed(code: CodeType) -> bool:
    return is_users(code.co_filename) or code.co_filename == GENERATED
