"""Tell the user's code from that of torch, Python and this project."""

import functools
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import torch

import exportable

_OURS = os.path.dirname(exportable.__file__) + os.sep
_PACKAGES = os.path.dirname(os.path.dirname(torch.__file__))
_LIBRARIES = ("torch", "numpy", "onnx", "onnx_ir", "onnxscript", "sympy", "typing_extensions.py")
_FOREIGN = tuple(
    os.path.join(_PACKAGES, name) + ("" if name.endswith(".py") else os.sep) for name in _LIBRARIES
)
_STDLIB = sysconfig.get_path("stdlib") + os.sep
#: A local variable that only the engine's trampolines have.
TRAMPOLINE_MARK = "exportable_dispatch_"


class Site(NamedTuple):
    file: str
    line: int
    function: str


def is_ours(filename: str) -> bool:
    return filename.startswith(_OURS)


@functools.cache
def is_users(filename: str) -> bool:
    """Whether a file is the user's to change or to report on: libraries of models count."""
    if filename.startswith(("<frozen", "<eval_with_key>", _OURS, *_FOREIGN)):
        return False
    return not filename.startswith(_STDLIB) or "-packages" in filename


def is_trampoline(code: CodeType) -> bool:
    return TRAMPOLINE_MARK in code.co_varnames


def callers() -> Iterator[FrameType]:
    """The frames on this thread's stack, innermost first, without trampolines."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not is_trampoline(frame.f_code):
            yield frame
        frame = frame.f_back


def site_of(frame: FrameType) -> Site:
    return Site(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


_CALL = (lambda function, args: function(*args)).__code__


def at_users_line(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, as if the user's line that is running had called it.

    For a helper that can't keep a value in the graph. The tracer's warning and the diagnosis then
    see it frozen where the code had it before the helper was put in.
    """
    frame = next((f for f in callers() if is_users(f.f_code.co_filename)), None)
    if frame is None:
        return function(*args)
    code = frame.f_code
    place = _CALL.replace(
        co_filename=code.co_filename, co_firstlineno=frame.f_lineno, co_name=code.co_name
    )
    return FunctionType(place, frame.f_globals)(function, args)


def users_site(frames: Iterator[FrameType] | None = None) -> Site | None:
    """The innermost line of the user's that is running."""
    return next((site_of(f) for f in frames or callers() if is_users(f.f_code.co_filename)), None)
