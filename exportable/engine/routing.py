"""Decide, for each thread, where a call of a redirected function goes.

Strict export traces through `dispatch`, so it only reads plain attributes, lists and dicts.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any

from exportable.capture.export_call import ExportCall, during
from exportable.capture.reporting import reported_to
from exportable.engine import functions
from exportable.engine.trampoline import SLOTS, original_code, redirected, undirected

if TYPE_CHECKING:
    from exportable.engine.session import Session

__all__ = ["dispatch", "original", "original_code", "suspended", "thread"]


class _Thread(threading.local):
    def __init__(self) -> None:
        #: The sessions that are open, innermost last.
        self.sessions: tuple[Session, ...] = ()
        #: The session whose model is running.
        self.running: Session | None = None
        self.suspended = False
        #: By slot key: what this thread calls in place of one of the exporter's own functions.
        self.stand_ins: dict[int, Callable[..., Any]] = {}


thread = _Thread()
#: By slot key: what handles a call, in any thread, that is made outside a running model.
HANDLERS: dict[int, Callable[..., Any]] = {}


def dispatch(key: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if key in thread.stand_ins:
        return thread.stand_ins[key](*args, **kwargs)
    if thread.running is not None:
        return thread.running.call(key, args, kwargs)
    if key in HANDLERS and not thread.suspended:
        return HANDLERS[key](*args, **kwargs)
    for session in reversed(thread.sessions):
        if session.claims(key, args):
            return session.run(key, args, kwargs)
    return SLOTS[key].original(*args, **kwargs)


@contextlib.contextmanager
def assigned(**values: Any) -> Iterator[None]:
    """Set attributes of `thread` for a while."""
    before = {name: getattr(thread, name) for name in values}
    try:
        vars(thread).update(values)
        yield
    finally:
        vars(thread).update(before)


@contextlib.contextmanager
def replaced(function: Any, stand_in: Callable[..., Any]) -> Iterator[None]:
    """Send this thread's calls of the Python function `function` to `stand_in`."""
    with redirected(function) as key, assigned(stand_ins=thread.stand_ins | {key: stand_in}):
        yield


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Run every model as it was written, even inside `patched` and even if it is a twin."""
    with (
        assigned(sessions=(), running=None, suspended=True),
        during(ExportCall()),
        reported_to(None),
    ):
        yield


def original(target: Callable[..., Any] | str) -> Callable[..., Any]:
    """A callable that runs the unpatched code of `target`, a function or "module:name".

    What that code calls in turn is still patched.
    """
    found = functions.resolve(target, load=True)
    if functions.is_operator(found):
        return found  # an operator patch is masked while it runs
    function = functions.redirectable(found)
    return undirected(function) if isinstance(function, FunctionType) else found
