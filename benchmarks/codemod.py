"""Time `exportable fix --diff` on a copy of MONAI, and `check` on one of transformers' models.

python -m benchmarks.codemod --torchfix path/to/venv/bin/torchfix
"""

import contextlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, NamedTuple

import psutil
import typer

from benchmarks import tables
from benchmarks.compare import as_app, save
from benchmarks.processes import memory
from benchmarks.settings import machine
from benchmarks.suite import RESULTS
from exportable.cli.terminal import UsageError, counted

_PARSE = """
import ast, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.py"):
    ast.parse(path.read_bytes())
"""
_EXPORTABLE = [sys.executable, "-m", "exportable"]
_FORWARD = re.compile(rb"\bdef forward\(")
#: How many files a commit is taken to change.
_FEW = 3

Commands = dict[str, list[str]]


class _Corpus(NamedTuple):
    folder: Path
    title: str


def _installed(package: str, title: str, inner: str = "") -> _Corpus:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise UsageError(f'{title} is not installed. In the clone, run: pip install ".[dev]"')
    title += f" {importlib.metadata.version(package)}" + f", `{inner}`" * bool(inner)
    return _Corpus(Path(spec.origin).parent / inner, title)


def _given(folder: Path) -> _Corpus:
    return _Corpus(folder.resolve(), folder.resolve().name)


def _run(command: list[str], folder: Path) -> tuple[float, int]:
    """The wall time of `command`, start-up included, and the sum of its processes' peak memory.

    Findings are no failure, but a crash is.
    """
    peak = 0
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=log) as process:
            pids, listed = [process.pid], start
            while process.poll() is None:
                if time.perf_counter() > listed + 0.25:  # a search of all the machine's processes
                    listed = time.perf_counter()
                    with contextlib.suppress(psutil.Error):
                        pids[1:] = [child.pid for child in process.children(recursive=True)]
                peak = max(peak, sum(memory("VmHWM", pid) for pid in pids))
                time.sleep(0.01)
        seconds = time.perf_counter() - start
        log.seek(0)
        errors = log.read()
    if process.returncode not in (0, 1) or "Traceback (most recent call last)" in errors:
        raise UsageError(f"{command[0]} failed:\n{errors[-2000:]}")
    return seconds, peak


def _commands(corpus: _Corpus, *arguments: str) -> Commands:
    """`ast.parse`, the command in one process and on all cores, and `check` of a few models."""
    name = corpus.folder.name
    commands = {"ast.parse": [sys.executable, "-c", _PARSE, name]}
    for jobs in sorted({1, len(os.sched_getaffinity(0))}):
        words = [*arguments, "--jobs", str(jobs)]
        commands[f"exportable {' '.join(words)}"] = [*_EXPORTABLE, *words, name]
    models = sorted(p for p in corpus.folder.rglob("*.py") if _FORWARD.search(p.read_bytes()))
    spaced = {models[len(models) * (2 * n + 1) // (2 * _FEW)] for n in range(_FEW) if models}
    if few := sorted(str(path.relative_to(corpus.folder.parent)) for path in spaced):
        commands[f"exportable check, {counted(len(few), 'file')}"] = [*_EXPORTABLE, "check", *few]
    return commands


def _measure(corpus: _Corpus, repeated: Commands, repeats: int, once: Commands) -> tables.Result:
    """Run the commands in turn on a copy of `corpus`."""
    seconds: dict[str, list[float]] = {label: [] for label in repeated | once}
    peaks: dict[str, list[int]] = {label: [] for label in seconds}
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, corpus.folder.name)
        shutil.copytree(corpus.folder, copy, ignore=shutil.ignore_patterns("__pycache__"))
        lengths = [len(path.read_bytes().splitlines()) for path in copy.rglob("*.py")]
        for label, command in [*repeated.items()] * repeats + [*once.items()]:
            taken, peak = _run(command, copy.parent)
            seconds[label].append(taken)
            peaks[label].append(peak)
    counts = {"package": corpus.title, "files": len(lengths), "lines": sum(lengths)}
    return counts | {"machine": machine(), "seconds": seconds, "peak_bytes": peaks}


def main(
    source: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="A folder instead of MONAI.")
    ] = None,
    large: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="A folder instead of transformers' models, which `--source` alone leaves out.",
        ),
    ] = None,
    torchfix: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="TorchFix's executable. It runs once."),
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Runs of the other commands.")] = 3,
    output: Annotated[Path, typer.Option("--output", "-o")] = RESULTS / "codemod.json",
) -> None:
    """Time `exportable fix --diff` and `check`, with one process and with all cores."""
    fixed = _given(source) if source else _installed("monai", "MONAI")
    checked = _given(large) if large else None
    if not (source or large):
        checked = _installed("transformers", "transformers", "models")
    peers: Commands = {}
    if torchfix:  # Without --fix, it prints its changes as a diff.
        peers["torchfix --jobs 1"] = [str(torchfix.absolute()), "--jobs", "1", fixed.folder.name]

    result = _measure(fixed, _commands(fixed, "fix", "--diff"), repeats, peers)
    if checked:
        result["large"] = _measure(checked, _commands(checked, "check"), repeats, {})
    save(output, result)
    print(tables.codemod(result))


app = as_app(main)

if __name__ == "__main__":
    app()
