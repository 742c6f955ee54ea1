"""Time `exportable fix --diff` on a copy of MONAI, against `ast.parse` and TorchFix.

python -m benchmarks.codemod --torchfix path/to/venv/bin/torchfix
"""

import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import tables
from benchmarks.compare import as_app, save
from benchmarks.settings import machine
from benchmarks.suite import RESULTS
from exportable.cli.terminal import UsageError

_PARSE = """
import ast, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.py"):
    ast.parse(path.read_bytes())
"""


def _seconds(command: list[str], folder: Path) -> float:
    """The wall time of `command`, start-up included. Findings are no failure, but a crash is."""
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    seconds = time.perf_counter() - start
    if done.returncode not in (0, 1) or "Traceback (most recent call last)" in done.stderr:
        raise UsageError(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return seconds


def _monai() -> tuple[Path, str]:
    spec = importlib.util.find_spec("monai")
    if spec is None or spec.origin is None:
        raise UsageError('MONAI is not installed. In the clone, run: pip install ".[monai]"')
    return Path(spec.origin).parent, f"MONAI {importlib.metadata.version('monai')}"


def main(
    source: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="A folder instead of MONAI.")
    ] = None,
    torchfix: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="TorchFix's executable. It runs once."),
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Runs of the other commands.")] = 3,
    output: Annotated[Path, typer.Option("--output", "-o")] = RESULTS / "codemod.json",
) -> None:
    """Time `exportable fix --diff` with one process and with all cores."""
    source, package = (source, source.resolve().name) if source else _monai()
    name, cores = source.resolve().name, len(os.sched_getaffinity(0))
    commands = {"ast.parse": [sys.executable, "-c", _PARSE, name]}
    for jobs in sorted({1, cores}):
        arguments = ["fix", "--diff", "--jobs", str(jobs)]
        label = f"exportable {' '.join(arguments)}"
        commands[label] = [sys.executable, "-m", "exportable", *arguments, name]

    seconds: dict[str, list[float]] = {label: [] for label in commands}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        lengths = [len(path.read_bytes().splitlines()) for path in folder.rglob("*.py")]
        for _ in range(repeats):
            for label, command in commands.items():
                seconds[label].append(_seconds(command, folder))
        if torchfix:  # Without --fix, it prints its changes as a diff.
            arguments = ["--jobs", "1"]
            command = [str(torchfix.absolute()), *arguments, name]
            seconds[f"torchfix {' '.join(arguments)}"] = [_seconds(command, folder)]

    result = {"package": package, "files": len(lengths), "lines": sum(lengths)}
    result |= {"machine": machine(), "seconds": seconds}
    save(output, result)
    print(tables.codemod(result))


app = as_app(main)

if __name__ == "__main__":
    app()
