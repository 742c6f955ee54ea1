"""Check each graph of a model, and time the right ones in turn."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import jobs
from benchmarks.making import Record, Workshop
from benchmarks.processes import Failure
from benchmarks.runner import Runner

TOLERANCE = 1e-3  # Of the largest magnitude in each output.
_MATMUL_SIDE = 1024
_MOST_ROUNDS = 200


def agrees(outputs: Path, expected: Path) -> bool:
    """Whether two .npz files hold the same arrays, within TOLERANCE."""
    with np.load(outputs) as got, np.load(expected) as wanted:
        if len(got) != len(wanted):
            return False
        for a, b in zip(got.values(), wanted.values(), strict=True):
            a, b = a.astype(np.float64), b.astype(np.float64)
            limit = TOLERANCE * np.abs(b[np.isfinite(b)]).max(initial=0)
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
        self.workshop.fork("matmul", jobs.write_matmul, folder, _MATMUL_SIDE)
        matmul = self._runner("matmul", folder)
        try:
            matmul.ask("load")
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
        return _MATMUL_SIDE**3 / min(products)

    def _having(self, status: str) -> list[str]:
        return [name for name, record in self.records.items() if record["status"] == status]

    def _runner(self, name: str, inputs: Path) -> Runner:
        graph, settings = self.workshop.graph(name), self.settings
        return Runner(graph, inputs / "inputs.npz", settings.threads, settings.caps)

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
        outputs = (workshop.folder / "outputs.npz").resolve()
        self._start(name).ask("save_outputs", str(outputs))
        right = agrees(outputs, workshop.folder / "reference" / "expected.npz")
        record["judge"] = "reference"
        if (
            self.dynamic or not right
        ):  # Only `verify` tries other shapes, and tells ties from faults.
            arguments = workshop.spec, self.settings.threads, workshop.graph(name)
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
                record["inference_bytes"] = max(
                    runner.ask("peak"), record.get("inference_bytes", 0)
                )
                spent += record["latency_seconds"][-1]
        return spent
