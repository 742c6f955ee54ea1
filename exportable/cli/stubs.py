"""Stand-ins for modules that a checkout imports, and that its model never uses."""

import contextlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

from torch import nn

from exportable.capture.sites import callers


class StubUsed(RuntimeError):
    pass


def stub_hint(error: BaseException) -> str:
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return ""
    return f". If the model never uses it, add --stub {error.name}"


@contextlib.contextmanager
def stubbed(names: Sequence[str], tell: Callable[[str], None]) -> Iterator[None]:
    """Let `names` and all in them import. Afterwards they don't, or libraries might use them."""
    finder = _Finder(names)
    real = {name: sys.modules.pop(name) for name in list(sys.modules) if finder.covers(name)}
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for name in [name for name in sys.modules if finder.covers(name)]:
            del sys.modules[name]
        sys.modules.update(real)
    if finder.decorators:
        tell(f"--stub: @{', @'.join(finder.decorators)} left what it decorates as it is")


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self.decorators: dict[str, None] = {}

    def covers(self, name: str) -> bool:
        return any(f"{name}.".startswith(f"{stub}.") for stub in self._names)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not self.covers(name):
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        def attribute(name: str) -> Any:
            return getattr(_Stub(module.__name__, self.decorators), name)

        vars(module).update(__getattr__=attribute, __all__=[], __version__="0")


class _Stub:
    """Does as a constant, a base class, a decorator or a type while a file is imported.

    Once a model is built or run, a call of it is an error: to do nothing might leave the model
    without a layer, or without its weights.
    """

    def __init__(self, name: str, decorators: dict[str, None]) -> None:
        self.__name, self.__decorators = name, decorators

    def __getattr__(self, name: str) -> "_Stub":
        if name.startswith(("__", "_Stub__")):
            raise AttributeError(name)
        return _Stub(f"{self.__name}.{name}", self.__decorators)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.__require_an_import()
        if len(args) == 1 and not kwargs and isinstance(args[0], (type, FunctionType)):
            self.__decorators[self.__name] = None
            return args[0]
        return self

    def __bool__(self) -> bool:
        self.__require_an_import()
        return True

    def __require_an_import(self) -> None:
        for frame in callers():
            if frame.f_code.co_filename.startswith("<frozen importlib"):
                return
            if isinstance(frame.f_locals.get("self"), nn.Module):
                break
        raise StubUsed(f"the model uses {self.__name}, which --stub left out: install it")

    def __getitem__(self, key: object) -> "_Stub":
        self.__require_an_import()
        return self

    __or__ = __ror__ = __getitem__

    def __iter__(self) -> Iterator[Any]:
        self.__require_an_import()
        return iter(())

    def __setitem__(self, key: object, value: object) -> None:
        self.__require_an_import()

    def __mro_entries__(self, bases: object) -> tuple[()]:
        return ()

    def __instancecheck__(self, instance: object) -> bool:
        return False

    def __repr__(self) -> str:
        return f"<{self.__name}, which --stub left out>"
