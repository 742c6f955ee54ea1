"""The one sequence of stages behind `patched`, `export`, `verify`, twins and the commands.

1. Read the call: the example, and the sizes that it declares.     `arguments.call`
2. Patch: match patches and source fixes to the model.             `engine.session`
3. Capture: run torch's exporter, and watch what it assumes.       `capturing`, `diagnosis`
4. Graph passes: change the finished graph.                        `passes`
5. Judge: run trials, and name the line at fault.                  `diagnosis.verdict`
6. Write: move the graph into place.                               `staging`

A front door does the first stage, and decides on the last. `run` does those between, again if
need be: at the example's own sizes, with branches and loops in the graph, or without a patch that
proved harmful. `verify` has only the first and the fifth.
"""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from exportable.arguments.call import Call
from exportable.arguments.example import Example, copied
from exportable.diagnosis import effort, verdict
from exportable.diagnosis.failure import explain
from exportable.diagnosis.verdict import Evidence
from exportable.engine import state
from exportable.engine.routing import suspended
from exportable.engine.session import Options
from exportable.exporting import safety_net, second_try, staging
from exportable.exporting.capturing import Capture
from exportable.exporting.outcome import Outcome
from exportable.exporting.time_limit import time_limit
from exportable.findings import Finding
from exportable.verification import provenance
from exportable.verification.audit import Checks


@dataclasses.dataclass(frozen=True)
class Job:
    call: Call
    dynamo: bool
    #: None if the graph can't be compared with the model, as in training mode.
    checks: Checks | None
    #: Gives a new place for each attempt's graph, or None if no file is wanted.
    new_path: Callable[[], Path | None]
    #: Whether the weights go to one file of their own. None leaves that to the exporter.
    external_data: bool | None = None
    #: How long the exporter may take.
    seconds: float | None = None


def run(job: Job, options: Options) -> Outcome:
    """The best export that we can make. An exception of the exporter's is in the outcome."""
    first = _export(job, options)
    again = functools.partial(_export, job)
    if job.checks and not isinstance(first.error, TimeoutError):
        first = second_try.with_flow(first, job.call, options, again)
    if not isinstance(first.error, TimeoutError):
        first = safety_net.rescued(first, options, again, effort.is_small(job.call))
    if job.checks and first.left_out:  # a branch or a loop that they stood in for is now bare
        notes = [f for f in first.findings if f.code in ("patch-at-fault", "fix-at-fault")]
        first = second_try.with_flow(first, job.call, options.without(first.left_out), again)
        first.findings += notes
    if first.verdict and first.verdict.claim:
        is_limited = set(first.verdict.report.claim.values()) != {"any"}
        if is_limited or job.call.input_names is not None:  # else the user's file stays torch's own
            staging.state_claim(first.path, first.result, first.verdict.claim)
            if first.path and first.verdict.report.sha256:
                first.verdict.report.sha256 = provenance.sha256(first.path)
    return first


def _export(job: Job, options: Options) -> Outcome:
    """Dynamo treats an example's size 1 as special. Trace at 2, if that is right at 1 too."""
    widened = job.call.widened() if job.dynamo else None
    wide = widened and _attempt(job, options, widened)
    if wide and not wide.is_broken:
        return wide
    outcome = _attempt(job, options, job.call.example.values)
    # At size 1 there was no guard to see, so the widened trace knows the line better.
    cause, fault = wide and wide.fault, outcome.fault
    findings = outcome.verdict.report.findings if outcome.verdict else []
    if cause and cause.code == "frozen-size" and fault in findings and fault.code != cause.code:
        findings[findings.index(fault)] = cause
    return outcome


def _attempt(job: Job, options: Options, values: Sequence[Any]) -> Outcome:
    call, checks, outcome = job.call, job.checks, Outcome(job.new_path())
    if checks:
        checks.progress(f"exporting with {'dynamo' if job.dynamo else 'the tracer'}")
    capture, start = Capture(call, job.dynamo, options, values), time.thread_time()
    applied = capture.session.ledger.applied
    outcome.patches, outcome.findings = applied.patches, applied.findings
    try:
        with time_limit(job.seconds):
            outcome.result = capture.run(outcome.path)
    except Exception as error:
        outcome.error = error
        outcome.findings.append(finding := explain(error, call.model, capture.watch))
        error.add_note(f"\nexportable: {finding}")
        vars(error).setdefault("findings", (finding,))
    outcome.changes, outcome.passes_ran = list(capture.session.changes), capture.passes_ran
    if outcome.error is not None:
        return outcome
    if outcome.path is not None and job.external_data is not None:
        capture.pack(outcome.path, job.external_data)

    is_widened = values is not call.example.values
    if checks and (options.diagnose or is_widened):
        # Dynamo's strict retry can't be watched. Its graph is judged as one from elsewhere is.
        watch = capture.watch if capture.watch.finished else None
        evidence = Evidence(options, watch, time.thread_time() - start, is_widened)
        graph = outcome.path or outcome.result.model
        outcome.verdict = verdict.judge(call, graph, checks, evidence, capture.read)
    return outcome


def make_lazy_weights(model: torch.nn.Module, example: Example) -> list[Finding]:
    """Give lazy modules their weights, as the first call of the model does. That is for good."""
    lazy = [name for name, module in model.named_modules() if state.is_lazy(module)]
    if not lazy:
        return []
    args, kwargs = example.call(copied(example.values))
    with suspended(), state.preserved(model), torch.no_grad():
        model.eval()(*args, **kwargs)
    message = f"the lazy module {lazy[0] or 'at the root'} had no weights, and now has random ones"
    return [Finding("lazy-modules", message, remedy="Load trained weights first.", severity="note")]
