"""From what a patch names to the function or operator that it replaces."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

from exportable.engine.trampoline import original_code
from exportable.torch_internals import is_scripted_when_traced

Target = Callable[..., Any] | str


class NotImported(LookupError):
    """The target's module isn't loaded, so no model can be using it."""


def describe(target: Target) -> str:
    if isinstance(target, str):
        return target
    if is_operator(target) and (name := torch.overrides.resolve_name(target)):
        return name
    name = getattr(target, "__qualname__", None) or repr(target)
    return f"{module}:{name}" if (module := getattr(target, "__module__", None)) else name


def resolve(target: Target, *, load: bool = False) -> Any:
    """The object that `target` names. Raises AttributeError if its module has no such thing."""
    if not isinstance(target, str):
        return target
    module_name, _, path = target.partition(":")
    module = importlib.import_module(module_name) if load else sys.modules.get(module_name)
    if module is None:
        raise NotImported(module_name)
    return functools.reduce(getattr, path.split("."), module)


def is_operator(target: object) -> bool:
    """Whether calls of `target` reach a `TorchFunctionMode`."""
    if isinstance(target, FunctionType):
        return (target.__module__ or "").partition(".")[0] == "torch" and (
            "handle_torch_function" in original_code(target).co_names
            or target in torch.overrides.get_testing_overrides()
        )
    return redirectable(target) is None and not isinstance(target, type)


def redirectable(target: object) -> FunctionType | None:
    """The Python function to redirect for `target`: the one inside its decorators, which stay.

    `script_if_tracing` is the exception: under the tracer it never calls the function inside.
    """
    function = None
    for _ in range(20):  # `__wrapped__` can form a cycle
        if isinstance(target, FunctionType):
            function = target
            if is_scripted_when_traced(target):
                break
        if isinstance(target, property):
            target = target.fget
        elif isinstance(target, (functools.cached_property, functools.partial)):
            target = target.func
        elif inspect.ismethod(target):
            target = target.__func__
        elif isinstance(target, (staticmethod, classmethod)) or _has_wrapped(target):
            target = target.__wrapped__  # type: ignore[attr-defined]
        else:
            break
    return function


def _has_wrapped(target: object) -> bool:
    # Not `hasattr`, which would wake lazy modules and the like.
    return callable(target) and inspect.getattr_static(target, "__wrapped__", None) is not None
