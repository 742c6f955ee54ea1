"""The trials of one graph over the sizes that it claims, and the report that they add up to."""

import collections
import dataclasses
import gc
import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

import onnx_ir as ir
import torch

from exportable.arguments import dynamic
from exportable.arguments.call import Call
from exportable.arguments.labels import Range
from exportable.arguments.space import Place, Sizes
from exportable.findings import ExportError, Finding, Severity
from exportable.passes import reading
from exportable.targets import TARGETS
from exportable.verification import claims, graphs, inspection, paths, placement, provenance
from exportable.verification.cost import Cost, require_memory_for
from exportable.verification.judge import Judge
from exportable.verification.padding import ragged_nodes
from exportable.verification.report import Report, Trial
from exportable.verification.tensorrt import limits
from exportable.verification.tensorrt.stages import Stages

_BETTER_EXAMPLE = {
    "no-detections": "use trained weights and a picture that shows objects, or lower the threshold",
    "precision-flips": "verify with trained weights and a real example, or keep float32",
    "small-mismatch": "verify again with trained weights, or with a lower tolerance",
    "tied-scores": "verify again with trained weights",
}
#: A spatial size is degenerate if it is 1, or at most this and a quarter of the example's.
_DEGENERATE = 32
_SMALL_SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)


@dataclasses.dataclass(frozen=True)
class Checks:
    """How to judge a graph. See `verify` for the first fields."""

    target: str = "onnxruntime"
    provider: str | None = None
    opset_version: int | None = None
    tolerance: float | None = None
    shapes: Sequence[Mapping[str, int]] = ()
    on_progress: Callable[[str], None] | None = None
    #: Axes that are expected, by the names of the graph's inputs.
    dynamic_axes: dynamic.DynamicAxes | None = None
    #: Spend little time: the checks of `patched`, which stop at the first fault.
    quick: bool = False
    #: Whether TensorRT's engine is to be saved, so that it is an error if there is none.
    keeps_engine: bool = False
    #: Whether the verdict keeps its audit, with the inputs of the trials.
    keeps_audit: bool = False
    #: Whether to go on after a fault, and look for its cause.
    explains: bool = True

    def progress(self, text: str) -> None:
        if self.on_progress is not None:
            self.on_progress(text)


