"""Runs a graph and its unpatched model on the same inputs, one trial at a time."""

import contextlib
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from exportable.arguments.example import Example, values_in
from exportable.arguments.trees import Leaf
from exportable.passes import reading
from exportable.verification import graphs, inspection, runtimes, values
from exportable.verification.binding import Binding, bindings
from exportable.verification.compare import Comparison
from exportable.verification.flaws import torch_flaw
from exportable.verification.numbers import TOLERANCE
from exportable.verification.plan import Plan
from exportable.verification.reference import Reference
from exportable.verification.report import Status, Trial
from exportable.verification.ties import turned_runs

EXAMPLE = "the example"
#: Trials at the example's shape, and how they scale its values.
_GAINS = {"new values": -0.7, "larger values": 3.0}
_JUMP = 100
_LAST_BIT = 1e-7


class Judge:
    """Compares `graph` with `model`, given the inputs that it was exported with.

    Raises `ExportError` if the graph does not load, or the example does not fit it. The model, the
    example and the global random generators are left as they were.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        graph: reading.Source,
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None = None,
        *,
        target: str = "onnxruntime",
        provider: str | None = None,
        tolerance: float | None = None,
        input_names: Sequence[str] | None = None,
    ) -> None:
        self.tolerance = TOLERANCE if tolerance is None else tolerance
        self.example = Example(model, args, kwargs)
        self.reference = Reference(model, self.example)
        self._usual_error: float | None = None

        loaded = reading.read(graph)
        inspection.require_weights(loaded, graph, model, self.example)
        choices = bindings(self.example, graphs.inputs(loaded), input_names)
        drawn = reading.downstream(loaded, (n.outputs[0] for n in graphs.random_nodes(loaded)))
        self._random_outputs = {i for i, y in enumerate(loaded.graph.outputs) if y in drawn}
        del loaded
        self.runtime = runtimes.load(graph, target, provider)
        self.binding = choices[0]
        if len(choices) > 1:
            self.binding = next(filter(self._matches_with, choices), choices[0])

    @property
    def axes(self) -> dict[str, int]:
        """The size in the example of each dynamic axis of the graph's inputs."""
        return dict(self.binding.axes)

    def run_plan(self) -> Iterator[Trial]:
        """Trials on the example, on new values, and at other shapes. Each runs when asked for."""
        for trial in self.at_example():
            yield trial
            if trial.label == EXAMPLE and trial.status == "rejected":
                return
        yield from self.at_shapes()

    def at_example(self) -> Iterator[Trial]:
        yield self._judge(EXAMPLE, self.axes, [self.example.values])
        for label, gain in _GAINS.items():
            yield self._judge(label, self.axes, self._inputs(self.axes, gain))

    def at_shapes(self) -> Iterator[Trial]:
        return iter(Plan(self.binding.space, self.trial))

    def trial(self, sizes: Mapping[str, int]) -> Trial:
        """A trial on new values, with `sizes` for the axes that it names."""
        sizes = self.binding.resolve(sizes)
        changed = [f"{name}={size}" for name, size in sizes.items() if size != self.axes[name]]
        return self._judge(", ".join(changed) or "new values", sizes, self._inputs(sizes, 0.9))

    def repeat(self, trial: Trial) -> Trial:
        """A trial on the very inputs of `trial`, which may come from another judge."""
        return self._judge(trial.label, trial.sizes, [values_in(trial.args, trial.kwargs)])

    def _matches_with(self, binding: Binding) -> bool:
        self.binding = binding
        return self.trial({}).status == "ok"

    def _inputs(self, sizes: dict[str, int], gain: float) -> Iterator[list[Any]]:
        """Inputs at `sizes`, then plainer ones for a model that refuses those."""
        example = self.example.values
        generator = torch.Generator().manual_seed(zlib.crc32(repr((sizes, gain)).encode()))
        layouts = [self.binding.shapes(sizes)]
        if (followed := self.binding.shapes(sizes, follow=True)) != layouts[0]:
            layouts.append(followed)
        for shapes in layouts:
            fresh = [
                values.disturbed(x, shapes[i], gain, generator) if i in shapes else x
                for i, x in enumerate(example)
            ]
            yield fresh
            whole = [i for i in shapes if not example[i].is_floating_point()]
            shrunk = [size for name, size in sizes.items() if size < self.axes[name]]
            bounds = [None, min(shrunk)] if shrunk else [None]
            for bound in (
                bounds if whole and (sizes != self.axes or len(whole) < len(shapes)) else ()
            ):
                yield [
                    values.cautious(example[i], shapes[i], bound) if i in whole else x
                    for i, x in enumerate(fresh)
                ]

    def _judge(self, label: str, sizes: dict[str, int], choices: Iterable[list[Any]]) -> Trial:
        """A trial on the first of `choices` that the model accepts."""

        def trial(status: Status, detail: str, **more: Any) -> Trial:
            args, kwargs = self.example.call(inputs)
            return Trial(status, label, detail, sizes, args=args, kwargs=kwargs, **more)

        for inputs in choices:
            try:
                expected = self.reference.run(inputs)
                break
            except Exception as error:
                refusal = f"{type(error).__name__}: {runtimes.brief(error, 200)}"
        else:
            return trial("rejected", refusal)
        try:
            got = self.runtime.run(self.binding.feed(inputs))
        except Exception as error:
            return trial("error", runtimes.brief(error))
        comparison, fault = self.compare(inputs, expected, got)
        if fault and label != EXAMPLE and (flaw := torch_flaw(self.reference, inputs)):
            return trial("rejected", flaw)
        if fault:
            return trial("wrong", fault)
        doubts = comparison.doubts()
        if self._has_jumped(comparison, inputs, at_example=sizes == self.axes):
            doubts["small-mismatch"] = (
                f"the error is within the tolerance, but over {_JUMP} times both float noise and "
                "the error at the example's shape, and other weights may make it large"
            )
        return trial("ok", comparison.summary(), flipped=comparison.flipped, doubts=doubts)

    def _has_jumped(self, comparison: Comparison, inputs: Sequence[Any], at_example: bool) -> bool:
        """Whether a shape adds an error that rounding does not explain, however small."""
        error = comparison.relative_error()
        if at_example:
            self._usual_error = max(self._usual_error or _LAST_BIT, error)
        if comparison.noise or not self._usual_error or error < _JUMP * self._usual_error:
            return False
        with contextlib.suppress(Exception):
            comparison.admit_float64(self.reference.in_float64(inputs))
        return comparison.beyond_noise(_JUMP)

    def compare(
        self, inputs: Sequence[Any], expected: Sequence[Leaf], got: Sequence[np.ndarray]
    ) -> tuple[Comparison, str | None]:
        """The comparison and its fault. The model runs again only while a mismatch is open."""
        comparison = Comparison(expected, got, self.tolerance)
        fault = comparison.fault()
        if not fault or comparison.is_structural:
            return comparison, fault
        if self.reference.is_random:
            varying = comparison.varying(self.reference.run(inputs, seed=1))
            if frozen := varying - self._random_outputs:
                name = comparison.names[min(frozen)]
                return comparison, f"{name} is random in the model, and fixed in the graph"
            comparison.random = varying
            if not comparison.fault():
                return comparison, None
        with contextlib.suppress(Exception):  # not every model can run in float64
            comparison.admit_float64(self.reference.in_float64(inputs))
        runs = turned_runs(self.reference, inputs)
        while (fault := comparison.fault()) and (outputs := next(runs, None)):
            comparison.admit(outputs)
        if fault and self._random_outputs - comparison.random:
            fault += "; the graph draws random numbers where the model in eval mode draws none"
        return comparison, fault
