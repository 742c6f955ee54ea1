"""Make the reference and the graphs of one model, in a folder that later runs can reuse."""

import dataclasses
import functools
import json
import shutil
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import jobs
from benchmarks.processes import Failure, forked
from benchmarks.settings import EARLIER, OURS, TORCH, Settings, machine
from exportable.cli.spec import ModelSpec
from exportable.cli.terminal import UsageError

Record = dict[str, Any]


@dataclasses.dataclass
class Workshop:
    spec: ModelSpec
    settings: Settings
    folder: Path
    say: Callable[[str], None]

    def graph(self, name: str) -> Path:
        if name == EARLIER and self.settings.earlier:
            return self.settings.earlier / self.folder.name / OURS[0] / "model.onnx"
        return self.folder / name / "model.onnx"

    def fork(self, name: str, job: Callable[..., Any], *args: Any) -> tuple[Any, int]:
        log = self.folder / f"{name}.log"
        fresh = self.settings.device == "cuda"
        return forked(functools.partial(job, *args), self.settings.caps, log, fresh)

    def machine(self) -> Record:
        if self.settings.device == "cpu":
            return machine()
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            return machine() | {"gpu": self.fork("gpu", jobs.gpu_name)[0]}
        except Failure as failure:
            raise UsageError(f"--device cuda: {failure.detail}") from failure

    def reference(self) -> Record:
        if (record := self._cached("reference")) is None:
            self.say("running the eager model")
            try:
                folder = self._emptied("reference")
                record, _ = self.fork(
                    "reference", jobs.reference, self.spec, self.settings.threads, folder
                )
            except Failure as failure:
                raise UsageError(f"no eager reference: {failure.detail}") from failure
            self._store("reference", record)
        return record

    def graphs(self) -> dict[str, Record]:
        """How making each graph went. The `status` of one that exists is "made"."""
        wanted = [name for name in self.settings.graphs if name not in (*TORCH, EARLIER)]
        names = dict.fromkeys([*(name.partition("+")[0] for name in wanted), *wanted])
        records = {n: r for n in names if n not in OURS and (r := self._cached(n)) is not None}
        fresh = [name for name in names if name not in records]
        records |= {n: {"status": "made", "export_seconds": [], "export_bytes": 0} for n in fresh}
        for _ in range(self.settings.export_repeats):
            for name in fresh:
                if records[name]["status"] == "made":
                    self._make(name, records)
        for name in fresh:
            if records[name]["status"] == "made":
                files = self.graph(name).parent.iterdir()
                records[name]["file_bytes"] = sum(file.stat().st_size for file in files)
                records[name]["nodes"] = self.fork("nodes", jobs.count_nodes, self.graph(name))[0]
            self._store(name, records[name])
        return {name: records.get(name) or {"status": "made"} for name in self.settings.graphs}

    def _make(self, name: str, records: dict[str, Record]) -> None:
        base, _, tool = name.partition("+")
        settings, path = self.settings, self._emptied(name) / "model.onnx"
        if tool and records[base]["status"] != "made":
            records[name] = {"status": "no graph", "detail": f"{base} gave none"}
            return
        self.say(f"making {name}")
        try:
            if tool:
                seconds, peak = self.fork(name, jobs.simplify, tool, self.graph(base), path)
                seconds += statistics.median(records[base]["export_seconds"])
                peak = max(peak, records[base]["export_bytes"])
            else:
                how = (name.removeprefix("exportable-"), name in OURS)
                seconds, peak = self.fork(name, jobs.export, self.spec, settings, *how, path)
        except Failure as failure:
            records[name] = {"status": f"export {failure.status}", "detail": failure.detail}
            return
        records[name]["export_seconds"].append(seconds)
        records[name]["export_bytes"] = max(peak, records[name]["export_bytes"])

    def _emptied(self, name: str) -> Path:
        (self.folder / f"{name}.json").unlink(missing_ok=True)
        shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / name).mkdir(parents=True)
        return self.folder / name

    @functools.cached_property
    def _key(self) -> str:
        """All that a kept graph, or a kept failure, depends on, apart from the model's source."""
        s = self.settings
        how = (s.device, s.precision, s.opset, s.threads, s.export_repeats, s.caps)
        return repr((self.spec, how, machine()))

    def _store(self, name: str, record: Record) -> None:
        (self.folder / f"{name}.json").write_text(json.dumps({"key": self._key, "record": record}))

    def _cached(self, name: str) -> Record | None:
        path = self.folder / f"{name}.json"
        if not (self.settings.reuse_peers and path.is_file()):
            return None
        stored = json.loads(path.read_text())
        return stored["record"] if stored["key"] == self._key else None
