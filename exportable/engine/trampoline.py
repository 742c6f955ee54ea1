"""Redirect a Python function by swapping its `__code__`.

That reaches every alias of the function, and changes nothing that deepcopy or pickle can see.
"""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import threading
import time
from collections.abc import Iterator
from types import CodeType, FunctionType

from exportable.capture.sites import TRAMPOLINE_MARK

# Another thread may be between a trampoline's first instruction and its look-up in SLOTS when the
# last hold ends, so an idle slot lingers.
_LINGER_SECONDS = 10.0


@dataclasses.dataclass
class Slot:
    """A redirected function, and a copy of it that runs its own code."""

    key: int
    function: FunctionType
    original: FunctionType
    holds: int = 0
    released: float = 0.0


SLOTS: dict[int, Slot] = {}
_held: dict[FunctionType, Slot] = {}
_keys = itertools.count(1)
_lock = threading.RLock()


@contextlib.contextmanager
def redirected(function: FunctionType) -> Iterator[int]:
    """Send calls of `function` to `routing.dispatch`, under the key that this yields."""
    slot = hold(function)
    try:
        yield slot.key
    finally:
        _release(slot)


def hold(function: FunctionType) -> Slot:
    with _lock:
        slot = _held.get(function)
        if slot is None:
            slot = Slot(next(_keys), function, _copy(function))
            code = _trampoline(function.__code__, slot.key)
            SLOTS[slot.key] = _held[function] = slot
            function.__code__ = code
        slot.holds += 1
        return slot


def _release(slot: Slot) -> None:
    with _lock:
        slot.holds -= 1
        if slot.holds:
            return
        slot.function.__code__ = slot.original.__code__
        del _held[slot.function]
        slot.released = now = time.monotonic()
        for idle in list(SLOTS.values()):
            if not idle.holds and now - idle.released > _LINGER_SECONDS:
                del SLOTS[idle.key]


def undirected(function: FunctionType) -> FunctionType:
    """A function that runs `function`'s own code, now and later."""
    with _lock:
        return _held[function].original if function in _held else _copy(function)


def original_code(function: FunctionType) -> CodeType:
    """`function`'s own code, even while it is redirected."""
    with _lock:
        return (_held[function].original if function in _held else function).__code__


def _copy(function: FunctionType) -> FunctionType:
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _trampoline(code: CodeType, key: int) -> CodeType:
    """Code with the signature, free variables and place of `code`, for `inspect` to find."""
    count, keyword_count = code.co_argcount, code.co_kwonlyargcount
    positional = list(code.co_varnames[:count])
    keywords = code.co_varnames[count : count + keyword_count]
    rest = iter(code.co_varnames[count + keyword_count :])
    star = [f"*{next(rest)}"] if code.co_flags & inspect.CO_VARARGS else []
    double_star = [f"**{next(rest)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []

    parameters = [*positional, *(star or ["*"] * bool(keywords)), *keywords, *double_star]
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    args = "".join(f"{name}," for name in positional + star)
    kwargs = ",".join([f"{name!r}:{name}" for name in keywords] + double_star)
    template = _compiled(",".join(parameters), args, kwargs, ",".join(code.co_freevars))
    return template.replace(
        co_consts=tuple(
            key if constant == "<key>" else constant for constant in template.co_consts
        ),
        co_filename=code.co_filename,
        co_firstlineno=code.co_firstlineno,
        co_name=code.co_name,
        co_qualname=code.co_qualname,
    )


@functools.cache
def _compiled(parameters: str, args: str, kwargs: str, free: str) -> CodeType:
    # An import is the one way to reach the dispatcher that needs no global or closure cell, and
    # that strict export can follow. The last statement never runs: it keeps the free variables.
    source = (
        f"def outer({free}):\n"
        f" def inner({parameters}): "
        f"from exportable.engine.routing import dispatch as {TRAMPOLINE_MARK}; "
        f"return {TRAMPOLINE_MARK}('<key>', ({args}), {{{kwargs}}}); [{free}]"
    )
    code = compile(source, "<trampoline>", "exec")
    for _ in ("outer", "inner"):
        code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return code
