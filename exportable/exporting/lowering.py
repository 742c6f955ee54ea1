"""From a float32 graph that has proved right to a float16 one that has too."""

import collections
import dataclasses
import heapq
import itertools
import re
from collections.abc import Callable, Collection, Sequence

import onnx_ir as ir
import torch
from onnx_ir.passes.common import InlinePass

from exportable.arguments.call import Call
from exportable.arguments.example import values_in
from exportable.diagnosis import verdict
from exportable.exporting import staging
from exportable.exporting.outcome import Outcome
from exportable.exporting.pipeline import Job
from exportable.findings import ExportError, Finding, Severity
from exportable.passes import reading
from exportable.passes.precision import operators
from exportable.passes.precision.narrowing import narrowed
from exportable.passes.precision.plan import REASONS, Plan
from exportable.verification import Report, graphs, runtimes
from exportable.verification.audit import Audit
from exportable.verification.precision import allowance, running

NAMES = ("float32", "float16")
#: How often a failed trial may lead to a search, and how many graphs one search may try.
_ROUNDS, _TRIES = 4, 32
#: A search aims at this share of the tolerance, so that the other trials pass too.
_MARGIN = 0.6
#: Near-ties can't all be saved. To flip fewer, the share of float16 may fall this far.
_STEADY_SHARE = 0.96


def check(precision: str, io_precision: str, model: torch.nn.Module) -> None:
    for option, name in (("precision", precision), ("io_precision", io_precision)):
        if name not in NAMES:
            raise ValueError(f'{option} must be "float32" or "float16", not {name!r}')
    if io_precision == "float16" != precision:
        raise ValueError('io_precision="float16" needs precision="float16"')
    types = {weight.dtype for weight in model.parameters() if weight.is_floating_point()}
    if precision == "float16" and types and torch.float32 not in types:
        raise ValueError(
            f'precision="float16" starts from a float32 model, and this one is {types.pop()}: '
            "pass model.float() and a float32 example"
        )


def lowered(outcome: Outcome, job: Job, io_precision: str) -> Outcome:
    """`outcome` in float16, or as it is if its graph is wrong already."""
    if outcome.verdict is None or not outcome.verdict.report.ok:
        return outcome
    return _Lowering(outcome, job, io_precision == "float16").run()


