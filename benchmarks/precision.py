"""What a lower precision costs real models: the figures of docs/precision.md.

python -m benchmarks.precision [NAME ...] [--hitnet path/to/TinyHITNet] [--target tensorrt]
python -m benchmarks.precision --others [NAME ...]
"""

import argparse
import copy
import importlib
import runpy
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.image
import numpy as np
import torch
from onnxruntime import quantization
from torch import nn
from torchvision import models

import exportable
from benchmarks.sweep.weights import liven

_IMAGE = {0: "batch", 2: "height", 3: "width"}


class Case(NamedTuple):
    build: Callable[[], nn.Module]
    example: Callable[[], tuple[Any, ...]]
    dynamic_axes: dict[str, dict[int, str]] | None = None
    is_trained: bool = False


def _photograph(height: int, width: int) -> torch.Tensor:
    file = Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")
    pixels = torch.tensor(matplotlib.image.imread(file)).permute(2, 0, 1)[None] / 255
    return nn.functional.interpolate(pixels, (height, width), mode="area")


def _normalised() -> tuple[torch.Tensor]:
    return ((_photograph(224, 224) - 0.45) / 0.225,)


def _cases(hitnet: Path | None) -> dict[str, Case]:
    library = importlib.import_module
    cases = {
        "dinov2-small": Case(
            lambda: library("transformers").AutoModel.from_pretrained("facebook/dinov2-small"),
            _normalised,
            {"pixel_values": _IMAGE},
            is_trained=True,
        ),
        "resnet18": Case(
            lambda: library("timm").create_model("resnet18.a1_in1k", pretrained=True),
            _normalised,
            is_trained=True,
        ),
        "swin_t": Case(models.swin_t, _normalised, {"x": _IMAGE}),
        "mvit_v2_s": Case(models.video.mvit_v2_s, lambda: (torch.randn(1, 3, 16, 224, 224),)),
        "swin_unetr": Case(
            lambda: library("monai.networks.nets").SwinUNETR(1, 5, feature_size=24),
            lambda: (torch.randn(1, 1, 64, 64, 64),),
        ),
        "faster_rcnn": Case(
            lambda: models.detection.fasterrcnn_resnet50_fpn(
                weights_backbone=None, num_classes=5, min_size=192, rpn_post_nms_top_n_test=100
            ),
            lambda: ([_photograph(240, 320)[0]],),
        ),
    }
    if hitnet is not None:
        cases["hitnet"] = Case(
            runpy.run_path(str(hitnet / "models" / "hit_net_sf.py"))["HITNet_SF"],
            lambda: tuple((2 * _photograph(96, 168) - 1)[..., i : i + 160] for i in (0, 8)),
        )
    return cases


class _Crops(quantization.CalibrationDataReader):
    def __init__(self, x: torch.Tensor) -> None:
        self._feeds = ({"x": x.roll(20 * i, -1).numpy() * np.float32(1 - i / 20)} for i in range(8))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def _by_other_tools(model: nn.Module, x: torch.Tensor, folder: Path) -> Iterator[tuple[str, Path]]:
    path, full = folder / "reduced.onnx", folder / "full.onnx"
    for dtype in (torch.float16, torch.bfloat16):
        narrow = copy.deepcopy(model).to(dtype)
        torch.onnx.export(narrow, (x.to(dtype),), path, opset_version=22, verbose=False)
        yield f"model.to({dtype})", path
    torch.onnx.export(model, (x,), full, input_names=["x"], dynamo=False)
    quantization.quantize_static(full, path, _Crops(x), per_channel=True)
    yield "quantize_static", path
    quantization.quantize_dynamic(full, path, weight_type=quantization.QuantType.QUInt8)
    yield "quantize_dynamic", path


def _row(name: str, how: str, report: exportable.Report) -> str:
    costs = report.precision_cost.values()
    shares = [cost.top1 for cost in costs if cost.top1 is not None]
    run = [trial.status for trial in report.trials if trial.status != "rejected"]
    cells = (
        name,
        how,
        f"{run.count('ok')} of {len(run)}",
        f"{max(trial.error or 0 for trial in report.trials):.2g}",
        f"{max((cost.relative_error for cost in costs), default=0):.2g}",
        f"{min((cost.cosine for cost in costs), default=1):.5f}",
        f"{100 * min(shares):.1f} %" if shares else "",
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--hitnet", type=Path, help="a checkout of zjjMaiMai/TinyHITNet")
    parser.add_argument("--target", default="onnxruntime")
    parser.add_argument("--others", action="store_true", help="verify graphs of other tools")
    options = parser.parse_args()
    cases = _cases(options.hitnet)
    if unknown := set(options.names) - cases.keys():
        parser.error(f"no case {unknown.pop()}: choose from {', '.join(cases)}")
    for name in options.names or [n for n in cases if cases[n].is_trained or not options.others]:
        torch.manual_seed(0)
        case = cases[name]
        model, args = case.build().eval(), case.example()
        if not case.is_trained:
            liven(model, lambda: model(*args))  # noqa: B023
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            if options.others:
                for how, path in _by_other_tools(model, args[0], Path(folder)):
                    report = exportable.verify(model, path, args, target=options.target)
                    print(report, _row(name, how, report), sep="\n", flush=True)
                continue
            report = exportable.export(
                model,
                args,
                Path(folder, "model.onnx"),
                dynamo=False,
                dynamic_axes=case.dynamic_axes,
                target=options.target,
                precision="float16",
            )
            share = f"{100 * (report.float16_share or 0):.1f} %"
            print(report, _row(name, share, report), sep="\n", flush=True)


if __name__ == "__main__":
    main()
