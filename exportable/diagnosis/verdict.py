"""The one verdict on a graph, for `patched`, `export` and `verify`. Only the effort differs."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

import onnx_ir as ir

from exportable.arguments.call import Call
from exportable.arguments.example import values_in
from exportable.arguments.space import Place
from exportable.diagnosis import coverage, terms
from exportable.diagnosis.assumptions import Assumptions
from exportable.diagnosis.dynamo_watch import DynamoWatch
from exportable.diagnosis.effort import Effort
from exportable.diagnosis.failure import at_node, forward_site
from exportable.diagnosis.replay import first_difference, retrace
from exportable.diagnosis.suspects import Suspect, one_a_line
from exportable.diagnosis.watch import Watch
from exportable.engine.session import Options
from exportable.findings import Finding, Severity
from exportable.passes import reading
from exportable.verification import Report, Trial, claims, graphs, runtimes
from exportable.verification.audit import Audit, Checks
from exportable.verification.poolers import as_after_the_example
from exportable.verification.precision import blame

_BY_HAND = "Find the module at fault with exportable.verify(model, path, args)."


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What is known of how a graph was made. For a graph from elsewhere, there is no `watch`."""

    options: Options
    watch: Watch | None = None
    #: How long the export took.
    seconds: float = 0
    #: Whether it was traced on other sizes than the example's.
    widened: bool = False


@dataclasses.dataclass
class Verdict:
    report: Report
    #: The value for `claims.KEY`. Empty if the graph has no dynamic axis, or could not be run.
    claim: str = ""
    #: Whether the graph does not load, or is wrong at the example itself.
    is_broken: bool = False
    #: TensorRT's engine, if it was built and is to be saved.
    engine: bytes | None = None
    #: With `Checks.keeps_audit`, what it takes to judge another form of the graph.
    audit: Audit | None = None
    evidence: Evidence | None = None


def judge(
    call: Call,
    graph: reading.Source,
    checks: Checks,
    evidence: Evidence,
    read: Callable[[reading.Source], ir.Model] = reading.read,
) -> Verdict:
    """With `checks.quick`, a graph that can't be run here gets a warning, and no exception."""
    if checks.quick and not call.keywords.get("export_params", True):
        return _unchecked(call, evidence, "it has no weights", "note")
    try:
        with as_after_the_example(call.model, call.example):
            return _Judging(Audit(call, graph, checks, read(graph)), evidence).run()
    except Exception as error:
        if not checks.quick:
            raise
        return _unchecked(call, evidence, runtimes.brief(error), "warning")


def _unchecked(call: Call, evidence: Evidence, why: str, severity: Severity) -> Verdict:
    watch = evidence.watch
    suspects = one_a_line(s for s in (watch.suspects if watch else ()) if s.kind != "operator")
    findings = [s.finding(f"whether that matters is unchecked: {why}") for s in suspects]
    other = Finding(
        "unchecked", f"the graph was not compared with the model: {why}", severity=severity
    )
    shapes = [call.example.values[leaf].shape for leaf in call.example.tensors]
    broken = watch.broken_by(shapes) if evidence.widened and isinstance(watch, DynamoWatch) else []
    return Verdict(
        Report(findings=findings or [other]), is_broken=any(s.kind != "operator" for s in broken)
    )


