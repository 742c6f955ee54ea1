"""Tell the user's code from that of torch, Python and this project."""

import functools
import os
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import torch

import exportable

_OURS = os.path.dirname(exportable.__file__) + os.sep
#: What called this file launched our command, and is none of the user's code.
COMMANDS = os.path.join(_OURS, "cli", "graphs.py")
_PACKAGES = os.path.dirname(os.path.dirname(torch.__file__))
_LIBRARIES = ("torch", "numpy", "onnx", "onnx_ir", "onnxscript", "sympy", "typing_extensions.py")
_FOREIGN = tuple(
    os.path.join(_PACKAGES, name) + ("" if name.endswith(".py") else os.sep) for name in _LIBRARIES
)
_STDLIB = sysconfig.get_path("stdlib") + os.sep
_INSTALLED = tuple(
    folder + os.sep
    for folder in (_PACKAGES, os.path.join(_STDLIB, "site-packages"), *site.getsitepackages())
)
#: The file of code made by `exec`, such as a dataclass's `__init__`. It has no line to show.
GENERATED = "<string>"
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
    if filename.startswith((GENERATED, "<frozen", "<eval_with_key>", _OURS, *_FOREIGN)):
        return False
    return not filename.startswith(_STDLIB) or is_installed(filename)


def is_installed(filename: str) -> bool:
    """Whether a file belongs to an installed package, which `exportable fix` should not edit."""
    return filename.startswith(_INSTALLED)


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
    """The innermost line of the user's that is running. Under `python -c`, it is in no file."""
    generated = None
    for frame in frames or callers():
        if frame.f_code.co_filename == COMMANDS:
            break
        if is_users(frame.f_code.co_filename):
            return site_of(frame)
        if generated is None and frame.f_code.co_filename == GENERATED:
            generated = site_of(frame)
    return generated


def is_from_model(error: BaseException) -> bool:
    """Whether `error` came out of a call of a module, and not from our own work around that."""
    calling = torch.nn.Module.__call__.__code__
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(code is calling or is_users(code.co_filename) for code in codes[1:])
