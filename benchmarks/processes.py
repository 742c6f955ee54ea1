"""Run work in a process of its own, under caps on time and memory. Needs Linux."""

import contextlib
import dataclasses
import multiprocessing
import os
import re
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any


class Failure(Exception):
    """A job that gave no result. `status` is "out of memory", "timed out" or "failed"."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail


@dataclasses.dataclass(frozen=True)
class Caps:
    seconds: float
    gigabytes: float


def memory(field: str, pid: int | str = "self") -> int:
    """`VmRSS` or its peak, `VmHWM`, in bytes. Unlike `ru_maxrss`, the peak is never inherited."""
    with contextlib.suppress(OSError):
        if match := re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1]) * 1024
    return 0


def cause(error: BaseException) -> str:
    """The first line of the innermost error, without this machine's folders."""
    while error.__cause__ is not None:
        error = error.__cause__
    line = re.sub(r"(/[\w.+-]+)+/", "", str(error).strip().partition("\n")[0])
    return f"{type(error).__name__}: {line[:160]}"


def receive(pipe: Connection, pid: int, caps: Caps) -> Any:
    """The next answer of the process `pid`. After a Failure, the caller ends the process."""
    deadline = time.monotonic() + caps.seconds
    while not pipe.poll(0.05):
        if memory("VmRSS", pid) > caps.gigabytes * 1e9:
            raise Failure("out of memory", f"over {caps.gigabytes:g} GB")
        if time.monotonic() > deadline:
            raise Failure("timed out", f"over {caps.seconds:g} s")
    try:
        answer = pipe.recv()
    except (EOFError, ConnectionError):
        raise Failure("failed", "the process died") from None
    if isinstance(answer, Failure):
        raise answer
    return answer


def forked(job: Callable[[], Any], caps: Caps, log: Path, fresh: bool = False) -> tuple[Any, int]:
    """The result of `job` in a fork, and how far its memory rose above what it started with.

    With `fresh` it runs in a new interpreter instead, as CUDA may not start in a fork.
    """
    reader, writer = multiprocessing.Pipe(duplex=False)
    context: Any = multiprocessing.get_context("spawn" if fresh else "fork")
    process = context.Process(target=_child, args=(job, writer, log))
    process.start()
    writer.close()
    try:
        return receive(reader, process.pid or 0, caps)
    finally:
        process.kill()
        process.join()
        reader.close()


def _child(job: Callable[[], Any], pipe: Connection, log: Path) -> None:
    with log.open("w", buffering=1) as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
        inherited = memory("VmRSS")
        try:
            with contextlib.redirect_stdout(file), contextlib.redirect_stderr(file):
                result = job()
            pipe.send((result, memory("VmHWM") - inherited))
        except Exception as error:
            traceback.print_exc(file=file)
            pipe.send(error if isinstance(error, Failure) else Failure("failed", cause(error)))
