"""Share work among forked processes, which inherit all that this one holds."""

import concurrent.futures
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_work: Callable[[Any], Any]


def available(jobs: int | None) -> int:
    """How many processes may be used. Forking is only safe on Linux."""
    return (jobs or len(os.sched_getaffinity(0))) if sys.platform == "linux" else 1


def spread(work: Callable[[T], R], items: Sequence[T], jobs: int, chunk: int = 1) -> Iterator[R]:
    """`map(work, items)` in up to `jobs` processes. Only items and results are pickled."""
    if min(jobs, len(items)) < 2:
        yield from map(work, items)
        return
    context = multiprocessing.get_context("fork")
    with concurrent.futures.ProcessPoolExecutor(
        min(jobs, len(items)), context, _adopt, (work,)
    ) as pool:
        yield from pool.map(_do, items, chunksize=chunk)


def _adopt(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work


def _do(item: Any) -> Any:
    return _work(item)
