"""Run the sweep: `python -m benchmarks.sweep [LIBRARY ...]`. It goes on where it was stopped."""

import argparse
import functools
import gc
import importlib
import importlib.metadata
import json
import resource
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks.processes import Caps, Failure, forked
from benchmarks.sweep import exports, libraries, trials
from benchmarks.sweep.exports import Result
from benchmarks.sweep.subject import Subject
from benchmarks.sweep.tables import RESULTS

#: Time is capped in CPU seconds, so that a busy machine gives the same results.
CAPS = Caps(seconds=3600, gigabytes=8)
EXPORTS: dict[str, Callable[..., Result]] = {
    "tracer": functools.partial(exports.stock, dynamo=False),
    "ours": exports.ours,
    "dynamo": functools.partial(exports.stock, dynamo=True),
}


class _OutOfTime(BaseException):
    """Not an `Exception`, which the exporters would catch."""


def _capped(job: Callable[[], Result], seconds: int) -> Result:
    def stop(*_: object) -> None:
        raise _OutOfTime

    signal.signal(signal.SIGXCPU, stop)
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 10))
    try:
        result = job()
    except _OutOfTime as error:
        raise Failure("timed out", f"over {seconds} CPU seconds") from error
    return result | {"seconds": round(time.process_time(), 1)}


def _is_due(row: Result, export: str, flags: argparse.Namespace) -> bool:
    if export in row:
        return False
    rivals = {"tracer-fails": ("tracer",), "both-fail": ("tracer", "ours")}.get(flags.dynamo)
    if export != "dynamo" or rivals is None:
        return export != "dynamo"
    return all(row.get(name, {}).get("status") != "right" for name in rivals)


def _measure(subject: Subject, row: Result, log: Path, flags: argparse.Namespace) -> Result:
    prepared = exports.prepare(subject)
    row["axes"] = sorted({label for axes in prepared.axes.values() for label in axes.values()})
    row["sizes"] = [" ".join(map(str, trial.sizes.values())) for trial in prepared.trials[1:]]
    row["signal"] = round(min(trials.signal(prepared.trials), 1000))
    for name, export in EXPORTS.items():
        if not _is_due(row, name, flags):
            continue
        with tempfile.TemporaryDirectory() as folder:
            job = functools.partial(export, prepared, Path(folder) / "model.onnx")
            capped = functools.partial(_capped, job, flags.seconds)
            try:
                row[name], _ = forked(capped, CAPS, log.with_suffix(f".{name}.log"))
            except Failure as failure:
                row[name] = {"status": "gave no answer", "detail": failure.detail}
        if name == "ours":
            row[name]["commit"] = flags.commit
    return row


def _sweep(library: str, flags: argparse.Namespace) -> None:
    subjects = importlib.import_module(f"{libraries.__name__}.{library}").SUBJECTS
    gc.freeze()
    path = flags.results / f"{library}.json"
    rows: dict[str, Any] = json.loads(path.read_text())["models"] if path.exists() else {}
    packages = (library, "torch", "onnxscript", "onnxruntime")
    versions = {name: importlib.metadata.version(name) for name in packages}
    for name, subject in subjects.items():
        if name in flags.skip or (flags.only and name not in flags.only):
            continue
        row = {} if flags.again == "all" else dict(rows.get(name, {}))
        is_right = row.get("ours", {}).get("status") == "right"
        if flags.again == "ours" or (flags.again == "failures" and not is_right):
            row.pop("ours", None)
        if not any(_is_due(row, export, flags) for export in EXPORTS):
            continue
        log = flags.logs / f"{library}-{name}.log"
        try:
            rows[name], _ = forked(functools.partial(_measure, subject, row, log, flags), CAPS, log)
        except Failure as failure:
            print(library, name, "was not built:", failure.detail, flush=True)
            continue
        shown = {e: rows[name][e]["status"] for e in EXPORTS if e in rows[name]}
        print(library, name, shown, flush=True)
        lines = ",\n".join(f"{json.dumps(n)}: {json.dumps(rows.get(n, {}))}" for n in subjects)
        new = path.with_suffix(".new")
        new.write_text(f'{{"versions": {json.dumps(versions)}, "models": {{\n{lines}\n}}}}\n')
        new.replace(path)


def _warm_up() -> None:
    """Load what the exporters import on first use, so that no fork pays for it."""
    with tempfile.TemporaryDirectory() as folder:
        for dynamo in (False, True):
            exports.exportable.export(
                torch.nn.Linear(2, 2),
                (torch.ones(2, 2),),
                Path(folder) / "model.onnx",
                dynamo=dynamo,
                dynamic_axes={"input": {0: "batch"}},
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", default=libraries.NAMES)
    parser.add_argument("--only", nargs="+", help="the names of architectures")
    parser.add_argument("--again", choices=("failures", "ours", "all"), help="what to run anew")
    parser.add_argument(
        "--dynamo",
        choices=("tracer-fails", "both-fail", "never"),
        default="tracer-fails",
        help="when to try stock dynamo, which takes most of the time",
    )
    parser.add_argument("--skip", nargs="+", default=(), help="architectures to leave out")
    parser.add_argument("--seconds", type=int, default=120, help="CPU seconds for one export")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--logs", type=Path, default=Path(tempfile.gettempdir()) / "sweep-logs")
    flags = parser.parse_args()
    head = ["git", "rev-parse", "--short", "HEAD"]
    flags.commit = subprocess.check_output(head, cwd=Path(__file__).parent, text=True).strip()
    for folder in (flags.results, flags.logs):
        folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    _warm_up()
    for library in flags.libraries:
        _sweep(library, flags)


if __name__ == "__main__":
    main()
