"""Find the functions and caches that a model's methods can reach, without running them."""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

from exportable.capture.sites import is_users
from exportable.engine import functions
from exportable.engine.trampoline import original_code

LRU_CACHE = type(functools.cache(len))


class Reach:
    """What the names in a model's code lead to, outside torch and the standard library."""

    def __init__(self, model: nn.Module) -> None:
        self.functions: list[FunctionType] = []
        #: Each module global, class attribute and instance attribute met: its owner and name.
        self.places: list[tuple[Any, str]] = []
        self._seen: set[object] = set()
        self._pending: list[object] = []
        for module in model.modules():
            self._seen.add(id(module))
            self._instance(module)
        while self._pending:
            self._visit(self._pending.pop())

    def _first_time(self, key: object) -> bool:
        new = key not in self._seen
        self._seen.add(key)
        return new

    def _instance(self, instance: object) -> None:
        self._pending.append(type(instance))
        for name, value in vars(instance).items():
            if isinstance(value, LRU_CACHE):
                self.places.append((vars(instance), name))
            if not isinstance(value, (int, float, str, set)) and not _is_empty(value):
                self._pending.append(value)

    def _visit(self, value: object) -> None:
        if isinstance(value, (ModuleType, torch.Tensor)) or not self._first_time(id(value)):
            return
        if isinstance(value, (list, tuple, dict)):
            items = value.values() if isinstance(value, dict) else value
            if len(value) <= 64:  # a longer one is a registry, or data
                self._pending.extend(item for item in items if callable(item))
        elif isinstance(value, type):
            self._class(value)
        elif (function := functions.redirectable(value)) is not None:
            self._function(inspect.unwrap(function))
        elif is_users_object(value):
            self._instance(value)

    def _class(self, cls: type) -> None:
        self._pending.extend(cls.__mro__[1:])
        if is_users_class(cls):
            for name, value in vars(cls).items():
                if not name.startswith("__") or name == "__call__":
                    self.places.append((cls, name))
                    self._pending.append(value)

    def _function(self, function: object) -> None:
        if not isinstance(function, FunctionType) or not self._first_time(function):
            return
        code = original_code(function)
        if not is_users(code.co_filename):
            return
        self.functions.append(function)
        names = set(_names(code))
        self._namespace(function.__globals__, names, set())
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # an empty cell
                self._pending.append(cell.cell_contents)

    def _namespace(self, namespace: dict[str, Any], names: set[str], above: set[int]) -> None:
        for name in sorted(names & namespace.keys()):
            value = namespace[name]
            if isinstance(value, ModuleType):
                if id(value) not in above and _is_users_module(value):
                    self._namespace(vars(value), names, above | {id(value)})
            elif self._first_time((id(namespace), name)):
                self.places.append((namespace, name))
                self._pending.append(value)


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, dict) and not value)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_users_module(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    if file is None:  # a namespace package, a notebook or a built-in module
        return "__path__" in vars(module) or module.__name__ == "__main__"
    return is_users(file)


def is_users_object(value: object) -> bool:
    return any(map(is_users_class, type(value).__mro__)) and hasattr(value, "__dict__")


@functools.lru_cache(maxsize=1024)
def is_users_class(cls: type) -> bool:
    return any(
        is_users(original_code(function).co_filename)
        for value in vars(cls).values()
        if (function := functions.redirectable(value)) is not None
    )