class _Judging:
    def __init__(self, audit: Audit, evidence: Evidence) -> None:
        self._audit, self._evidence = audit, evidence
        self._call, self._quick = audit.call, audit.checks.quick
        self._retrace = functools.partial(retrace, audit.call, evidence.options)
        self._suspects = evidence.watch.suspects if evidence.watch else []

    def run(self) -> Verdict:
        audit, report = self._audit, self._audit.report
        try:
            audit.load(self._merged_axes())
        except graphs.UnusableGraph as error:
            report.findings += map(self._at_node, error.findings)
            return Verdict(report, is_broken=True)
        audit.checks.progress("comparing the graph with the model")
        for trial in audit.record(itertools.chain(self._trials(), self._other_ways())):
            if trial.failed and (self._quick or audit.judge.overrun or not audit.checks.explains):
                break
        audit.finish(self._line_of)
        report.findings = [self._with_line(finding) for finding in report.findings]
        binding = audit.judge.binding
        verdict = Verdict(
            report, claims.stated(binding) if binding.axes else "", engine=audit.engine
        )
        report.findings += itertools.starmap(self._narrowing, audit.narrowed.items())
        if audit.checks.keeps_audit:
            verdict.audit, verdict.evidence = audit, self._evidence
        if audit.failure is not None and audit.checks.explains:
            verdict.is_broken = report.trials[0].failed
            report.findings.append(self._explain(audit.failure))
        told = {(finding.file, finding.line) for finding in report.findings}
        frozen = one_a_line(
            s for s in self._suspects if s.source == "value" and s.site[:2] not in told
        )
        report.findings += [s.finding("the graph keeps that for every input") for s in frozen]
        return verdict

    def _trials(self) -> Iterator[Trial]:
        """The example is always tried. `patched` goes on for as long as it has reason to."""
        audit, judge = self._audit, self._audit.judge
        at_example = judge.at_example()
        yield next(at_example)
        if not self._quick:
            yield from itertools.chain(at_example, judge.at_shapes(), audit.named_trials())
        elif not self._evidence.options.diagnose or any(
            s.source == "value" for s in self._suspects
        ):
            return
        if audit.failure is not None or not (judge.axes or self._quick):
            return
        watch = self._evidence.watch or self._retrace(self._call.example.values)
        assumptions = Assumptions(audit, watch, self._retrace)
        trials = assumptions.trials()
        if self._quick:
            evidence = self._evidence
            effort = Effort(audit, assumptions, evidence.seconds, evidence.widened)
            trials = effort.trials(at_example, in_full=evidence.options.flow is not None)
        for trial in trials:
            yield trial
            if trial.failed and audit.failure is not None:
                return
        audit.report.findings += assumptions.doubts()

    def _other_ways(self) -> Iterator[Trial]:
        wanted = not self._quick or self._evidence.options.flow is not None
        if wanted and self._audit.failure is None:
            yield from coverage.other_ways(self._audit)

    def _merged_axes(self) -> set[Place]:
        """Axes that dynamo took for one, because Python found them equal in the example."""
        pairs = (s.term[1:] for s in self._suspects if s.is_equality and s.kind != "operator")
        same = (pair for pair in pairs if all(isinstance(term, terms.Input) for term in pair))
        return {(self._call.example.tensors[x.index], x.dim) for pair in same for x in pair}

    def _at_node(self, finding: Finding) -> Finding:
        return at_node(finding, self._audit.graph, self._call.model, self._evidence.watch)

    def _line_of(self, node: ir.Node) -> tuple[str | None, int | None]:
        watch = self._evidence.watch
        site = watch and watch.site_of_value(node.outputs[0].name or "")
        return (site.file, site.line) if site else reading.line_of(node)

    def _with_line(self, finding: Finding) -> Finding:
        """`finding` at the line that made the node, or fixed the axis, of which it speaks."""
        if finding.file is None and reading.is_at_node(finding):
            return self._at_node(finding)
        fixing = (s for s in self._suspects if s.is_equality and isinstance(s.term[1], terms.Input))
        if finding.code != "fixed-axis" or (suspect := next(fixing, None)) is None:
            return finding
        return dataclasses.replace(suspect.finding(finding.message, "error"), code=finding.code)

    def _culprit(self, trial: Trial) -> Suspect | None:
        """The first line that froze something about the example which is not true of `trial`."""
        watch, values = self._evidence.watch, values_in(trial.args, trial.kwargs)
        if isinstance(watch, DynamoWatch):
            broken = watch.broken_by([values[leaf].shape for leaf in self._call.example.tensors])
            return next(iter(broken), None)
        if watch is not None and not watch.suspects:
            return None
        # Of a graph from elsewhere, assume the stock exporter, which freezes the most.
        options = self._evidence.options if watch else Options((), source_fixes=False)
        before = retrace(self._call, options, self._call.example.values)
        found = before.suspects and first_difference(before, retrace(self._call, options, values))
        is_example = trial.label == self._audit.report.trials[0].label
        frozen = (s for s in self._suspects if s.source == "value" and not is_example)
        return found or next(frozen, None)

    def _explain(self, trial: Trial) -> Finding:
        """One finding for the fault, with its line."""
        verb = "is wrong" if trial.status == "wrong" else "fails"
        what = f"the graph {verb} at {trial.label}: {trial.detail}"
        culprit, place = self._culprit(trial), self._place(trial)
        if culprit is not None and place.code != blame.CODES[0]:
            is_in_module = place.code == "exporter-at-fault" and place.file is not None
            return culprit.finding(f"{what}; {place.message}" if is_in_module else what, "error")
        finding = dataclasses.replace(place, message=f"{what}; {place.message}".rstrip("; "))
        return self._at_node(finding)

    def _place(self, trial: Trial) -> Finding:
        """The module in which the graph goes wrong. `patched` does not take the time to look."""
        if self._quick:
            return Finding("wrong-graph", "", remedy=_BY_HAND, severity="error")
        self._audit.checks.progress(f"looking for the cause at {trial.label}")
        try:
            return blame.locate(self._audit.judge, self._audit.graph, trial)
        except Exception as error:  # the verdict stands without its explanation
            message = f"a search for the cause failed: {runtimes.brief(error)}"
            code = "mismatch" if trial.status == "wrong" else "run-error"
            return Finding(code, message, severity="error")

    def _narrowing(self, name: str, trial: Trial) -> Finding:
        sizes = self._audit.judge.binding.space.ranges[name]
        what = f"the graph claims only {name}={sizes}, as it fails at {trial.label}: {trial.detail}"
        culprit = self._culprit(trial)
        file, line, _ = (culprit.site if culprit else forward_site(self._call.model)) or (None,) * 3
        message = f"in {culprit.site.function}, {culprit.assumption}; {what}" if culprit else what
        remedy = f"If you never feed it less, declare {name}={sizes}."
        # A model may take a map one pixel high only because tensors of other sizes broadcast there.
        is_accident = culprit is not None and culprit.kind == "operator" and trial.sizes[name] == 1
        severity: Severity = "note" if self._quick and is_accident else "warning"
        return Finding("narrowed-claim", message, file, line, remedy, severity)
