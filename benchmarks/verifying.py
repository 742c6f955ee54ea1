"""The CPU time of `verify` on right graphs: `python benchmarks/verifying.py`.

It uses only public names, so with PYTHONPATH set to another checkout it times that one.
"""

import tempfile
import time
import warnings
from pathlib import Path

import torch
from torch import nn
from torchvision import models

import exportable

_IMAGE = {0: "batch", 2: "height", 3: "width"}


def main() -> None:
    torch.manual_seed(0)
    tiny = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 3))
    cases: dict[str, tuple[nn.Module, dict[int, str], int]] = {
        "two convolutions": (tiny, _IMAGE, 32),
        "mobilenet_v3_small": (models.mobilenet_v3_small(), _IMAGE, 224),
        "resnet18": (models.resnet18(), _IMAGE, 224),
        "vit, 4 layers": (models.VisionTransformer(224, 16, 4, 6, 384, 1536), {0: "batch"}, 224),
    }
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "model.onnx")
        for name, (model, axes, size) in cases.items():
            for parameter in model.parameters():
                parameter.data += torch.randn_like(parameter) / 100
            x = (torch.randn(2, 3, size, size),)
            for dynamic in ({}, {"x": axes}):
                torch.onnx.export(
                    model.eval(), x, path, input_names=["x"], dynamic_axes=dynamic, dynamo=False
                )
                seconds = []
                for _ in range(3):
                    start = time.process_time()
                    report = exportable.verify(model, path, x)
                    seconds.append(time.process_time() - start)
                kind = "dynamic" if dynamic else "static"
                print(f"{name}, {kind}: {min(seconds):.3f} s, ok={report.ok}")


if __name__ == "__main__":
    main()
