"""Choose the exporter: try one, and if it gives no right graph in time, the other."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from exportable.arguments.call import Call
from exportable.engine.session import Options
from exportable.exporting import pipeline
from exportable.exporting.outcome import Outcome
from exportable.findings import Finding

Choice = bool | Literal["auto"]
_NAMES = {True: "dynamo", False: "the tracer"}
#: The keywords of `torch.onnx.export` that only one exporter takes.
_OWN_KEYWORDS = {
    True: "artifacts_dir custom_translation_table dump_exported_program fallback optimize profile"
    " report verify",
    False: "autograd_inlining custom_opsets do_constant_folding export_modules_as_functions"
    " operator_export_type training",
}
#: Dynamo converts its graph to an older opset, which often fails. The tracer has no newer ones.
_DYNAMOS_OLDEST, _TRACERS_NEWEST = 18, 20


def named(dynamo: Choice, keywords: Mapping[str, Any]) -> bool | None:
    """Whether the user chose dynamo or the tracer, by name or by a keyword. None if neither."""
    if isinstance(dynamo, str):
        if dynamo != "auto":
            raise ValueError(f'dynamo must be True, False or "auto", not {dynamo!r}')
        owners = (
            is_dynamo for is_dynamo, own in _OWN_KEYWORDS.items() if keywords.keys() & own.split()
        )
        return next(owners, None)
    return bool(dynamo)


def first_choice(call: Call) -> tuple[bool, str]:
    """Whether to start with dynamo, and why. docs/benchmarks.md has the measurements."""
    opset = call.keywords.get("opset_version")
    if opset is not None and not _DYNAMOS_OLDEST <= opset <= _TRACERS_NEWEST:
        return opset > _TRACERS_NEWEST, f"it writes opset {opset} directly"
    if call.axes:
        return False, "it is several times faster with dynamic sizes"
    return True, "with static sizes it is fast enough, and torch has deprecated the tracer"


def run(job: pipeline.Job, options: Options) -> Outcome:
    """The better outcome. Only the first exporter has a time limit."""
    dynamo, why = first_choice(job.call)
    outcome = pipeline.run(dataclasses.replace(job, dynamo=dynamo), options)
    if outcome.fault is None and not outcome.is_wrong:
        return _because(outcome, why)
    other = pipeline.run(dataclasses.replace(job, dynamo=not dynamo, seconds=None), options)
    if other.fault is None or _standing(other) > _standing(outcome):
        outcome, other, dynamo = other, outcome, not dynamo
    fault = other.fault or Finding("", "the graph is wrong")
    place = f" at {fault.location}" if fault.location else ""
    reason = str(other.error) if isinstance(other.error, TimeoutError) else fault.message
    why = f"{_NAMES[not dynamo]} failed{place}: {reason}"
    if outcome.error is not None:
        outcome.findings.append(_note(f"{_NAMES[dynamo]} came closest, as {why}"))
    return _because(outcome, why)


def _because(outcome: Outcome, why: str) -> Outcome:
    if outcome.verdict is not None:
        outcome.verdict.report.exporter_reason = why
    return outcome


def _standing(outcome: Outcome) -> tuple[bool, ...]:
    """A wrong graph says more than an exception, and an exception more than a time-out."""
    return not outcome.is_broken, outcome.error is None, not isinstance(outcome.error, TimeoutError)


def _note(message: str) -> Finding:
    return Finding("exporter-chosen", message, severity="note")
