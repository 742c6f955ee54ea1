"""Recognise the upstream code that a patch was written for."""

import ast
import contextlib
import functools
import linecache
import warnings
import weakref
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import Any

from exportable.digests.syntax import combine, digest
from exportable.engine import functions
from exportable.engine.trampoline import original_code

_digests: weakref.WeakKeyDictionary[FunctionType, tuple[CodeType, str | None]] = (
    weakref.WeakKeyDictionary()
)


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
    """What the dotted `name` means in the module that defines `function`.

    "self" is the class that defines it, whatever a copy calls that class.
    """
    function = functions.innermost(function)
    first, *rest = name.split(".")
    if first == "self":
        first, *rest = *original_code(function).co_qualname.split(".")[:-1], *rest
    return functools.reduce(getattr, rest, function.__globals__[first])


def _unwrapped(target: Any) -> FunctionType:
    function = functions.redirectable(target)
    if function is None:
        raise ValueError(f"{functions.describe(target)} is not a Python function")
    return functions.innermost(function)


def _digest(function: FunctionType) -> str:
    code = original_code(function)
    if _digests.get(function, (None,))[0] is not code:
        linecache.checkcache(code.co_filename)
        node = _definition(code, linecache.getlines(code.co_filename, function.__globals__))
        _digests[function] = code, None if node is None else digest(node)
    if (found := _digests[function][1]) is None:
        raise ValueError(f"the source of {functions.describe(function)} is not available")
    return found


def _definition(code: CodeType, lines: list[str]) -> ast.FunctionDef | None:
    """The `def` of `code`. Its own lines are parsed first, as a library's file may be long."""
    start = code.co_firstlineno - 1
    if code.co_name in ("__init__", "<lambda>") or start >= len(lines):
        return None
    depth = _indentation(lines[start])
    end = max(line or 0 for *_, line in code.co_lines())
    while end < len(lines) and (
        _indentation(lines[end]) > depth or lines[end].lstrip()[:1] in ("", "#", ")", "]", "}")
    ):
        end += 1
    own = ["if 1:\n" if depth else "\n", *lines[start:end]]
    for text, first in (("".join(own), 2), ("".join(lines), code.co_firstlineno)):
        # The warnings are about escape sequences, say.
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return next(
                (
                    node
                    for node in ast.walk(ast.parse(text))
                    if isinstance(node, ast.FunctionDef)
                    and node.name == code.co_name
                    and min([node.lineno, *(d.lineno for d in node.decorator_list)]) == first
                ),
                None,
            )
    return None


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())
