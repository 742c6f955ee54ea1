"""From what a patch names to the function or operator that it replaces."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

import torch

from exportable.engine import found
from exportable.engine.trampoline import original_code
from exportable.torch_internals import is_scripted_when_traced

Target = Callable[..., Any] | str
#: As a target, it stands for every operator.
ATEN = torch.ops.aten


class NotImported(LookupError):
    """The target's module isn't loaded, so no model can be using it."""


def describe(target: Target) -> str:
    if isinstance(target, str):
        return target
    if target is ATEN:
        return "torch.ops.aten"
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
    for layer in _layers(target):
        if type(layer) is FunctionType:
            function = layer
            if is_scripted_when_traced(layer):
                break
    return function


def innermost(function: FunctionType) -> FunctionType:
    """The function inside all decorators, whose source is the one that its author wrote."""
    return [layer for layer in _layers(function) if type(layer) is FunctionType][-1]


def _layers(target: Any) -> Iterator[object]:
    """`target`, what it wraps, and so on. No code of theirs runs."""
    for _ in range(20):  # `__wrapped__` can form a cycle
        yield target
        if found.is_a(target, property):
            target = target.fget
        elif found.is_a(target, functools.cached_property, functools.partial):
            target = target.func
        elif found.is_a(target, MethodType, staticmethod, classmethod):
            target = target.__func__
        elif callable(target) and "__wrapped__" in found.attributes(target):
            target = found.attributes(target)["__wrapped__"]
        else:
            return
