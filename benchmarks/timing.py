"""Check each graph of a model, and time the right ones in turn."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import jobs
from benchmarks.graph_server import GraphServer
from benchmarks.making import Record, Workshop
from benchmarks.processes import Failure
from benchmarks.runner import Runner
from benchmarks.settings import PROVIDERS, TOLERANCES, TORCH
from benchmarks.torch_server import TorchServer
from exportable.cli.terminal import UsageError

#: Large enough to keep the device busy.
_MATMUL_SIDES = {"cpu": 1024, "cuda": 8192}
_MOST_ROUNDS = 200


def agrees(outputs: Path, expected: Path, tolerance: float) -> bool:
    """Whether two .npz files hold the same arrays, within `tolerance`."""
    with np.load(outputs) as got, np.load(expected) as wanted:
        if len(got) != len(wanted):
            return False
        for a, b in zip(got.values(), wanted.values(), strict=True):
            a, b = a.astype(np.float64), b.astype(np.float64)
            limit = tolerance * np.abs(b[np.isfinite(b)]).max(initial=0)
            if a.shape != b.shape or not np.allclose(a, b, rtol=0, atol=limit):
                return False
    return True


class Race:
    """Adds load time, latency and memory to the records of the graphs that verify."""

    def __init__(self, workshop: Workshop, records: dict[str, Record], dynamic: bool) -> None:
        self.workshop, self.settings = workshop, workshop.settings
        self.records, self.dynamic = records, dynamic
        self.runners: dict[str, Runner] = {}

    def run(self) -> float:
        """Returns the multiply-adds a second of the fastest plain matrix product in this race."""
        folder = self.workshop.folder / "matmul"
        folder.mkdir(exist_ok=True)
        side = _MATMUL_SIDES[self.settings.device]
        self.workshop.fork("matmul", jobs.write_matmul, folder, side, self.settings.precision)
        matmul = self._runner("matmul", folder)
        try:
            try:
                matmul.ask("load")
            except Failure as failure:
                raise UsageError(f"no graph can run: {failure.detail}") from failure
            for name in self._having("made"):
                with self._attempt(name):
                    self._qualify(name)
            self.workshop.say(f"timing {len(self._having('right'))} graphs")
            products, spent = [], 0.0
            for done in itertools.count(1):
                products += [matmul.ask("run") for _ in range(2)]
                spent += self._round(done)
                enough = spent >= self.settings.min_seconds or done >= _MOST_ROUNDS
                if not self._having("right") or (enough and done >= self.settings.repeats):
                    break
        finally:
            for runner in (matmul, *self.runners.values()):
                runner.close()
        return side**3 / min(products)

    def _having(self, status: str) -> list[str]:
        return [name for name, record in self.records.items() if record["status"] == status]

    def _runner(self, name: str, inputs: Path) -> Runner:
        workshop, settings, inputs = self.workshop, self.settings, inputs / "inputs.npz"
        if name in TORCH:
            how = (workshop.spec, settings, inputs, name == "compile")
            return Runner(functools.partial(TorchServer, *how), settings.caps)
        where = (settings.threads, settings.device, PROVIDERS[settings.device])
        server = functools.partial(GraphServer, workshop.graph(name), inputs, *where)
        return Runner(server, settings.caps)

    @contextlib.contextmanager
    def _attempt(self, name: str) -> Iterator[None]:
        """Record a failure, and afterwards unload the graph if it is out or there is no room."""
        try:
            yield
        except Failure as failure:
            self.records[name] |= {"status": f"run {failure.status}", "detail": failure.detail}
        resident = sum(runner.resident_bytes() for runner in self.runners.values())
        crowded = resident > self.settings.resident_gigabytes * 1e9
        if name in self.runners and (crowded or self.records[name]["status"] != "right"):
            self.runners.pop(name).close()

    def _start(self, name: str) -> Runner:
        runner = self.runners[name] = self._runner(name, self.workshop.folder / "reference")
        self.records[name].setdefault("load_seconds", []).append(runner.ask("load"))
        for _ in range(self.settings.warmups):
            runner.ask("run")
        return runner

    def _qualify(self, name: str) -> None:
        workshop, record = self.workshop, self.records[name]
        workshop.say(f"checking {name}")
        for _ in range(self.settings.export_repeats - 1):
            with contextlib.closing(self._runner(name, workshop.folder / "reference")) as runner:
                record.setdefault("load_seconds", []).append(runner.ask("load"))
        outputs, expected = (
            workshop.folder / "outputs.npz",
            workshop.folder / "reference/expected.npz",
        )
        self._start(name).ask("save_outputs", outputs)
        right = agrees(outputs, expected, TOLERANCES[self.settings.precision])
        record["judge"] = "reference"
        if name in TORCH:  # It is the model, so only rounding can make it differ.
            record |= {} if right else {"detail": "differs from float32 on the CPU"}
            right = True
        elif self.dynamic or not right:
            # Only `verify` tries other shapes, and tells ties from faults.
            arguments = workshop.spec, self.settings, workshop.graph(name)
            right, _ = workshop.fork(f"{name}.verify", jobs.verifies, *arguments)
            record["judge"] = "verify"
        record["status"] = "right" if right else "wrong"

    def _round(self, number: int) -> float:
        """Time each graph once, starting with a different one each round."""
        names, spent = self._having("right"), 0.0
        first = number % max(len(names), 1)
        for name in names[first:] + names[:first]:
            record = self.records[name]
            with self._attempt(name):
                runner = self.runners.get(name) or self._start(name)
                record.setdefault("latency_seconds", []).append(runner.ask("run"))
                if self.settings.device == "cpu":  # A GPU's memory is not measured.
                    peak = max(runner.ask("peak"), record.get("inference_bytes", 0))
                    record["inference_bytes"] = peak
                spent += record["latency_seconds"][-1]
        return spent
