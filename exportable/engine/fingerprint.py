"""Recognise the upstream code that a patch was written for."""

import ast
import functools
import inspect
import linecache
import warnings
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from exportable.digests.syntax import combine, digest
from exportable.engine import functions
from exportable.engine.trampoline import original_code


def fingerprint(target: functions.Target, inlines: Iterable[str] = ()) -> str:
    """The value for `patch(upstream=...)` that matches `target` as it is now.

    `target` is a function or "module:name". `inlines` names the helpers in its module whose work
    the patch does too. Raises ValueError if there is no source to read.
    """
    function = _unwrapped(functions.resolve(target, load=True))
    parts = [_digest(function)]
    for name in inlines:
        try:
            parts.append(_digest(_unwrapped(look_up(function, name))))
        except (KeyError, AttributeError):
            raise ValueError(f"{function.__module__} has no {name}") from None
    return combine(*parts) if len(parts) > 1 else parts[0]


def look_up(function: FunctionType, name: str) -> Any:
    """What the dotted `name` means in the module that defines `function`."""
    first, *rest = name.split(".")
    return functools.reduce(getattr, rest, inspect.unwrap(function).__globals__[first])


def _unwrapped(target: Any) -> FunctionType:
    function = functions.redirectable(target)
    if function is None:
        raise ValueError(f"{functions.describe(target)} is not a Python function")
    return inspect.unwrap(function)


def _digest(function: FunctionType) -> str:
    code = original_code(function)
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    found = _digests(source).get((code.co_name, code.co_firstlineno))
    if found is None:
        raise ValueError(f"the source of {functions.describe(function)} is not available")
    return found


@functools.lru_cache(maxsize=256)
def _digests(source: str) -> dict[tuple[str, int], str]:
    """The digest of each function in a file, by its name and the line where its code starts."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about escape sequences, say
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return {}
    return {
        (node.name, min([node.lineno, *(d.lineno for d in node.decorator_list)])): digest(node)
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) and node.name != "__init__"
    }
