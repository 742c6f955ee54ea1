"""One graph in onnxruntime, in a new interpreter that never imports torch."""

import multiprocessing
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.processes import Caps, Failure, cause, memory, receive


class Runner:
    """The parent's handle. `ask` calls a method of the `_Server` in the other process."""

    def __init__(self, graph: Path, inputs: Path, threads: int, caps: Caps) -> None:
        self.caps = caps
        self.pipe, theirs = multiprocessing.Pipe()
        arguments = [theirs.fileno(), graph.resolve(), inputs.resolve(), threads]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.runner", *map(str, arguments)],
            cwd=Path(__file__).parents[1],
            pass_fds=[theirs.fileno()],
        )
        theirs.close()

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


class _Server:
    def __init__(self, graph: str, inputs: str, threads: str) -> None:
        import numpy
        import onnxruntime

        self.graph = graph
        self.options = onnxruntime.SessionOptions()
        self.options.intra_op_num_threads = int(threads)
        self.options.log_severity_level = 4
        # Threads that kept spinning after a run would slow the next graph's turn.
        self.options.add_session_config_entry("session.force_spinning_stop", "1")
        self.inputs = dict(numpy.load(inputs))
        self.session: Any = None
        self.results: list[Any] = []
        self.idle = memory("VmRSS")

    def load(self) -> float:
        import onnxruntime

        self.session = None
        start = time.perf_counter()
        self.session = onnxruntime.InferenceSession(
            self.graph, self.options, ["CPUExecutionProvider"]
        )
        return time.perf_counter() - start

    def run(self) -> float:
        feed = {value.name: self.inputs[value.name] for value in self.session.get_inputs()}
        self.results = []
        start = time.perf_counter()
        self.results = self.session.run(None, feed)
        return time.perf_counter() - start

    def save_outputs(self, path: str) -> None:
        import numpy

        numpy.savez(path, *self.results)

    def peak(self) -> int:
        return memory("VmHWM") - self.idle


def _serve(descriptor: str, *arguments: str) -> None:
    pipe, server = Connection(int(descriptor)), _Server(*arguments)
    while True:
        try:
            method, args = pipe.recv()
        except (EOFError, KeyboardInterrupt):
            return
        try:
            pipe.send(getattr(server, method)(*args))
        except Exception as error:
            pipe.send(Failure("failed", cause(error)))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