class Audit:
    """Inspects `graph` at once. `load` it, `record` trials, and `finish` the `report`."""

    judge: Judge
    cost: Cost

    def __init__(
        self, call: Call, graph: reading.Source, checks: Checks, loaded: ir.Model | None = None
    ) -> None:
        self.call, self.graph, self.checks = call, graph, checks
        checks.progress("loading the graph")
        self._loaded = model = loaded or reading.read(graph)
        self.report = Report(
            str(graph) if isinstance(graph, os.PathLike) else "",
            checks.target,
            opset=reading.opset(model),
            nodes=sum(node.op_type != "Constant" for node in reading.nodes(model)),
            inputs={port.name: port.shape or [] for port in graphs.inputs(model)},
            outputs={port.name: port.shape or [] for port in graphs.outputs(model)},
        )
        if isinstance(graph, os.PathLike) and not checks.quick:
            provenance.record(self.report, graph, model, checks.tolerance)
        if not checks.quick:
            self.report.findings += inspection.inspect_graph(
                model, call.model, checks.opset_version
            )
        if call.padding is not None:
            self.report.findings += ragged_nodes(model)
        self._stated = claims.read(model)
        #: Whether Python's branches or loops are in the graph.
        self.has_ways = bool(paths.ways_in(model))
        #: The failed trial that is the easiest to look into, with its inputs.
        self.failure: Trial | None = None
        #: For each size whose range was narrowed, the trial at which the graph raised.
        self.narrowed: dict[str, Trial] = {}
        #: Where needed: the trials that passed, with their inputs, and the engine if it is kept.
        self.passed: list[Trial] = []
        self.engine: bytes | None = None
        self._target = TARGETS[checks.target]

    def load(self, apart: Collection[Place] = ()) -> None:
        """Raises `UnusableGraph` if the graph does not load. For `apart`, see `Binding.declare`."""
        call, checks, report = self.call, self.checks, self.report
        try:
            self.judge = judge = Judge(
                call.model,
                self.graph,
                call.example.args,
                call.example.kwargs,
                target=checks.target,
                provider=checks.provider,
                tolerance=checks.tolerance,
                input_names=call.input_names,
                loaded=self._loaded,
                padding=call.padding,
            )
        except graphs.UnusableGraph:
            if self._target.builds_engine:
                report.findings += limits.check(self.graph, {}, self._target.tensorrt_version)
            raise
        del self._loaded
        if sum(parameter.numel() for parameter in call.model.parameters()) > 2**28:
            gc.collect()  # the graph's nodes refer to one another, and hold its weights
        self.cost = Cost(judge, 2**22 if checks.quick else 2**24)
        report.runtime, report.precision = judge.runtime.name, judge.precision.name
        if report.tolerance is not None:
            report.tolerance = float(judge.tolerance)
        report.findings += self._declare(apart)
        self._extra = [judge.binding.resolve(sizes) for sizes in checks.shapes]
        require_memory_for(judge, self._extra)
        for reason in judge.runtime.passed_over:
            # A machine on which torch sees no GPU either may well have none.
            severity: Severity = "warning" if torch.cuda.is_available() else "note"
            message = f"{reason}; the trials ran in {report.runtime}"
            report.findings.append(Finding("provider", message, severity=severity))
        if judge.runtime.refusal:
            message = f"only an emulation of the graph ran, as {judge.runtime.refusal}"
            severity = "note" if self._target.gpu_only or self._target.builds_engine else "warning"
            remedy = "The CPU provider lacks that kernel. Verify again where the graph will run."
            report.findings.append(Finding("provider", message, remedy=remedy, severity=severity))

    def _declare(self, apart: Collection[Place]) -> Iterator[Finding]:
        """Keep the trials within the sizes claimed, and report axes that came out fixed."""
        binding, example, outputs = self.judge.binding, self.call.example, list(self.report.outputs)
        inputs = {port.name: leaf for leaf, port in binding.ports.items()}
        # The exporter drops an unused input, and its name with it.
        given = (self.checks.dynamic_axes or {}).items()
        expected = {name: axes for name, axes in given if name in inputs or not binding.dropped}
        asked = [
            *dynamic.from_dynamic_axes(example, expected, inputs, outputs),
            *(self.call.axes or ()),
        ]
        stated = dynamic.from_dynamic_axes(example, self._stated, inputs, outputs)
        # The file's claim stands, but for the axes whose range the caller gives anew.
        limited = [axis for axis in asked if axis.range != Range()]
        binding.declare([*asked, *stated, *limited], apart)
        for axis in asked:
            port = binding.ports.get(axis.leaf)
            if axis.required and port and port.shape and axis[:2] not in binding.space.formulas:
                called = f" ({axis.name})" if axis.name else ""
                message = (
                    f"axis {axis.dim}{called} of {port.name} was asked for as dynamic, "
                    f"and is fixed at {port.shape[axis.dim]} in the graph"
                )
                remedy = "exportable.patched names the line that fixes it; or leave the axis static"
                yield Finding("fixed-axis", message, remedy=remedy, severity="error")

    def named_trials(self) -> Iterator[Trial]:
        """At the ends of the declared ranges, and at the sizes and examples that the user gave."""
        yield from self._at_ends()
        yield from map(self.judge.trial, self._extra)
        for number, other in enumerate(self.call.others, 2):
            shapes = {leaf: other.values[leaf].shape for leaf in other.tensors}
            sizes = self.judge.binding.space.sizes_of(shapes)
            trial = Trial(
                "ok", f"example {number}", sizes=sizes, args=other.args, kwargs=other.kwargs
            )
            if (trial := self.judge.repeat(trial)).status == "rejected":
                raise ExportError(f"the model itself fails on {trial.label}: {trial.detail}")
            yield trial

    def _at_ends(self) -> Iterator[Trial]:
        space = self.judge.binding.space
        ranges = {name: space.ranges[name] for name in space.sizes if name in space.declared}
        least = {name: sizes.first for name, sizes in ranges.items()}
        greatest = {name: sizes.last for name, sizes in ranges.items() if sizes.last}
        # What the model has been seen to take stands in for a least size that nobody declared.
        small = {name: min(self.accepted(name)) for name in space.sizes if name not in greatest}
        alone = [{name: size} for name, size in (*least.items(), *greatest.items())]
        for end in (*alone, least, greatest):
            choices = (end, small | end, small | least | end)
            sizes = next((s for s in choices if self.cost.allows(s)), None)
            if sizes is not None:
                yield from () if self.has_tried(sizes) else [self.judge.trial(sizes, smooth=True)]
            elif len(end) == 1 and all(end.items() - extra.items() for extra in self._extra):
                ((name, size),) = end.items()
                message = f"{name}={size}, the end of its range, is too large to try here"
                remedy = f"to try it anyway, pass shapes=[{end!r}] or --also-at {name}={size}"
                severity: Severity = "note" if self.checks.quick else "warning"
                finding = Finding("untried-size", message, remedy=remedy, severity=severity)
                self.report.findings.append(finding)

    def accepted(self, name: str) -> set[int]:
        """The values of a size at which the graph was right."""
        right = {trial.sizes[name] for trial in self.report.trials if trial.status == "ok"}
        return right | {self.judge.axes[name]}

    def has_tried(self, sizes: Sizes) -> bool:
        whole = self.judge.axes | sizes
        return any(trial.sizes == whole for trial in self.report.trials)

    def record(self, trials: Iterable[Trial]) -> Iterator[Trial]:
        """Run `trials` one by one, and add each to the report."""
        for trial in trials:
            if trial.status == "rejected" and not self.report.trials:
                raise ExportError(f"the model itself fails on the example: {trial.detail}")
            self.checks.progress(f"{trial.status} at {trial.label}")
            for kept in self._narrow(trial) if trial.status == "error" else [trial]:
                self.keep(kept)
                yield kept

    def keep(self, trial: Trial) -> None:
        # The example says most. After it, the smallest inputs are quickest to look into.
        if trial.failed and (self.failure is None or _rank(trial) < _rank(self.failure)):
            self.failure = trial
        if trial.status == "ok" and (self._target.builds_engine or self.checks.keeps_audit):
            self.passed.append(trial)
        self.report.trials.append(trial.without_inputs())

    def _narrow(self, trial: Trial) -> list[Trial]:
        """The trials that stand for one at which the graph raised: itself, unless it is degenerate.

        Then the claim is narrowed, to start at the next size at which the graph is right.
        """
        space = self.judge.binding.space
        limits = {name: max(min(size // 4, _DEGENERATE), 1) for name, size in space.sizes.items()}
        thin = [
            name
            for name, size in trial.sizes.items()
            if size <= limits[name] and size < space.sizes[name] and self._may_narrow(name)
        ]
        if not thin or trial.sizes in self._extra or trial.label.startswith("example"):
            return [trial]
        lowest, highest = max(trial.sizes[n] for n in thin), 2 * min(limits[n] for n in thin)
        usual = min(space.sizes[name] for name in thin)
        for size in [*(n for n in _SMALL_SIZES if lowest < n <= highest and n < usual), usual]:
            again = self.judge.trial(trial.sizes | dict.fromkeys(thin, size))
            if again.status == "ok":
                for name in thin:
                    space.ranges[name] &= Range(least=size)
                    self.narrowed.setdefault(name, trial)
                return [again]
            if again.status == "wrong" or (again.status == "error" and 2 * size > highest):
                break
        return [trial]

    def _may_narrow(self, name: str) -> bool:
        """Whether `name` is a spatial size, and not a batch or a length, of which 1 is usual."""
        space, values = self.judge.binding.space, self.call.example.values
        places = space.places(name)
        is_spatial = all(dim >= (1 if values[leaf].ndim > 3 else 2) for leaf, dim in places)
        return is_spatial and name not in space.declared

    def finish(self, line_of: placement.LineOf = reading.line_of) -> None:
        """Add what only all the trials together can say. `line_of` tells where a node was made."""
        report = self.report
        report.claim = self.judge.binding.space.claim()
        report.findings += self.judge.findings(report.trials, self.checks.quick)
        if not self.checks.quick and not self.judge.overrun:
            report.findings += _unverified_axes(self.judge, report.trials)
            # Beside a fault, or beside the line that explains it, a doubt is only noise.
            explained = (
                {"small-mismatch"}
                if any(f.code == "frozen-size" for f in report.findings)
                else set()
            )
            doubts = () if self.failure else _doubts(report.trials)
            report.findings += [doubt for doubt in doubts if doubt.code not in explained]
        if self._target.builds_engine:
            Stages(self).run()
        report.precision_cost = self.judge.losses.summary()
        report.findings += placement.findings(self.graph, self.judge.runtime, self._target, line_of)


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
