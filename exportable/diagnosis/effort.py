"""Which trials `patched` runs after the example: those that it has reason to, and a few more."""

import itertools
import time
from collections.abc import Iterator

from exportable.arguments.call import Call
from exportable.diagnosis import terms
from exportable.diagnosis.assumptions import Assumptions
from exportable.diagnosis.suspects import Suspect
from exportable.verification.audit import Audit
from exportable.verification.report import Trial

# Some faults leave no suspect, so a model this small is tried in any case, for a while.
_SMALL_WEIGHTS = 20_000_000
_SMALL_INPUTS = 500_000
_LEAST_SECONDS = 0.6
#: About how many trials it takes to vary each axis by itself.
_TRIALS_AN_AXIS = 5


def is_small(call: Call) -> bool:
    weights = sum(parameter.numel() for parameter in call.model.parameters())
    elements = sum(call.example.values[leaf].numel() for leaf in call.example.tensors)
    return elements <= _SMALL_INPUTS and weights <= _SMALL_WEIGHTS


class Effort:
    """For a graph that took `seconds` to export, perhaps `widened` from the example's size 1."""

    def __init__(
        self, audit: Audit, assumptions: Assumptions, seconds: float, widened: bool
    ) -> None:
        self._audit, self._assumptions = audit, assumptions
        self._open = assumptions.breakable()
        self._has_reason = bool(self._open or widened or audit.judge.binding.space.declared)
        self._seconds = max(_LEAST_SECONDS, seconds / 10) if is_small(audit.call) else 0

    def trials(self, on_new_values: Iterator[Trial], in_full: bool) -> Iterator[Trial]:
        judge = self._audit.judge
        usual = itertools.chain(judge.at_shapes(), on_new_values)
        owed = itertools.chain(self._audit.named_trials(), self._assumptions.trials())
        if in_full or not all(map(_has_one_other_side, self._open)):
            yield from itertools.chain(usual, owed)
            return
        each = judge.reference.cpu_seconds + judge.graph_seconds  # what the example took
        deadline = self._now() + self._seconds
        is_hurried = each * _TRIALS_AN_AXIS * len(judge.axes) > self._seconds
        if is_hurried and (self._has_reason or self._seconds):
            yield from judge.at_one_other_shape()
        spare = usual if self._has_reason else itertools.chain(usual, owed)
        while self._now() + each < deadline and (trial := next(spare, None)):
            yield trial
        if self._has_reason:
            yield from owed

    def _now(self) -> float:
        """The graph runs in a thread of its own."""
        return time.thread_time() + self._audit.judge.graph_seconds


def _has_one_other_side(suspect: Suspect) -> bool:
    """Whether a trial across it is enough. Nobody sees what Python does with a frozen number."""
    if suspect.kind == "operator":
        return suspect.term is not None
    return suspect.kind == "branch" and terms.is_threshold(suspect.term)
