"""Keep a graph from running for ever, or from taking all the memory."""

import contextlib
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import psutil

T = TypeVar("T")
_POLL_SECONDS = 0.05
#: How long a runtime gets to notice that it was told to stop. It looks only between two nodes.
_GRACE_SECONDS = 2
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Overrun(RuntimeError):
    """The graph was stopped, for the time or the memory that it took."""


def spare_bytes() -> int:
    """How much memory a graph may take: three quarters of what the machine or container has."""
    spare = psutil.virtual_memory().available
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            spare = min(spare, int(Path(file).read_text()) - psutil.Process().memory_info().rss)
    return max(spare * 3 // 4, 2**26)


def within(seconds: float, work: Callable[[], T], stop: Callable[[], Any]) -> T:
    """`work()`, in a thread of its own so that Ctrl-C is heard. `stop` makes it end early."""
    outcome: list[Any] = []
    done = threading.Event()

    def attempt() -> None:
        try:
            outcome.append(work())
        except BaseException as error:
            outcome.append(error)
        done.set()

    worker = threading.Thread(target=attempt, name="exportable-graph", daemon=True)
    deadline = time.monotonic() + seconds
    worker.start()
    try:
        while not done.wait(_POLL_SECONDS):
            if time.monotonic() > deadline:
                raise Overrun(
                    f"the graph was stopped after {seconds:.0f} s, far longer than the model "
                    "takes: a loop in it may never end"
                )
    finally:
        if not done.is_set():
            stop()
        worker.join(_GRACE_SECONDS)
    if isinstance(outcome[0], BaseException):
        raise outcome.pop()
    return outcome.pop()
