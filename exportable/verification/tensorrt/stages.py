"""Take a graph as far as this machine can: the documented limits, an engine, and trials in it."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

from exportable.arguments.space import Sizes
from exportable.findings import Finding, Severity
from exportable.passes import reading
from exportable.targets import TARGETS
from exportable.verification import runtimes
from exportable.verification.tensorrt import builder, limits, refusals
from exportable.verification.tensorrt.builder import Broken, Builder
from exportable.verification.tensorrt.profile import Profile

if TYPE_CHECKING:
    from exportable.verification.audit import Audit

#: What the limits predict, and an engine that was built disproves.
_PREDICTIONS = tuple(
    f"tensorrt-{code}"
    for code in ("operator", "option", "opset", "rank", "type", "if", "computed-pad")
)


class Stages:
    """Follows the trials of `audit`, and adds to its report."""

    def __init__(self, audit: "Audit") -> None:
        self._audit, self._report, self._checks = audit, audit.report, audit.checks
        self._version = TARGETS[audit.checks.target].tensorrt_version
        self._profile = Profile(audit.judge.binding, audit.cost, audit.passed)
        #: Why each builder that is installed was not used.
        self._passed_over: list[str] = []

    def run(self) -> None:
        report = self._report
        self._checks.progress("checking the graph for TensorRT")
        report.tensorrt, findings = "checked", self._documented()
        with contextlib.ExitStack() as stack:
            if self._audit.failure is None and (chosen := self._builder(stack)):
                told = " ".join(f.message for f in findings if f.severity == "error")
                try:
                    findings += [f for f in self._build(chosen) if not _is_repeat(f, told)]
                except Broken as error:
                    findings.append(_broken(f"{chosen.name} {runtimes.brief(error)}"))
        if report.builder:
            findings = [f for f in findings if f.code not in _PREDICTIONS]
        report.findings += [*findings, self._scope()]

    def _documented(self) -> list[Finding]:
        binding, profile, largest = self._audit.judge.binding, self._profile, None
        if binding.axes and self._audit.cost.allows(profile.greatest):
            shapes = binding.shapes(profile.greatest, follow=True)
            largest = binding.feed(binding.example.resized(shapes))
        feed = binding.feed(binding.example.values)
        return limits.check(self._audit.graph, feed, self._version, largest, not profile.open)

    def _builder(self, stack: contextlib.ExitStack) -> Builder | None:
        for module in runtimes.tensorrt_builders():
            try:
                found = stack.enter_context(builder.started(module))
            except Broken as error:
                self._passed_over.append(f"{module} did not start: it {runtimes.brief(error)}")
                continue
            if self._version is None or (not found.is_rtx and found.version == self._version):
                return found
            self._passed_over.append(f"{found.name} is not the version named")
        return None

    def _build(self, chosen: Builder) -> Iterator[Finding]:
        audit, report, profile = self._audit, self._report, self._profile
        self._checks.progress(f"building an engine with {chosen.name}")
        refused = chosen.ask("parse", report.path)
        values, device = profile.values(), builder.device()
        shaping = None if refused else chosen.ask("build", profile.shapes(), values, bool(device))
        if shaping is None:
            logged = [("", text) for text in chosen.errors] or [("", "it gave no reason")]
            yield from refusals.findings(reading.read(audit.graph), chosen, refused or logged)
            return
        for end, sizes in (("kMIN", profile.least), ("kMAX", profile.greatest)):
            if any(end in text for text in chosen.warnings) and profile.is_accepted(sizes):
                yield from refusals.at_an_end(reading.read(audit.graph), chosen, end, _words(sizes))
        report.tensorrt, report.builder = "built", chosen.name
        report.engine_sizes = profile.ranges()
        report.engine_sizes |= {name: f"{values[name][0]}..{values[name][2]}" for name in shaping}
        if self._checks.keeps_engine:
            audit.engine = chosen.ask("plan")
        if device and self._checks.provider is None:
            self._compare(chosen.runtime(device, list(report.outputs)))

    def _compare(self, engine: runtimes.Runtime) -> None:
        """The trials that the graph passed, again in the engine. These become the report's."""
        audit, report = self._audit, self._report
        self._checks.progress("comparing the engine with the model")
        passed = [trial for trial in audit.passed if trial.sizes in self._profile]
        audit.judge.runtime, report.runtime, report.trials = engine, engine.name, []
        report.tensorrt = "run"
        for trial in passed:
            audit.keep(again := audit.judge.repeat(trial))
            if again.status == "error":  # the process may be gone
                break

    def _scope(self) -> Finding:
        """The note that says how far the graph got."""
        report, remedy = self._report, None
        if report.builder:
            sizes = _words(report.engine_sizes) or "the example's shapes"
            message = f"{report.builder} built an engine for {sizes}"
            message += ", which ran the trials" if report.tensorrt == "run" else ", which never ran"
            if self._profile.open:
                message += "; where no end is declared, that is as far as the trials went"
                remedy = f"to choose the range, declare {self._profile.open[0]}=LEAST..GREATEST"
            return Finding("tensorrt-scope", message, remedy=remedy, severity="note")
        if runtimes.TENSORRT in report.runtime:
            message = "onnxruntime gives the nodes that TensorRT refuses to another provider"
        else:
            message = "TensorRT has not run this graph"
        message += (
            f"; it was checked against the documented limits of {limits.named(self._version)}"
        )
        message = "; ".join([message, *self._passed_over])
        if not runtimes.tensorrt_builders():
            remedy = f"to build an engine too, {runtimes.INSTALL_BUILDER}"
        is_missed = self._checks.keeps_engine and self._audit.failure is None
        severity: Severity = "error" if is_missed else "note"
        scope = Finding("tensorrt-scope", message, remedy=remedy, severity=severity)
        if is_missed:
            return dataclasses.replace(scope, message=f"there is no engine to save: {message}")
        return scope


def _is_repeat(finding: Finding, told: str) -> bool:
    """Whether `finding` is about a node of which the limits have `told`, in plainer words."""
    _, found, node = finding.message.rpartition(" (node ")
    return bool(found) and found + node in told


def _broken(message: str) -> Finding:
    remedy = f"to check the documented limits only, set {runtimes.BUILDER_VARIABLE}=none"
    return Finding("tensorrt-builder", message, remedy=remedy, severity="error")


def _words(sizes: Sizes | dict[str, str]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())
