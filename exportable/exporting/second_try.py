"""If Python's branches or loops have spoilt an export, export again with them in the graph.

An export that is right without them never gets here, so it stays as it is, and as quick.
"""

import contextlib
import dataclasses
import itertools
import linecache
import warnings
from collections.abc import Callable, Iterator

import torch

from exportable.arguments.call import Call
from exportable.arguments.example import copied
from exportable.arguments.space import Sizes
from exportable.capture.markers import OPSET
from exportable.engine.applied import Ledger
from exportable.engine.routing import assigned
from exportable.engine.session import Options, Session
from exportable.exporting.outcome import Outcome
from exportable.findings import Finding, Severity
from exportable.ops.flow.record import Line, Record

#: Warnings that a branch or a loop may be behind, as it may be behind any error.
_CODES = ("frozen-", "narrowed-claim", "small-mismatch")
_RULES = ("EX204", "EX205", "EX207")
_MOST_EXPORTS = 4
_MOST_RUNS = 10
_MOST_ELEMENTS = 2**22
_MOST_TOLD = 3


def with_flow(
    first: Outcome, call: Call, options: Options, attempt: Callable[[Options], Outcome]
) -> Outcome:
    """`first`, or a better outcome whose graph has If and Loop nodes."""
    opset = call.export_call(False, options.target).opset or OPSET
    if not options.source_fixes or opset < OPSET or not (first.is_wrong or _doubts(first)):
        return first
    seen, steady = _survey(call, options, first)
    steady -= _lines(first)
    ignored = frozenset(_ignored(seen))
    if seen <= steady | ignored:
        return first
    parted: set[Line] = set()
    for _ in range(_MOST_EXPORTS):
        record = Record(frozenset(steady), ignored, frozenset(parted))
        second = attempt(dataclasses.replace(options, flow=record, diagnose=True))
        refused = {line for line, (operator, _) in record.refusals.items() if operator == "If"}
        if steady.isdisjoint(_lines(second)) and (refused <= parted or not _doubts(second)):
            break
        parted |= refused
        steady -= _lines(second)  # they change after all, at sizes that the survey did not try
    if not _is_better(second, first):
        _explain(first, second, record)
        return first
    for (file, line), operator in record.captured.items():
        message = f"put into the graph as {'an' if operator == 'If' else 'a'} {operator}"
        second.findings.append(Finding("control-flow", message, file, line, severity="note"))
    second.findings += _refusals(record, second)
    return second


def _doubts(outcome: Outcome) -> list[Finding]:
    grave = (f for f in outcome.all_findings if f.severity != "note")
    return [f for f in grave if outcome.error or f.severity == "error" or f.code.startswith(_CODES)]


def _lines(outcome: Outcome) -> set[Line]:
    return {(f.file, f.line) for f in _doubts(outcome) if f.file and f.line}


def _ignored(lines: set[Line]) -> Iterator[Line]:
    """Those with a comment that turns off the rules on branches and loops."""
    from exportable.codemod.fixer import suppressions
    from exportable.codemod.rules import RULES
    from exportable.codemod.text import Source

    words = {"*", *_RULES, *(RULES[code].name for code in _RULES)}
    for file in {file for file, _ in lines}:
        found = suppressions(Source("".join(linecache.getlines(file))))
        yield from ((file, line) for line, listed in found.items() if listed & words)


def _is_better(second: Outcome, first: Outcome) -> bool:
    if second.is_wrong or second.fault or not (second.verdict and second.verdict.report.trials):
        return False
    return first.is_wrong or len(_doubts(second)) < len(_doubts(first))


def _explain(first: Outcome, second: Outcome, record: Record) -> None:
    """Tell the user of `first` why its branches and loops are not in the graph."""
    found = list(_refusals(record, first))
    if cause := next(iter(_doubts(second)), None):
        where = f" at {cause.location}" if cause.file else ""
        for line, operator in itertools.islice(record.captured.items(), _MOST_TOLD):
            reason = f"with it there, another fault remains{where}: {cause.message}"
            found.append(_refusal(line, operator, reason, first))
    first.findings += found
    if first.error is not None:
        for finding in found:
            first.error.add_note(f"exportable: {finding}")


def _refusals(record: Record, outcome: Outcome) -> Iterator[Finding]:
    left = (item for item in record.refusals.items() if item[0] not in record.captured)
    for line, (operator, reason) in itertools.islice(left, _MOST_TOLD):
        yield _refusal(line, operator, reason, outcome)


def _refusal(line: Line, operator: str, reason: str, outcome: Outcome) -> Finding:
    what = "branch" if operator == "If" else "loop"
    is_news = what == "loop" and _doubts(outcome) and line not in _lines(outcome)
    severity: Severity = "warning" if is_news else "note"
    message = f"this {what} could not go into the graph: {reason}"
    return Finding("python-flow", message, *line, severity=severity)


def _survey(call: Call, options: Options, first: Outcome) -> tuple[set[Line], set[Line]]:
    """Run the model at several sizes. Gives the lines that decide, and those that never change.

    To the tracer every size may vary, so only this keeps a branch on channels out of the graph.
    """
    space, runs = call.space(), []
    for sizes in itertools.islice(_sizes(call, first), _MOST_RUNS):
        record = Record()
        session = Session(call.model, dataclasses.replace(options, flow=record), Ledger(False))
        export = dataclasses.replace(call.export_call(False, options.target), exporter=None)
        args, kwargs = call.example.call(copied(call.example.resized(space.shapes(sizes))))
        with (
            contextlib.suppress(Exception),  # a size that the model does not take
            warnings.catch_warnings(action="ignore"),
            torch.random.fork_rng([]),
            torch.no_grad(),
            assigned(sessions=()),
            session.open(),
            session.tracing(export),
        ):
            call.model(*args, **kwargs)
            runs.append(record.outcomes)
    seen = {line for run in runs for line in run}

    def is_steady(line: Line) -> bool:
        courses = [tuple(run[line]) for run in runs if line in run]
        alike = len(set(courses)) == 1 or len(set(itertools.chain(*courses))) == 1
        return alike and (len(courses) > 1 or not (space.sizes or call.axes is None))

    return seen, set(filter(is_steady, seen))


def _sizes(call: Call, first: Outcome) -> Iterator[Sizes]:
    space = call.space()
    example, trials = space.sizes, first.verdict.report.trials if first.verdict else []
    failed = (t.sizes for t in trials if t.failed and t.sizes.keys() == example.keys())
    doubled = ({name: 2 * size} for name, size in example.items())
    halved = {name: max(size // 2, 1) for name, size in example.items()}
    stepped = {name: size + space.ranges[name].multiple for name, size in example.items()}
    choices = [{}, *failed, *doubled, halved, stepped]
    largest = max(_MOST_ELEMENTS, 2 * space.elements({}))
    distinct = {tuple((example | sizes).items()): example | sizes for sizes in choices}
    return (s for s in distinct.values() if s in space and space.elements(s) <= largest)
