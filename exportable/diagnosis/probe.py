"""Settle suspects by running the new graph, so that a right graph gets no warning."""

import dataclasses
import inspect
import io
import itertools
import math
import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from exportable.arguments.request import Request
from exportable.diagnosis.dynamo_watch import DynamoWatch
from exportable.diagnosis.failure import forward_site
from exportable.diagnosis.replay import culprit
from exportable.diagnosis.suspects import Suspect
from exportable.diagnosis.watch import Watch
from exportable.engine.session import Options
from exportable.findings import ExportError, Finding
from exportable.torch_internals import tree_leaves

if TYPE_CHECKING:
    from exportable.verification.judge import Judge
    from exportable.verification.report import Trial

# Some faults leave no suspect, so the graph of a model this small is run in any case, for a while.
_SMALL_WEIGHTS = 20_000_000
_SMALL_INPUTS = 500_000
_LEAST_SECONDS = 2.0
# Limits on the trials at sizes that suspects suggest.
_MOST_SUGGESTED = 24
_MOST_ELEMENTS = 2**22
_BY_HAND = "Find the module at fault with exportable.verify(model, path, args)."


class Probe:
    """The checks of one finished export. `result` is what `torch.onnx.export` returned."""

    def __init__(self, request: Request, options: Options, watch: Watch, result: Any) -> None:
        self._request = request
        self._options = options
        self._watch = watch
        self._result = result
        self._judge: Judge | None = None
        self._obstacle: str | None = None

    @property
    def ran(self) -> bool:
        """Whether the graph could be run."""
        return self._judge is not None

    def at_example(self) -> list[Finding]:
        """What is wrong with the graph at the user's example, when it was traced on another."""
        try:
            judge = self._load()
        except ExportError:
            return []  # `findings` reports it
        if judge is None:
            inputs = self._tensors(self._request.args, self._request.kwargs)
            assert isinstance(self._watch, DynamoWatch)
            broken = [s for s in self._watch.broken_by(inputs) if s.kind != "operator"]
            return [suspect.finding("the example has size 1 there") for suspect in broken[:1]]
        trial = next(judge.at_example())
        return [self._blame(trial)] if trial.status in ("wrong", "error") else []

    def findings(self, export_seconds: float, *, thorough: bool = False) -> list[Finding]:
        watch = self._watch
        if isinstance(watch, DynamoWatch):
            watch.keep_breakable()
        frozen = _one_a_line(s for s in watch.suspects if s.source == "value")
        if frozen:
            return [s.finding("the graph keeps that for every input") for s in frozen]
        thorough = thorough or bool(watch.suspects)
        if not thorough and not self._is_small():
            return []
        try:
            judge = self._load()
        except ExportError as error:
            return [self._unexplained(str(error))]
        if judge is None:
            doubts = _one_a_line(s for s in watch.suspects if s.kind != "operator")
            return [
                s.finding(f"whether that matters is unchecked: {self._obstacle}") for s in doubts
            ]

        allowance = math.inf if thorough else max(_LEAST_SECONDS, export_seconds / 10)
        start = time.thread_time()
        notes: list[Finding] = []
        # Other shapes come first, as there may be no time for more.
        for trial in itertools.chain(judge.at_shapes(), judge.at_example(), self._suggested(judge)):
            if trial.failed and not self._is_accident(judge, trial):
                return [self._blame(trial)]
            if trial.failed and not notes:
                notes.append(dataclasses.replace(self._blame(trial), severity="note"))
            if time.thread_time() - start > allowance:
                break
        return notes + [
            suspect.finding("the sizes that break this are too large to try here")
            for suspect in _one_a_line(watch.beyond(judge.axes, lambda s: self._fits(judge, s)))
        ]

    def _is_accident(self, judge: "Judge", trial: "Trial") -> bool:
        """Whether the graph refuses a map one pixel high, which the model takes by broadcasting."""
        if trial.status != "error" or not isinstance(self._watch, DynamoWatch):
            return False
        uses = judge.binding.uses
        thin = any(size == 1 and uses[name][0].dim > 1 for name, size in trial.sizes.items())
        broken = self._watch.broken_by(self._tensors(trial.args, trial.kwargs))
        return thin and bool(broken) and all(suspect.kind == "operator" for suspect in broken)

    def _is_small(self) -> bool:
        model, inputs = self._request.model, (self._request.args, self._request.kwargs)
        elements = sum(x.numel() for x in tree_leaves(inputs) if isinstance(x, torch.Tensor))
        weights = sum(parameter.numel() for parameter in model.parameters())
        return elements <= _SMALL_INPUTS and weights <= _SMALL_WEIGHTS

    def _load(self) -> "Judge | None":
        """A judge, or None if the graph can't be run here. Raises ExportError if it is broken."""
        if self._judge is not None or self._obstacle is not None:
            return self._judge
        from exportable.verification.graphs import UnusableGraph
        from exportable.verification.judge import Judge

        request = self._request
        if not request.options["export_params"]:
            self._obstacle = "the graph has no weights"
            return None
        try:
            self._judge = Judge(
                request.model, self._graph(), request.args, request.kwargs, provider="cpu"
            )
        except (ExportError, OSError, TypeError, ValueError) as error:
            # A custom operator, or a kernel that only other providers have, is no fault.
            unsupported = "NOT_IMPLEMENTED" in str(error) or "not a registered" in str(error)
            if isinstance(error, UnusableGraph) and not unsupported:
                raise
            self._obstacle = str(error)
        return self._judge

    def _graph(self) -> Any:
        import onnx

        file = self._request.file
        if isinstance(file, (str, os.PathLike)):
            return file
        if self._result is not None:
            return self._result.model_proto
        if isinstance(file, io.BytesIO):
            return onnx.load_from_string(file.getvalue())
        raise TypeError("the graph went to a stream that cannot be read back")

    def _suggested(self, judge: "Judge") -> Iterator["Trial"]:
        distinct = {tuple(s.items()): s for s in self._watch.sizes_to_try(judge.axes) if s}
        affordable = (sizes for sizes in distinct.values() if self._fits(judge, sizes))
        return map(judge.trial, itertools.islice(affordable, _MOST_SUGGESTED))

    @staticmethod
    def _fits(judge: "Judge", sizes: dict[str, int]) -> bool:
        def elements(changes: dict[str, int]) -> int:
            return sum(map(math.prod, judge.binding.shapes(judge.axes | changes).values()))

        return elements(sizes) <= max(_MOST_ELEMENTS, 2 * elements({}))

    def _tensors(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
        """The input tensors, in the order in which forward receives them."""
        bound = inspect.signature(self._request.model.forward).bind(*args, **kwargs)
        return [x for x in tree_leaves((bound.args, bound.kwargs)) if isinstance(x, torch.Tensor)]

    def _blame(self, trial: "Trial") -> Finding:
        request = self._request
        verb = "is wrong" if trial.status == "wrong" else "fails"
        consequence = f"the graph {verb} at {trial.label}: {trial.detail}"
        found: Suspect | None = None
        if isinstance(self._watch, DynamoWatch):
            broken = self._watch.broken_by(self._tensors(trial.args, trial.kwargs))
            found = next(iter(broken), None)
        elif self._watch.suspects:
            example, failing = (request.args, request.kwargs), (trial.args, trial.kwargs)
            found = culprit(request.model, example, failing, self._options)
        return found.finding(consequence, "error") if found else self._unexplained(consequence)

    def _unexplained(self, message: str) -> Finding:
        file, line, _ = forward_site(self._request.model) or (None, None, None)
        return Finding("wrong-graph", message, file, line, _BY_HAND, "error")


def _one_a_line(suspects: Iterator[Suspect]) -> list[Suspect]:
    firsts: dict[Any, Suspect] = {}
    for suspect in suspects:
        firsts.setdefault(suspect.site, suspect)
    return list(firsts.values())
