"""A whole verification: inspect the graph, run every trial, explain a failure, and report."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from exportable.arguments import dynamic
from exportable.arguments.example import Example
from exportable.findings import ExportError, Finding
from exportable.passes import reading
from exportable.targets import TARGETS
from exportable.verification import graphs, inspection, runtimes, tensorrt
from exportable.verification.judge import Judge
from exportable.verification.localise import Patching, localise
from exportable.verification.report import Report, Trial

Sizes = Mapping[str, int]
Inputs = tuple[tuple[Any, ...], dict[str, Any]]
_BETTER_EXAMPLE = {
    "no-detections": "use trained weights and a picture that shows objects, or lower the threshold",
    "small-mismatch": "verify again with trained weights, or with a lower tolerance",
    "tied-scores": "verify again with trained weights",
}


@dataclasses.dataclass
class Audit:
    """The settings of a verification. `run` does it."""

    model: torch.nn.Module
    example: Example
    target: str
    provider: str | None
    opset_version: int | None
    tolerance: float | None
    shapes: Sizes | Iterable[Sizes] | None
    on_progress: Callable[[str], None] | None
    #: Given the example and the inputs of a failed trial, the lines that froze a size or a value.
    blame: Callable[[Inputs, Inputs], list[Finding]] = lambda *_: []
    #: The axes asked for, given the leaf of each graph input and the names of the outputs.
    asked: Callable[[Mapping[str, int], Sequence[str]], list[dynamic.Axis]] = lambda *_: []
    input_names: Sequence[str] | None = None
    patching: Patching | None = None
    #: After `run`: the smallest trial that failed, with its inputs.
    failure: Trial | None = None
    #: After a failed `run`: the patches that were seen to be right when run eagerly.
    cleared: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        runtimes.require(self.target, self.provider)
        if self.tolerance is not None and not 0 <= self.tolerance < math.inf:
            raise ValueError(f"tolerance must be 0 or more, not {self.tolerance}")
        self._extra: list[Any] = (
            [self.shapes] if isinstance(self.shapes, Mapping) else list(self.shapes or ())
        )
        if not all(isinstance(sizes, Mapping) for sizes in self._extra):
            raise TypeError(
                'shapes takes sizes by axis name, such as [{"height": 96, "width": 128}]'
            )

    def progress(self, text: str) -> None:
        if self.on_progress is not None:
            self.on_progress(text)

    def judge(self, path: Path) -> Judge:
        return Judge(
            self.model,
            path,
            self.example.args,
            self.example.kwargs,
            target=self.target,
            provider=self.provider,
            tolerance=self.tolerance,
            input_names=self.input_names,
        )

    def run(self, path: Path) -> Report:
        self.progress("loading the graph")
        graph = reading.read(path)
        report = Report(
            str(path),
            self.target,
            opset=reading.opset(graph),
            nodes=sum(node.op_type != "Constant" for node in reading.nodes(graph)),
            inputs={port.name: port.shape or [] for port in graphs.inputs(graph)},
            outputs={port.name: port.shape or [] for port in graphs.outputs(graph)},
            findings=list(inspection.inspect_graph(graph, self.model, self.opset_version)),
        )
        del graph
        try:
            judge = self.judge(path)
        except graphs.UnusableGraph as error:
            report.findings += error.findings
            if TARGETS[self.target].builds_engine:
                report.findings += tensorrt.check(path, {})
            return report
        report.runtime = judge.runtime.name
        report.findings += self._apply_request(judge, list(report.outputs))
        report.findings += self._about_target(judge, path)
        report.trials = list(self._trials(judge))
        report.findings += _unverified_axes(judge, report.trials)
        report.findings += _doubts(report.trials)
        if self.failure is not None:
            report.findings += self._explain(judge, path, self.failure)
        return report

    def _apply_request(self, judge: Judge, outputs: Sequence[str]) -> list[Finding]:
        """Keep the trials within the sizes asked for, and report axes that came out fixed."""
        binding, findings = judge.binding, []
        inputs = {port.name: leaf for leaf, port in binding.ports.items()}
        varying = {use[:2]: (name, use) for name, uses in binding.uses.items() for use in uses}
        for axis in self.asked(inputs, outputs):
            if axis[:2] in varying:
                name, use = varying[axis[:2]]
                low, high = ((limit - use.offset) / use.factor for limit in axis.limits)
                before = judge.limits.get(name, (low, high))
                judge.limits[name] = (max(low, before[0]), min(high, before[1]))
            elif axis.required and (port := binding.ports.get(axis.leaf)) and port.shape:
                called = f" ({axis.name})" if axis.name else ""
                message = (
                    f"axis {axis.dim}{called} of {port.name} was asked for as dynamic, "
                    f"and is fixed at {port.shape[axis.dim]} in the graph"
                )
                remedy = "exportable.patched names the line that fixes it; or leave the axis static"
                findings.append(Finding("fixed-axis", message, remedy=remedy, severity="error"))
        return findings

    def _about_target(self, judge: Judge, path: Path) -> Iterator[Finding]:
        for reason in judge.runtime.passed_over:
            yield Finding("provider", f"{reason}; the trials ran in {judge.runtime.name}")
        if TARGETS[self.target].builds_engine:
            self.progress("checking the graph for TensorRT")
            yield from tensorrt.check(path, judge.binding.feed(self.example.values))
            if runtimes.TENSORRT in judge.runtime.name:
                message = "onnxruntime gives the nodes that TensorRT refuses to another provider"
            else:
                message = "TensorRT has not run this graph"
            message += f"; it was checked against the documented limits of {tensorrt.VERSION}"
            yield Finding("tensorrt-scope", message, severity="note")

    def _trials(self, judge: Judge) -> Iterator[Trial]:
        extra = [judge.binding.resolve(sizes) for sizes in self._extra]
        self.progress("comparing the graph with the model")
        for count, trial in enumerate(itertools.chain(judge.run_plan(), map(judge.trial, extra))):
            if trial.status == "rejected" and not count:
                raise ExportError(f"the model itself fails on the example: {trial.detail}")
            self.progress(f"{trial.status} at {trial.label}")
            # The example says most. After it, the smallest inputs are the quickest to look into.
            if trial.failed and (self.failure is None or _rank(trial) < _rank(self.failure)):
                self.failure = trial
            yield trial.without_inputs()

    def _explain(self, judge: Judge, path: Path, trial: Trial) -> Iterator[Finding]:
        self.progress(f"looking for the cause at {trial.label}")
        code = "mismatch" if trial.status == "wrong" else "run-error"
        yield Finding(code, str(trial), severity="error")
        example = (self.example.args, self.example.kwargs)
        searches: list[Callable[[], Iterable[Finding]]] = [
            lambda: [localise(judge, path, trial, self.patching, self.cleared)],
            lambda: self.blame(example, (trial.args, trial.kwargs)),
        ]
        for search in searches:
            try:
                yield from search()
            except Exception as error:  # the verdict stands without its explanation
                message = f"a search for the cause failed: {runtimes.brief(error)}"
                yield Finding("cause-unknown", message, severity="note")


def _rank(trial: Trial) -> tuple[int, int]:
    """Trials that change fewer axes come first, then the smaller ones."""
    return trial.label.count("="), math.prod(trial.sizes.values())


def _unverified_axes(judge: Judge, trials: Sequence[Trial]) -> Iterator[Finding]:
    for name, size in judge.axes.items():
        others = [trial for trial in trials if trial.sizes[name] != size]
        if all(trial.status == "rejected" for trial in others):
            why = (
                f"the model rejects the {len(others)} other sizes tried"
                if others
                else "no other size is allowed"
            )
            yield Finding(
                "unverified-axis",
                f"axis {name} is unverified: it is dynamic in the graph, but {why}",
                remedy=f"name a size that it accepts, as in shapes=[{{{name!r}: ...}}], "
                "or leave the axis static",
            )


def _doubts(trials: Sequence[Trial]) -> Iterator[Finding]:
    labels = collections.defaultdict(list)
    for trial in trials:
        for doubt in trial.doubts.items():
            labels[doubt].append(trial.label)
    for (code, reason), where in labels.items():
        message = f"the pass at {graphs.some(where, '; ')} proves little: {reason}"
        everywhere = len(where) == sum(trial.status == "ok" for trial in trials)
        grave = everywhere or code == "small-mismatch" or trials[0].label in where
        yield Finding(
            code, message, remedy=_BETTER_EXAMPLE.get(code), severity="warning" if grave else "note"
        )
