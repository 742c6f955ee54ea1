"""Time `exportable.export` under each exporter: `python -m benchmarks.exporters`.

The order in which "auto" tries them rests on this. Each export runs once, in a fork of its own.
"""

import functools
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision

import exportable
from benchmarks.processes import Caps, forked
from exportable.codemod.files import write_atomically

RESULTS = Path(__file__).with_name("results") / "exporters.json"
_AXES = {"static": None, "dynamic": {"x": {0: "batch", 2: "height", 3: "width"}}}
MODELS: dict[str, Callable[[], torch.nn.Module]] = {
    "resnet18": torchvision.models.resnet18,
    "mobilenet_v3_small": torchvision.models.mobilenet_v3_small,
    "Swin, 2 stages": lambda: torchvision.models.SwinTransformer(
        [4, 4], 24, [2, 2], [3, 6], [7, 7]
    ),
}


def _seconds(model: torch.nn.Module, path: Path, dynamo: bool, axes: Any) -> float:
    x, start = torch.randn(2, 3, 112, 112), time.process_time()
    options = {"input_names": ["x"], "dynamic_axes": axes}
    report = exportable.export(model.eval(), x, path, dynamo=dynamo, **options)
    assert report.ok, report
    return time.process_time() - start


def main() -> None:
    torch.set_num_threads(1)
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path, log = Path(folder, "model.onnx"), Path(folder, "log")
        for dynamo in (False, True):  # so that no measurement pays for imports
            _seconds(torch.nn.ReLU(), path, dynamo, None)
        for name, build in MODELS.items():
            for sizes, axes in _AXES.items():
                row: dict[str, Any] = {"model": name, "sizes": sizes}
                for exporter in ("tracer", "dynamo"):
                    job = functools.partial(_seconds, build(), path, exporter == "dynamo", axes)
                    seconds, memory = forked(job, Caps(600, 12), log)
                    row[exporter] = {"seconds": round(seconds, 1), "megabytes": memory // 10**6}
                print(row)
                results.append(row)
    write_atomically(RESULTS, f"{json.dumps(results, indent=2)}\n".encode())


if __name__ == "__main__":
    main()
