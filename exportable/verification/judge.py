"""Runs a graph and its unpatched model on the same inputs, one trial at a time."""

import contextlib
import itertools
import math
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from exportable.arguments.example import Example, values_in
from exportable.arguments.padding import Padding
from exportable.arguments.trees import Leaf
from exportable.capture.sites import is_from_model
from exportable.findings import Finding, Severity
from exportable.passes import reading
from exportable.verification import graphs, inspection, interface, numbers, runtimes, stateful
from exportable.verification.binding import Binding, bindings
from exportable.verification.bounds import Overrun
from exportable.verification.compare import Comparison
from exportable.verification.excuses import Excuses
from exportable.verification.flaws import is_all_nan, torch_flaw
from exportable.verification.masks import is_uniform
from exportable.verification.padding import by_image, capped_finding, unpadded
from exportable.verification.plan import Plan
from exportable.verification.precision import running
from exportable.verification.precision.kinds import precision_of
from exportable.verification.precision.loss import Losses
from exportable.verification.reference import Reference, flattened, type_names
from exportable.verification.report import SEED, Status, Trial
from exportable.verification.values import Kind, Source
from exportable.verification.variety import Variety

EXAMPLE, _EXTREME = "the example", "extreme values"
#: The trials at the example's shape.
_KINDS = {
    "new values": Kind(-0.7, "at the end"),
    "larger values": Kind(3, "at the start"),
    "smooth values": Kind(1, "scattered", smooth=True),
    "larger, smooth values": Kind(3, "at the start", smooth=True),
    "small values among zeros": Kind(0.02, "scattered", holes=True),
    "zeros": Kind(0, "as in the example"),
}
#: On these, many a model is at the edge of what it is defined for.
_EDGES = ("small values among zeros", "zeros")
#: Tried only for an output that no other trial changed.
_EXTREMES = (Kind(100, "scattered"), Kind(-100, "scattered", smooth=True, rolled=True))
#: Past this many input values and weights, trials are dear, and there are fewer.
_FEW_ELEMENTS = 2**16
_JUMP = 100
_SLOW_SECONDS = 0.1
_LAST_BIT = 1e-7