class _Lowering:
    def __init__(self, outcome: Outcome, job: Job, narrow_ports: bool) -> None:
        assert outcome.verdict and outcome.verdict.audit and outcome.path and job.checks
        self._outcome, self._before, self._job = outcome, outcome.verdict, job
        self._checks = job.checks
        self._model = model = reading.read(outcome.path)
        if model.functions:
            InlinePass()(model)
        self._checks.progress("measuring the range of each tensor")
        judge, passed = outcome.verdict.audit.judge, outcome.verdict.audit.passed
        feeds = (judge.binding.feed(values_in(trial.args, trial.kwargs)) for trial in passed)
        ranges = judge.binding.space.ranges
        is_open = any(ranges[x].last not in {t.sizes[x] for t in passed} for x in judge.axes)
        outcome.verdict.audit = None
        try:
            self._plan = Plan(model, running.measure(model, feeds, judge.slowest), is_open)
        except Exception as error:
            why = runtimes.brief(error)
            raise ExportError(
                f"float16 needs ranges, which could not be measured: {why}"
            ) from error
        ports = (*graphs.fed(model), *model.graph.outputs) if narrow_ports else ()
        self._asked = [value for value in ports if value.type == ir.TensorType(ir.DataType.FLOAT)]
        self._ports = set(filter(self._plan.port_fits, self._asked))
        #: The nodes that have been found to cost too much.
        self._kept: set[ir.Node] = set()

    def run(self) -> Outcome:
        for number in range(_ROUNDS + 1):
            outcome = self._attempt(is_last=number == _ROUNDS)
            assert outcome.verdict is not None
            audit, outcome.verdict.audit = outcome.verdict.audit, None
            if audit is None or number == _ROUNDS:
                break
            if _flips_much(audit) and self._steady_decisions():
                continue
            if audit.failure is None:
                break
            if audit.failure.status != "wrong" or not self._keep_more(audit):
                outcome = self._attempt(is_last=True)
                break
        assert outcome.verdict is not None
        report = outcome.verdict.report
        report.exporter_reason = self._before.report.exporter_reason
        # The sizes at which the float32 graph fails are no longer claimed, so they are not tried.
        report.findings += [f for f in self._before.report.findings if f.code == "narrowed-claim"]
        self._describe(report)
        return outcome

    def _graph(self, kept: Collection[ir.Node]) -> ir.Model:
        return narrowed(self._model, self._plan.half(kept), self._ports)

    def _attempt(self, is_last: bool) -> Outcome:
        self._checks.progress("converting the graph to float16")
        path, evidence = self._job.new_path(), self._before.evidence
        assert path is not None and evidence is not None
        graph = self._graph(self._kept)
        is_split = self._job.external_data or reading.external_files(self._model)
        ir.save(graph, path, "protobuf", external_data=f"{path.name}.data" if is_split else None)
        del graph
        staging.pack(path, bool(self._job.external_data))
        checks = dataclasses.replace(self._checks, explains=is_last)
        judged = verdict.judge(self._job.call, path, checks, evidence)
        return dataclasses.replace(self._outcome, path=path, verdict=judged)

    def _steady_decisions(self) -> bool:
        """Keep the layers just before decisions, as far as that is cheap. Says whether any are."""
        half, more = self._plan.half(self._kept), set[ir.Node]()
        for nodes in self._plan.before_decisions():
            if self._plan.share(half - nodes) < _STEADY_SHARE:
                break
            more = nodes & half
        self._kept |= more
        return bool(more)

    def _keep_more(self, audit: Audit) -> bool:
        """Find nodes, or else ports, that make the failed trial pass. Says whether any do."""
        judge, trial = audit.judge, audit.failure
        assert trial is not None
        self._checks.progress(f"looking for what float16 costs too much at {trial.label}")
        values = values_in(trial.args, trial.kwargs)
        feed, expected = judge.binding.feed(values), judge.reference.run(values)
        judge.tolerance *= _MARGIN
        half = self._plan.half(self._kept)

        def passes(chosen: Collection[ir.Node]) -> bool:
            runtime = running.emulated(self._graph(self._kept | half.difference(chosen)))
            got = runtime.bounded(feed, judge.slowest)
            return judge.compare(values, expected, got, trial.label)[1] is None

        if self._ports and not passes(()):
            inputs = self._ports.intersection(self._model.graph.inputs)
            self._ports -= inputs or self._ports.copy()
            return True
        nodes = [node for node in self._model.graph.all_nodes() if node in half]
        costly = half - _affordable(nodes, self._plan.multiply_adds, passes)
        self._kept |= costly
        return bool(costly)

    def _describe(self, report: Report) -> None:
        plan, half = self._plan, self._plan.half(self._kept)
        reasons = plan.reasons | dict.fromkeys(self._kept, "accuracy")
        paths = {path for path, _ in self._job.call.model.named_modules(remove_duplicate=False)}
        modules: dict[str, list[str]] = collections.defaultdict(list)
        for node in self._model.graph.all_nodes():
            if node in reasons:
                known = modules[_module_of(node, self._job.call, paths)]
                known += [reasons[node]] * (reasons[node] not in known)
        report.kept_in_float32, report.float16_share = dict(modules), plan.share(half)
        has_products = any(map(plan.multiply_adds, self._model.graph.all_nodes()))
        parts = [
            f"{int(report.float16_share * 1000) / 10:g} % of the multiply-adds are in float16"
            if has_products
            else "the graph has no matrix product or convolution for float16 to speed up"
        ]
        for reason, why in REASONS.items():
            if names := [m or "the model's own forward" for m in modules if reason in modules[m]]:
                parts.append(f"kept in float32 {why}: {graphs.some(names)}")
        if names := [value.name or "" for value in self._asked if value not in self._ports]:
            parts.append(f"still float32, as float16 would not hold them: {graphs.some(names)}")
        is_little = has_products and report.float16_share < 0.5
        severity: Severity = "warning" if is_little else "note"
        report.findings.append(Finding("kept-float32", "; ".join(parts), severity=severity))


def _flips_much(audit: Audit) -> bool:
    if audit.failure is not None:
        return audit.failure.status == "wrong" and bool(audit.judge.precision.decided)
    return any(allowance.MANY_FLIPS in trial.doubts for trial in audit.report.trials)


def _module_of(node: ir.Node, call: Call, paths: Collection[str]) -> str:
    """As the user's model names it. The tracer calls the second run of `conv` `conv_1`."""
    parts = reading.module_of(node).split(".")[call.is_wrapped :]
    path = ""
    for part in parts:
        spellings = (f"{path}.{name}".lstrip(".") for name in (part, re.sub(r"_\d+$", "", part)))
        if (found := next((name for name in spellings if name in paths), None)) is None:
            return ".".join(parts)
        path = found
    return path


def _affordable(
    nodes: Sequence[ir.Node],
    worth: Callable[[ir.Node], int],
    passes: Callable[[Collection[ir.Node]], bool],
) -> set[ir.Node]:
    """As much of `nodes` as `passes`, by halving the groups that do not. Products come first."""
    chosen: set[ir.Node] = set()
    order = itertools.count()
    waiting: list[tuple[int, int, int, Sequence[ir.Node]]] = []

    def offer(group: Sequence[ir.Node]) -> None:
        if group:
            heapq.heappush(waiting, (-sum(map(worth, group)), -len(group), next(order), group))

    offer([node for node in nodes if node.op_type in operators.PRODUCTS])
    offer([node for node in nodes if node.op_type not in operators.PRODUCTS])
    for _ in range(_TRIES):
        if not waiting:
            break
        group = heapq.heappop(waiting)[-1]
        if passes(chosen.union(group)):
            chosen.update(group)
        elif len(group) > 1:
            offer(group[: len(group) // 2])
            offer(group[len(group) // 2 :])
    return chosen
