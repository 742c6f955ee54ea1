"""Something to time, in a new interpreter."""

import multiprocessing
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.processes import Caps, Failure, cause, memory, receive


class Runner:
    """The parent's handle. `ask` calls a method of what `server` returns in the other process."""

    def __init__(self, server: Callable[[], Any], caps: Caps) -> None:
        self.caps = caps
        self.pipe, theirs = multiprocessing.Pipe()
        search_path = [str(Path(__file__).parents[1]), *sys.path]
        program = f"import sys; sys.path = {search_path!r}; from {__name__} import serve; serve()"
        self.process = subprocess.Popen(
            [sys.executable, "-c", program, str(theirs.fileno())], pass_fds=[theirs.fileno()]
        )
        theirs.close()
        self.pipe.send(server)

    def ask(self, method: str, *args: Any) -> Any:
        try:
            self.pipe.send((method, args))
        except OSError:
            raise Failure("failed", "the process died") from None
        return receive(self.pipe, self.process.pid, self.caps)

    def resident_bytes(self) -> int:
        return memory("VmRSS", self.process.pid)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.pipe.close()


def serve() -> None:
    pipe = Connection(int(sys.argv.pop()))
    server = pipe.recv()()
    while True:
        try:
            method, args = pipe.recv()
        except (EOFError, KeyboardInterrupt):
            return
        try:
            pipe.send(getattr(server, method)(*args))
        except Exception as error:
            pipe.send(Failure("failed", cause(error)))
