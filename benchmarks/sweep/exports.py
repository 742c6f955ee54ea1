"""Export one model, with torch alone or with `exportable.export`, and say what came of it."""

import dataclasses
import re
import time
from pathlib import Path
from typing import Any

import torch
from torch import nn

import exportable
from benchmarks.processes import cause
from benchmarks.sweep import trials
from benchmarks.sweep.shrinking import shrink
from benchmarks.sweep.subject import Subject
from benchmarks.sweep.weights import liven

Result = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Prepared:
    subject: Subject
    model: nn.Module
    axes: dict[str, dict[int, str]]
    #: The first is the example.
    trials: list[trials.Trial]


def prepare(subject: Subject) -> Prepared:
    torch.manual_seed(0)
    model, inputs = subject.build().eval(), subject.inputs(subject.example)
    with torch.no_grad():
        shrink(model, lambda: subject.run(model, inputs))
        liven(model, lambda: subject.run(model, inputs))
    model.train().eval()  # drops what timm has cached of the old weights
    return Prepared(subject, model, *trials.plan(subject, model))


class _Positional(nn.Module):
    """Tensors in and tensors out, as people wrap a model for torch's exporters."""

    def __init__(self, prepared: Prepared) -> None:
        super().__init__()
        self.subject, self.model = prepared.subject, prepared.model

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        named = dict(zip(self.subject.shapes, inputs, strict=True))
        return tuple(self.subject.run(self.model, named))


def stock(prepared: Prepared, path: Path, *, dynamo: bool) -> Result:
    inputs, axes = prepared.trials[0].inputs, prepared.axes
    keywords: dict[str, Any] = {"dynamic_axes": axes, "opset_version": 20}
    if dynamo:
        shapes = tuple(dict.fromkeys(axes[name], torch.export.Dim.DYNAMIC) for name in inputs)
        keywords = {"dynamic_shapes": (shapes,)}
    model, args = _Positional(prepared).eval(), tuple(inputs.values())
    try:
        torch.onnx.export(model, args, path, input_names=list(inputs), dynamo=dynamo, **keywords)
    except Exception as error:
        return {"status": "refused", "detail": cause(error)}
    return _judged(prepared, path)


def ours(prepared: Prepared, path: Path, **options: Any) -> Result:
    inputs = prepared.trials[0].inputs
    args, kwargs = prepared.subject.arguments(inputs)
    options |= {"input_names": list(inputs), "dynamic_axes": prepared.axes}
    options["on_progress"] = lambda step: print(f"{time.process_time():.1f} s: {step}")
    try:
        report = exportable.export(prepared.model, args, path, kwargs, **options)
    except Exception as error:
        print(error, *getattr(error, "__notes__", ()))
        return _refused(getattr(error, "findings", ()), cause(error))
    print(report)
    if not path.exists():
        return _refused(report.findings, "")
    warnings = sorted({f.code for f in report.findings if f.severity == "warning"})
    return _judged(prepared, path) | {"exporter": report.exporter, "warnings": warnings}


def _judged(prepared: Prepared, path: Path) -> Result:
    fault = trials.fault(path, prepared.trials)
    return {"status": "wrong", "detail": fault} if fault else {"status": "right"}


def _refused(findings: Any, otherwise: str) -> Result:
    errors = [finding for finding in findings if finding.severity == "error"]
    for finding in errors:
        if finding.line and "site-packages/" in finding.file:
            line = finding.location.rpartition("site-packages/")[2]
            return {"status": "refused with a line", "line": line, "detail": _brief(finding)}
    return {"status": "refused with no line", "detail": _brief(errors[0]) if errors else otherwise}


def _brief(finding: exportable.Finding) -> str:
    return re.sub(r"(/[\w.+-]+)+/", "", finding.message.partition("\n")[0])[:200]
