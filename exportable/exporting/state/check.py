"""Run a graph several times in a row on its own state, beside the model with its memory."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import nn

from exportable.arguments import labels, trees
from exportable.arguments.example import Example, to_array
from exportable.arguments.trees import Leaf
from exportable.diagnosis.failure import forward_site
from exportable.exporting.state.calls import PAST, Step, in_a_row, leaves
from exportable.exporting.state.wrapper import Explicit, as_tensor
from exportable.findings import ExportError, Finding
from exportable.passes import reading
from exportable.verification import Report, Trial, graphs, numbers, runtimes
from exportable.verification.audit import Checks
from exportable.verification.compare import Comparison
from exportable.verification.precision import running

_CALLS = 5


def explicit_for_graph(
    model: nn.Module, example: Example, others: Sequence[Example], graph: reading.Source
) -> Explicit:
    """The model in the form that `graph` was exported from, as its inputs' names and axes tell."""
    ports = graphs.inputs(reading.read(graph))
    if not any(port.name.startswith("state_") for port in ports):
        raise ExportError(f"{graph} has no inputs for state: it was exported without state=True")
    names = [port.name for port in ports if not port.name.startswith("state_")]
    axes = {
        port.name: {dim: n for dim, n in enumerate(port.shape or ()) if isinstance(n, str)}
        for port in ports
    }
    keywords = {"output_names": None, "dynamic_axes": axes, "dynamic_shapes": None}
    renamed = not set(names) <= set(example.names)
    return Explicit(model, example, others, keywords | {"input_names": names if renamed else None})


def add_calls(report: Report, explicit: Explicit, graph: reading.Source, checks: Checks) -> None:
    """Add a trial for each of several calls to `report`, and a note on how to feed the graph."""
    if not report.ok:
        return
    checks.progress("feeding the state back")
    row, steps = _Row(explicit, graph, checks, report.tolerance), _steps(explicit)
    trials = list(row.trials(steps, 0))
    file, line, _ = forward_site(explicit.inner) or (None, None, None)
    first = explicit.first_regular_call
    if any(t.failed for t in trials) and not any(t.failed for t in row.trials(steps, first)):
        trials = list(row.trials(steps, first))
        message = "the model starts in a way that no state given to the graph can stand for"
        remedy = (
            f"Run the first {first} call(s) in torch, and go on from the state that they leave."
        )
        report.findings.append(Finding("state-start", message, file, line, remedy))
    elif failed := next((trial for trial in trials if trial.failed), None):
        message = f"with its state fed back, the graph is not right: {failed}"
        remedy = "Keep all that changes from call to call in tensors or numbers on the module."
        report.findings.append(Finding("state-lost", message, file, line, remedy, "error"))
    report.trials += trials
    matched = f"{sum(trial.status == 'ok' for trial in trials)} calls in a row match"
    message = f"{matched}; {_instructions(explicit, steps[0])}"
    report.findings.append(Finding("state", message, severity="note"))


def _steps(explicit: Explicit) -> list[Step]:
    """Calls at the example's sizes, and if the model takes them, at other lengths in between."""
    space, count = explicit.space, explicit.first_regular_call + _CALLS
    tied = {PAST, *(labels.split(label)[0] for axes in explicit.axes for label in axes.values())}
    free = {name: space.ranges[name] for name in space.sizes if name not in tied}
    least = {name: sizes.first for name, sizes in free.items()}
    more = {name: sizes.nearest(space.sizes[name] + sizes.multiple) for name, sizes in free.items()}
    for others in ([least, more], [more]):
        with contextlib.suppress(Exception):
            plan = [{}, *([*others, {}] * count)][:count]
            return in_a_row(explicit.inner, explicit.given, space, plan)
    return in_a_row(explicit.inner, explicit.given, space, [{}] * count)


def _start(explicit: Explicit, step: Step) -> list[np.ndarray]:
    """The state before `step`. Where the model has none yet: zeros, of length 0 if it grows."""
    before, after, arrays = step.start, leaves(explicit.template), []
    for slot, axes in zip(explicit.slots, explicit.axes, strict=True):
        like, own = to_array(as_tensor(after[slot])), before.get(slot)
        if _is_start(own, like):
            arrays.append(to_array(as_tensor(own)).astype(like.dtype))
        else:
            growing = {dim for dim, label in axes.items() if label.startswith(PAST)}
            shape = [0 if dim in growing else size for dim, size in enumerate(like.shape)]
            arrays.append(np.zeros(shape, like.dtype))
    return arrays


def _is_start(own: Any, like: np.ndarray) -> bool:
    return getattr(own, "ndim", 0 if isinstance(own, (int, float)) else None) == like.ndim


def _instructions(explicit: Explicit, first: Step) -> str:
    starts = dict(zip(explicit.state_names, _start(explicit, first), strict=True))
    zeros = [f"{name} {list(x.shape)}" for name, x in starts.items() if not x.any()]
    own = [name for name, x in starts.items() if x.any()]
    ways = [f"zeros for {graphs.some(zeros, ', ')}"] if zeros else []
    ways += [f"the model's own values for {graphs.some(own, ', ')}"] if own else []
    return f"feed each output state_NAME_out back as state_NAME; start with {' and '.join(ways)}"


class _Row:
    def __init__(
        self, explicit: Explicit, graph: reading.Source, checks: Checks, tolerance: float | None
    ) -> None:
        self._explicit = explicit
        self._tolerance = numbers.TOLERANCE if tolerance is None else tolerance
        model = reading.read(graph)
        self._ports = {port.name for port in graphs.inputs(model)}
        self._runtime = running.load(graph, model, checks.target, checks.provider)

    def trials(self, steps: Sequence[Step], first: int) -> Iterator[Trial]:
        explicit = self._explicit
        state = _start(explicit, steps[first])
        for number, step in enumerate(steps[first:], first + 1):
            label = f"call {number} in a row"
            feed = {name: to_array(step.values[leaf]) for name, leaf in explicit.inputs.items()}
            feed |= dict(zip(explicit.state_names, state, strict=True))
            try:
                got = self._runtime.run({k: v for k, v in feed.items() if k in self._ports})
            except Exception as error:
                yield Trial("error", label, runtimes.brief(error))
                return
            state = got[-len(state) :]
            expected = [Leaf(path, to_array(x)) for path, x in trees.tensor_leaves(step.output)]
            comparison = Comparison(expected, got[: -len(state)], self._tolerance)
            if fault := comparison.fault():
                yield Trial("wrong", label, fault)
                return
            yield Trial("ok", label, comparison.summary(comparison.error(matched=True)))