class Judge:
    """Compares `graph` with `model`, given the inputs that it was exported with.

    Raises `ExportError` if the graph does not load, or the example does not fit it. The model, the
    example and the global random generators are left as they were. `loaded` saves reading the
    graph again.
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
        loaded: ir.Model | None = None,
        padding: Padding | None = None,
    ) -> None:
        self.example = Example(model, args, kwargs)
        self.reference = Reference(model, self.example)
        #: Whether the graph had to be stopped, for the time or the memory that it took.
        self.overrun = False
        #: The longest that the model took in a trial.
        self.slowest = 0.0
        #: The time that the graph has run for, in all trials.
        self.graph_seconds = 0.0
        self.losses = Losses()
        self._variety = Variety()
        self._recall: stateful.Recall | None = None
        self._usual_error: float | None = None
        #: The model's outputs on the example, and the name of the type of each.
        self._expected: list[Leaf] | None = None
        self._types: list[str | None] = []
        self._calls = 0
        self._detects = False
        self._padding = padding
        #: The labels of the trials in which a graph with fixed outputs ran out of candidates.
        self._capped: list[str] = []
        self._floors: list[float] = []
        tensors = {i: self.example.values[i] for i in self.example.tensors}
        self._sources = {
            i: Source(x, self.example.names[i], [y for j, y in tensors.items() if j != i])
            for i, x in tensors.items()
        }

        loaded = loaded or reading.read(graph)
        inspection.require_weights(loaded, graph, model, self.example)
        self.precision = precision_of(loaded, self.reference)
        self.tolerance = self.precision.tolerance if tolerance is None else tolerance
        self._excuses = Excuses(self.reference, self.precision)
        drawn = reading.downstream(loaded, (n.outputs[0] for n in graphs.random_nodes(loaded)))
        self._excuses.random = {i for i, y in enumerate(loaded.graph.outputs) if y in drawn}
        self._outputs, self._made_up = graphs.outputs(loaded), graphs.made_up_names(loaded)
        choices = bindings(self.example, graphs.inputs(loaded), input_names)
        self.runtime = running.load(graph, loaded, target, provider)
        self.binding = choices[0]
        if len(choices) > 1:
            self.binding = next(filter(self._matches_with, choices), choices[0])
            self._excuses.has_failed = False

    @property
    def axes(self) -> dict[str, int]:
        """The size in the example of each dynamic axis of the graph's inputs."""
        return dict(self.binding.axes)

    def run_plan(self) -> Iterator[Trial]:
        """Trials on the example, on new values, and at other shapes. Each runs when asked for."""
        for trial in itertools.chain(self.at_example(), self.at_shapes()):
            yield trial
            if self.overrun or (trial.label == EXAMPLE and trial.status == "rejected"):
                return

    def at_example(self) -> Iterator[Trial]:
        yield self._judge(EXAMPLE, self.axes, [self.example.values])
        sources = self._sources.values()
        tensors = (*(source.example for source in sources), *self.reference.model.parameters())
        smooth = any(source.is_signal for source in sources)
        is_small = sum(x.numel() for x in tensors) <= _FEW_ELEMENTS
        if smooth and not is_small:
            left_out = {"larger values", "smooth values"}
        else:
            left_out = {"larger, smooth values", *([] if smooth else ["smooth values"])}
        if not is_small and not self.axes:
            left_out.add("small values among zeros")
        if not any(source.can_be_zero for source in sources):
            left_out.add("zeros")
        if self._detects:  # on a flat image, scores tie exactly and any choice of boxes is right
            left_out.update(_EDGES)
        if self.precision.is_calibrated:  # it is made for values like the example's
            left_out.update(_EDGES, ("larger values", "larger, smooth values"))
        for label, kind in _KINDS.items():
            if label not in left_out and not self.overrun:
                yield self._judge(label, self.axes, self._inputs(self.axes, kind))

    def at_shapes(self) -> Iterator[Trial]:
        return iter(Plan(self.binding.space, self.trial))

    def at_one_other_shape(self) -> Iterator[Trial]:
        return Plan(self.binding.space, self.trial).all_at_once()

    def trial(self, sizes: Mapping[str, int], smooth: bool = False) -> Trial:
        """A trial on new values, with `sizes` for the axes that it names."""
        sizes = self.binding.resolve(sizes)
        changed = [f"{name}={size}" for name, size in sizes.items() if size != self.axes[name]]
        kind = Kind(
            0.9, ("at the end", "at the start", "scattered")[sum(sizes.values()) % 3], smooth
        )
        return self._judge(", ".join(changed) or "new values", sizes, self._inputs(sizes, kind))

    def repeat(self, trial: Trial) -> Trial:
        """A trial on the very inputs of `trial`, which may come from another judge."""
        return self._judge(trial.label, trial.sizes, [values_in(trial.args, trial.kwargs)])

    def findings(self, trials: Sequence[Trial], quick: bool = False) -> list[Finding]:
        """What belongs to no one trial: names, types, state, and outputs that never varied.

        With `quick`, a slow model is called again for its state only if there is a sign of some.
        """
        try:
            expected = self._on_example()
        except Exception:  # the example's trial says so
            return []
        findings = [*interface.misnamed_inputs(self.binding)]
        if capped := [t.label for t in trials if t.status == "ok" and t.label in self._capped]:
            findings.append(capped_finding(capped))
        pairs = list(zip(expected, self._types, strict=True))
        if len(pairs) != len(self._outputs):  # the graph may have no outputs for Python's numbers
            pairs = [pair for pair in pairs if pair[1]]
        leaves, types = [leaf for leaf, _ in pairs], [name for _, name in pairs]
        findings += interface.mistyped_outputs(
            self._outputs, leaves, types, self.precision.is_reduced
        )
        reference, has_failed = self.reference, any(trial.failed for trial in trials)
        is_slow = quick and reference.cpu_seconds > _SLOW_SECONDS
        if self._recall is None and (has_failed or reference.left_something or not is_slow):
            for inputs in (
                next(self._inputs(self.axes, _KINDS["new values"])),
                self.example.values,
            ):
                with contextlib.suppress(Exception):
                    self._recall = stateful.Recall(self.reference, inputs, expected)
                    break
        if self._recall and (state := self._recall.finding()):
            findings.append(state)
        if not has_failed:  # else the order of outputs is in doubt
            findings += interface.misnamed_outputs(self._outputs, self._made_up, leaves)
            findings += self._constant_outputs(trials)
        return findings

    def _constant_outputs(self, trials: Sequence[Trial]) -> Iterator[Finding]:
        variety, differs = self._variety, False
        if sum(trial.label in _KINDS for trial in trials) < 2:  # there was no time to vary them
            return
        for kind in _EXTREMES:
            if variety.constant:
                inputs = self._inputs(self.axes, kind)
                differs |= self._judge(_EXTREME, self.axes, inputs).failed
        if not variety.constant:
            return
        expected = self._on_example()
        arrays = [np.asarray(leaf.value) for leaf in expected]
        if len(arrays) != len(self._outputs):
            arrays = [leaf.value for leaf in expected if isinstance(leaf.value, np.ndarray)]
        comparison = Comparison(expected, arrays, self.tolerance)
        if places := variety.could_vary(self.reference, self.example.values, comparison):
            names, is_faint = [variety.constant[i] for i in places], variety.faint >= set(places)
            how = "varied by less than the tolerance" if is_faint else "never varied"
            message = f"{graphs.some(names)} {how}, so that the graph matches proves little"
            if differs:
                message += "; on values 100 times as large, the graph differs from the model"
            remedy = "verify with trained weights, and an example on which the output has content"
            severity: Severity = "note" if is_faint and not differs else "warning"
            yield Finding("constant-output", message, remedy=remedy, severity=severity)

    def _matches_with(self, binding: Binding) -> bool:
        self.binding = binding
        return self.trial({}).status == "ok"

    def _inputs(self, sizes: dict[str, int], kind: Kind) -> Iterator[list[Any]]:
        """Inputs at `sizes`, then plainer ones for a model that refuses those."""
        example = self.example.values
        generator = torch.Generator().manual_seed(zlib.crc32(repr((sizes, *kind)).encode(), SEED))
        layouts = [self.binding.shapes(sizes)]
        if (followed := self.binding.shapes(sizes, follow=True)) != layouts[0]:
            layouts.append(followed)
        for shapes in layouts:
            fresh = [
                self._sources[i].made(shapes[i], kind, generator) if i in shapes else x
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
                    self._sources[i].cautious(shapes[i], bound) if i in whole else x
                    for i, x in enumerate(fresh)
                ]

    def _on_example(self) -> list[Leaf]:
        if self._expected is None:
            output = self.reference.call(self.example.values)
            self._expected, self._types = flattened(output), type_names(output)
            self._calls = self.reference.calls
            floor = self.tolerance / 2 if self.precision.is_reduced else 1e-5
            self._floors = [numbers.scale(np.asarray(y.value)) * floor for y in self._expected]
        return self._expected

    def _from_model(self, label: str, inputs: Sequence[Any]) -> list[Leaf]:
        if inputs is self.example.values:
            return self._on_example()
        if label == "new values" and self._recall is None and self._expected is not None:
            self._recall = stateful.Recall(self.reference, inputs, self._expected)
            first, self._recall.first = self._recall.first, []
            if self._recall.found_nothing:
                self._excuses.repeats = True
            return first
        # A loop that runs until its values have grown enough never ends on zeros.
        self.reference.most_calls = 100 * self._calls + 50_000 if label in _EDGES else math.inf
        try:
            return self.reference.run(inputs)
        finally:
            self.reference.most_calls = math.inf

    def _judge(self, label: str, sizes: dict[str, int], choices: Iterable[list[Any]]) -> Trial:
        """A trial on the first of `choices` that the model accepts."""

        def trial(status: Status, detail: str, **more: Any) -> Trial:
            args, kwargs = self.example.call(inputs)
            return Trial(status, label, detail, sizes, args=args, kwargs=kwargs, **more)

        for inputs in choices:
            try:
                expected = self._from_model(label, inputs)
                break
            except Exception as error:
                if not is_from_model(error):
                    raise
                refusal = f"{type(error).__name__}: {runtimes.brief(error, 200)}"
        else:
            return trial("rejected", refusal)
        self.slowest = max(self.slowest, seconds := self.reference.seconds)
        at_example = self.runtime.at_example if label == EXAMPLE else None
        for runtime in filter(None, (at_example, self.runtime, self.runtime.beside)):
            start = time.perf_counter()
            try:
                got = runtime.bounded(self.binding.feed(inputs), seconds)
            except Exception as error:
                self.overrun |= isinstance(error, Overrun)
                return trial("error", runtimes.brief(error))
            self.graph_seconds += time.perf_counter() - start
            comparison, fault = self.compare(inputs, expected, got, label)
            if fault:
                break
        if self.precision.is_reduced and label not in (*_EDGES, _EXTREME):
            self.losses.note(label, comparison)
        if fault and label != EXAMPLE and (flaw := torch_flaw(self.reference, inputs)):
            return trial("rejected", flaw)
        if fault and sizes != self.axes and is_all_nan(expected):
            return trial("rejected", "the model gives nothing but NaN")
        measured = comparison.error(matched=not fault)
        if fault:
            return trial("wrong", fault, error=measured)
        if sizes == self.axes:
            self._variety.note(comparison)
        doubts = {} if label in _EDGES else comparison.doubts()
        if _is_flat(inputs):  # a placeholder for an example, and other trials have real values
            doubts.pop("noisy-output", None)
        if label not in _EDGES and self._has_jumped(comparison, inputs, sizes == self.axes):
            doubts["small-mismatch"] = (
                f"the error is within the tolerance, but over {_JUMP} times both float noise and "
                "the error at the example's shape, and other weights may make it large"
            )
        detail, shapes = comparison.summary(measured), tuple(np.shape(y) for y in got)
        more = {"flipped": comparison.flipped, "doubts": doubts, "output_shapes": shapes}
        return trial("ok", detail, error=measured, **more)

    def _has_jumped(self, comparison: Comparison, inputs: Sequence[Any], at_example: bool) -> bool:
        """Whether a shape adds an error that rounding does not explain, however small."""
        if self.precision.is_reduced:
            return False
        errors = comparison.overall_errors()
        error = max(errors.values(), default=0)
        if at_example:
            self._usual_error = max(self._usual_error or _LAST_BIT, error)
        if comparison.noise or not self._usual_error or error < _JUMP * self._usual_error:
            return False
        noise = self._excuses.overall_noise(inputs, comparison)
        return any(0 < _JUMP * noise.get(i, 0) < error for i, error in errors.items())

    def compare(
        self,
        inputs: Sequence[Any],
        expected: Sequence[Leaf],
        got: Sequence[np.ndarray],
        label: str = "",
    ) -> tuple[Comparison, str | None]:
        """The comparison and its fault, for the trial with that label."""
        precision = self.precision
        if self._padding is not None:
            expected, got, capped, fault = unpadded(self._padding, expected, got, self.tolerance)
            self._capped += [label] * capped
            if fault:
                return Comparison(expected, got, self.tolerance), fault
            precision = by_image(precision, self._padding, len(got))
        comparison = Comparison(expected, got, self.tolerance, precision)
        self._detects |= bool(comparison.rows)
        fault = comparison.fault()
        if not fault or comparison.is_structural:
            return comparison, fault
        if label in _EDGES:
            comparison.skip_undefined()
            comparison.admit_below(self._floors)
        at_edge = label in _EDGES
        return comparison, self._excuses.fault(
            inputs, comparison, at_edge or _is_flat(inputs), at_edge
        )


def _is_flat(inputs: Sequence[Any]) -> bool:
    reals = [x for x in inputs if isinstance(x, torch.Tensor) and x.is_floating_point()]
    return bool(reals) and all(map(is_uniform, reals))
