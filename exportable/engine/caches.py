"""Make `lru_cache` functions neither read nor fill their caches while we run a model.

A hit would freeze a size into the graph, and a miss would leave a traced tensor behind. Other
threads go on using the cache.
"""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any

from exportable.engine import found
from exportable.engine.routing import thread

_LRU_CACHE = type(functools.cache(len))


@dataclasses.dataclass
class _Bypass:
    original: Any
    holds: int = 0


#: By the id of its owner and its name. Blocks may overlap, so the last one to end puts it back.
_bypasses: dict[tuple[int, str], _Bypass] = {}
_lock = threading.Lock()


@contextlib.contextmanager
def bypassed(places: Iterable[tuple[Any, str]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for owner, name in places:
            if _hold(owner, name):
                stack.callback(_release, owner, name)
        yield


def is_bypass(*values: object) -> bool:
    """Whether one of `values` is a bypass, which only this module may put in or take out."""
    return any(type(v) is FunctionType and v.__globals__ is globals() for v in values)


def _hold(owner: Any, name: str) -> bool:
    key = id(owner), name
    with _lock:
        if key not in _bypasses:
            value = found.read(owner, name)
            binder = type(value) if type(value) in (staticmethod, classmethod) else None
            cached = value.__func__ if binder else value
            if type(cached) is not _LRU_CACHE:
                return False
            _bypasses[key] = _Bypass(value)
            found.write(owner, name, binder(_around(cached)) if binder else _around(cached))
        _bypasses[key].holds += 1
        return True


def _release(owner: Any, name: str) -> None:
    key = id(owner), name
    with _lock:
        _bypasses[key].holds -= 1
        if not _bypasses[key].holds:
            found.write(owner, name, _bypasses.pop(key).original)


def _around(cached: Any) -> Callable[..., Any]:
    @functools.wraps(cached, assigned=(*functools.WRAPPER_ASSIGNMENTS, "cache_clear", "cache_info"))
    def bypass(*args: Any, **kwargs: Any) -> Any:
        ours = thread.running is not None or thread.suspended
        return (cached.__wrapped__ if ours else cached)(*args, **kwargs)

    return bypass
