"""Which rounding makes a graph of low precision wrong, and the line that it comes from."""

import bisect
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir
import torch
from torch.overrides import TorchFunctionMode

from exportable.arguments.example import to_array, values_in
from exportable.capture.sites import Site, users_site
from exportable.findings import Finding
from exportable.passes import reading
from exportable.passes.precision.emulation import NARROW, Emulation
from exportable.torch_internals import tree_leaves
from exportable.verification import numbers
from exportable.verification.judge import Judge
from exportable.verification.localise import localise
from exportable.verification.precision import running
from exportable.verification.precision.kinds import narrow_type
from exportable.verification.report import Trial

CODES = ("precision-range", "precision-loss")
_KEEP = 'Keep that step in float32. exportable.export(..., precision="float16") finds such steps.'
_UNSURE = (
    "Verify the float32 graph that it was made from. If this cost is fine, raise the tolerance."
)


def locate(judge: Judge, graph: reading.Source, trial: Trial) -> Finding:
    """`localise`, for a graph of any precision."""
    model = reading.read(graph)
    if narrow_type(model) is None:
        finding = localise(judge, graph, trial)
    elif trial.status == "wrong" and (rounding := _Search(judge, model, trial).finding()):
        return rounding
    else:
        with running.stored(Emulation(model).model) as path:
            finding = localise(judge, path, trial)
        if finding.code == "exporter-at-fault" and trial.status == "wrong":
            return _lost_constant(model) or finding
    if not judge.precision.is_calibrated or finding.code != "exporter-at-fault":
        return finding
    message = f"{judge.precision.name} costs that much, or else {finding.message}"
    return dataclasses.replace(finding, code="precision-loss", message=message, remedy=_UNSURE)


class _Search:
    """Rounds more and more of the graph's results, until the trial fails."""

    def __init__(self, judge: Judge, model: ir.Model, trial: Trial) -> None:
        self._judge, self._model, self._label = judge, model, trial.label
        self._values = values_in(trial.args, trial.kwargs)
        self._feed = judge.binding.feed(self._values)
        self._expected = judge.reference.run(self._values)
        self._fails = functools.cache(self._fails_with)

    def _fails_with(self, roundings: int) -> bool:
        judge, runtime = self._judge, running.emulated(self._model, roundings)
        got = runtime.bounded(self._feed, judge.reference.seconds)
        return judge.compare(self._values, self._expected, got, self._label)[1] is not None

    def finding(self) -> Finding | None:
        """None if the graph is wrong with no rounding at all, or right with all of it."""
        if self._fails(0):
            return self._lost_input()
        emulation = Emulation(self._model)
        results = list(emulation.unrounded)
        if not self._fails(len(results)):
            return None
        last = bisect.bisect_left(range(len(results)), True, key=lambda n: self._fails(n + 1))
        (run,) = running.measure(emulation.model, [self._feed], self._judge.reference.seconds)
        node, dtype = emulation.unrounded[results[last]]
        name, limits = dtype.numpy().name, ml_dtypes.finfo(dtype.numpy())
        peak = run.peaks.get(results[last], math.nan)
        if peak > float(limits.max):
            what = f"overflows: it gives {peak:.3g}, and {name} ends at {float(limits.max):g}"
        elif peak < float(limits.smallest_normal):
            what = f"underflows: it gives at most {peak:.3g}, where {name} has few digits or none"
        else:
            message = (
                f"it is right if nothing is rounded to {name}, and the error passes the tolerance "
                f"once the result of {node.op_type} is"
            )
            return reading.finding_at(node, "precision-loss", message, _KEEP, "error")
        message = f"{node.op_type} {what}"
        return self._in_model(reading.finding_at(node, CODES[0], message, _KEEP, "error"), peak)

    def _lost_input(self) -> Finding | None:
        for leaf, port in self._judge.binding.ports.items():
            if port.dtype == np.float16 and leaf < len(self._values):
                peak = float(numbers.magnitudes(to_array(self._values[leaf])).max(initial=0))
                if peak > float(np.finfo(np.float16).max):
                    message = f"input {port.name} overflows: it holds {peak:.3g}, and is float16"
                    return Finding(CODES[0], message, remedy=_KEEP, severity="error")
        return None

    def _in_model(self, finding: Finding, peak: float) -> Finding:
        """`finding` at the line whose result has that `peak`, as most graphs keep no lines."""
        if finding.file is None:
            self._judge.reference.call(self._values, seeker := _Seeker(peak))
            if site := seeker.site:
                return dataclasses.replace(finding, file=site.file, line=site.line)
        return finding


class _Seeker(TorchFunctionMode):
    """Finds the first line of the model that gives a tensor with this largest magnitude."""

    def __init__(self, peak: float) -> None:
        super().__init__()
        self._peak = peak
        self.site: Site | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        is_open = self.site is None and not torch.compiler.is_dynamo_compiling()
        if is_open and self._has_peak(tree_leaves(result)):
            self.site = users_site()
        return result

    def _has_peak(self, leaves: Sequence[Any]) -> bool:
        tensors = (y for y in leaves if isinstance(y, torch.Tensor) and y.layout == torch.strided)
        peaks = (float(y.abs().max()) for y in tensors if y.is_floating_point() and y.numel())
        return any(math.isclose(peak, self._peak, rel_tol=0.02) for peak in peaks)


def _lost_constant(model: ir.Model) -> Finding | None:
    """A number that became infinite or zero when it was stored, which no run can undo."""
    for value, tensor in reading.constants(model).items():
        for node in value.consumers() if tensor.dtype in NARROW else ():
            array, name = reading.array(tensor, np.float32), tensor.dtype.numpy().name
            if node.op_type not in ("Add", "Where") or (array > 0).any():
                is_lost = np.isinf(array).any() and node.op_type not in (
                    "Clip",
                    "Max",
                    "Min",
                    "Pad",
                )
            else:  # masks are meant to be infinite, but nobody adds 0 on purpose
                is_lost = node.op_type == "Add" and array.size == 1 and not array.any()
            if is_lost:
                state = "infinite" if array.any() else "0"
                message = f"a constant of {node.op_type} is {state} in {name}, which may be why"
                return reading.finding_at(node, "precision-range", message, _KEEP, "error")
    return None
