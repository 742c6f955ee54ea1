"""One measurement, in an interpreter of its own. It prints its CPU seconds as JSON.

It uses only names that every release has, so it can time an earlier one.
"""

import contextlib
import json
import runpy
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import nn

import exportable
from benchmarks.waiting.models import BATCH, HARD, PLAIN, Subject

Record = dict[str, Any]
_TINY = Subject(lambda: nn.Linear(2, 2), (2, 2), BATCH)


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = work()
    return round(time.process_time() - start, 3), result


def _names(subject: Subject, dynamic: bool = True) -> Record:
    names = [f"x{number}" for number in range(subject.inputs)]
    axes = dict.fromkeys(names, subject.axes) if dynamic else None
    return {"input_names": names, "dynamic_axes": axes}


def _by_us(subject: Subject, path: Path) -> Record:
    model, args = subject.made()
    try:
        seconds, report = _timed(lambda: exportable.export(model, args, path, **_names(subject)))
    except Exception as error:
        return {"status": f"raised {type(error).__name__}"}
    return {"status": "verified" if report.ok else "refused", "seconds": seconds}


def _by_torch(subject: Subject, path: Path, dynamo: bool, dynamic: bool, patched: bool) -> float:
    model, args = subject.made()

    def work() -> None:
        with exportable.patched(model) if patched else contextlib.nullcontext():
            options = _names(subject, dynamic)
            torch.onnx.export(model, args, path, dynamo=dynamo, verbose=False, **options)

    return _timed(work)[0]


def export(path: Path, name: str) -> Record:
    _by_us(_TINY, path)
    return _by_us(HARD[name], path)


def stock(path: Path, name: str) -> Record:
    _by_torch(_TINY, path, dynamo=True, dynamic=True, patched=False)
    return {"seconds": _by_torch(HARD[name], path, dynamo=True, dynamic=True, patched=False)}


def patched(path: Path, name: str, exporter: str, sizes: str, side: str) -> Record:
    """`first` is what a tiny model's export takes, with all that is imported for it."""
    how = exporter == "dynamo", sizes == "dynamic", side == "patched"
    PLAIN[name].build()  # imports the model's library
    first = _by_torch(_TINY, path, *how)
    return {"first": first, "seconds": _by_torch(PLAIN[name], path, *how)}


class _Disparity(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, left: torch.Tensor, right: torch.Tensor) -> Any:
        return self.network(left, right)["disp"]


def verify(path: Path, checkout: str, size: str, seed: str) -> Record:
    """HITNet, in which near-ties flip."""
    torch.manual_seed(int(seed))
    source = runpy.run_path(str(Path(checkout, "models", "hit_net_sf.py")))
    model = _Disparity(source["HITNet_SF"]()).eval()
    args = tuple(torch.rand(1, 3, *map(int, size.split("x"))) * 2 - 1 for _ in range(2))
    with exportable.patched(model, target="cpu", diagnose=False):
        torch.onnx.export(model, args, path, dynamo=False, input_names=["left", "right"])
    with torch.no_grad():
        eager = _timed(lambda: model(*args))[0]
    graph = _run_once(path, args)
    seconds, report = _timed(lambda: exportable.verify(model, path, args, target="cpu"))
    return {
        "status": "verified" if report.ok else "refused",
        "seconds": seconds,
        "eager": eager,
        "graph": graph,
        "trials": len(report.trials),
        "with_flips": sum(bool(trial.flipped) for trial in report.trials),
    }


def _run_once(path: Path, args: Sequence[torch.Tensor]) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), args, strict=True)}
    return _timed(lambda: session.run(None, feed))[0]


def main(job: str, *arguments: str) -> None:
    jobs: list[Callable[..., Record]] = [export, stock, patched, verify]
    work = next(each for each in jobs if each.__name__ == job)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        record = work(Path(folder, "model.onnx"), *arguments)
    print(f"\n{json.dumps(record)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
