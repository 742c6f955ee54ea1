"""NVIDIA's parser, builder and runtime, each call of which is made in another process."""

import contextlib
import math
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from exportable.verification import bounds, runtimes

#: How long the library may take to load, and to do anything else.
START_SECONDS, SECONDS = 120.0, 3600.0
_NAMES = {"tensorrt": "TensorRT", "tensorrt_rtx": "TensorRT-RTX"}


class Broken(RuntimeError):
    """The library raised, crashed or hung. The message has no subject: "crashed with SIGSEGV"."""


class Builder:
    """One library in its process. See `worker.Worker` for what can be asked of it."""

    def __init__(self, module: str, process: "subprocess.Popen[bytes]", output: Any) -> None:
        self._process, self._output = process, output
        self.is_rtx = module == "tensorrt_rtx"
        #: The errors and the warnings that the library logged during the last call.
        self.errors: list[str] = []
        self.warnings: list[str] = []
        version = self.ask("start", module, seconds=START_SECONDS)
        self.version = tuple(int(part) for part in version.split(".")[:2])
        self.name = f"{_NAMES[module]} {version}"

    def ask(self, method: str, *arguments: Any, seconds: float | None = None) -> Any:
        seconds = seconds or SECONDS
        try:
            result, fault, log = bounds.within(
                seconds, lambda: self._exchange(method, arguments), self._process.kill
            )
        except bounds.Overrun:
            raise Broken(f"gave no answer in {seconds:.0f} s, and was stopped") from None
        except (EOFError, OSError, pickle.UnpicklingError):
            raise Broken(self._last_words()) from None
        self.errors = [text for is_error, text in log if is_error]
        self.warnings = [text for is_error, text in log if not is_error]
        if fault:
            raise Broken(f"raised {'; '.join([fault, *self.errors[:1]])}")
        return result

    def runtime(self, device: str, outputs: list[str]) -> runtimes.Runtime:
        """The engine that was built last, loaded on `device`."""
        self.ask("load", device)

        def run(feed: runtimes.Feed) -> Any:
            try:
                return self.ask("run", dict(feed), outputs, seconds=math.inf)
            except Broken as error:
                raise RuntimeError(f"{self.name} {error}") from error

        return runtimes.Runtime(self.name, run, stop=self._process.kill, on_gpu=True)

    def _exchange(self, method: str, arguments: tuple[Any, ...]) -> Any:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        pickle.dump((method, arguments), requests)
        requests.flush()
        return pickle.load(replies)

    def _last_words(self) -> str:
        status = self._process.wait()
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        self._output.seek(0)
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        return f"crashed ({how}){f': {lines[-1]}' if lines else ''}"


@contextlib.contextmanager
def started(module: str) -> Iterator[Builder]:
    """Raises `Broken` if the library does not start."""
    # With -P, the worker's neighbours don't hide the modules that have their names.
    command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
    with tempfile.TemporaryFile() as output:
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=output)
        try:
            yield Builder(module, process, output)
        finally:
            process.kill()
            with contextlib.suppress(OSError):  # a request may be left in the pipe
                process.__exit__(None, None, None)
            process.wait()


def device() -> str | None:
    """Where an engine can run, if anywhere. Torch holds its inputs and outputs."""
    return "cuda" if torch.cuda.is_available() else None
