"""More runs of the model, which show whether it would have made a mismatch by itself."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from exportable.verification import numbers, stateful
from exportable.verification.compare import Comparison
from exportable.verification.nudges import ROUNDING, Nudged
from exportable.verification.reference import Reference

#: The nudge in each mirrored pair of runs, in units of `ROUNDING`.
_NUDGES = (1, 3, 10, 10, 10, 30, 10, 30)
#: After this many pairs, the search goes on only while it gets somewhere.
_PAIRS = 4


class Excuses:
    """Chance, float noise and near-ties. The model runs again only while a mismatch is open."""

    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        #: The positions of the outputs that the graph draws random numbers for.
        self.random: set[int] = set()
        #: Whether a mismatch has had no excuse. That settles the verdict, and later ones get less.
        self.has_failed = False
        self._has_flipped = False
        self._repeats: bool | None = None

    def fault(
        self, inputs: Sequence[Any], comparison: Comparison, flat: bool, at_edge: bool
    ) -> str | None:
        """What stays wrong in `comparison`.

        Args:
            flat: The inputs have regions of equal values. Sums of those round the same way again
                and again, and norms magnify the result, so more is put down to rounding.
            at_edge: The model may not be defined for these inputs.
        """
        reference = self.reference
        if not (fault := comparison.fault()):
            return None
        if reference.draws or reference.draws_globally:
            varying = comparison.varying(reference.redrawn(inputs))
            if frozen := varying - self.random:
                name = comparison.names[min(frozen)]
                return f"{name} is random in the model, and fixed in the graph"
            comparison.random = varying
            if not comparison.fault():
                return None
        elif not self._repeats_itself(inputs):
            return f"{fault}; the model's own output changes from call to call"
        with contextlib.suppress(Exception):  # not every model can run in float64
            comparison.admit_float64(reference.in_float64(inputs))
        fault = self._after_nudges(inputs, comparison, flat, at_edge)
        if fault and self.random - comparison.random:
            fault += "; the graph draws random numbers where the model in eval mode draws none"
        self.has_failed |= bool(fault)
        self._has_flipped |= not fault and bool(comparison.flipped)
        return fault

    def _repeats_itself(self, inputs: Sequence[Any]) -> bool:
        """If it does not, it has state that we can't put back, which would pass for noise."""
        if self._repeats is None:
            runs = self.reference.run(inputs), self.reference.run(inputs)
            self._repeats = not stateful.mostly_differ(*runs)
        return self._repeats

    def _after_nudges(
        self, inputs: Sequence[Any], comparison: Comparison, flat: bool, at_edge: bool
    ) -> str | None:
        settled = self.has_failed and not self._has_flipped
        start, history = comparison.unexplained, []
        for seed, times in enumerate(_NUDGES[2:] if settled or flat else _NUDGES):
            if not comparison.fault():
                return None
            history.append(comparison.unexplained)
            if seed and settled and history[-1] > start / 2:
                break
            if seed >= _PAIRS and history[-1] == history[-3] and history[-1] > start / 2:
                break
            modes = [Nudged(sign * times * ROUNDING, seed) for sign in (1, -1)]
            runs = []
            for mode in modes:
                with contextlib.suppress(Exception):
                    runs.append(mode.run(self.reference, inputs))
            if len(runs) == 2:
                comparison.admit_mirrored(runs[0], runs[1], times, in_full=flat)
            elif runs:
                comparison.admit(runs[0])
            if at_edge and all(mode.met_nan for mode in modes):
                comparison.skip_undefined(all_finite_too=True)  # runtimes treat NaN as they like
        return comparison.fault()

    def overall_noise(self, inputs: Sequence[Any], comparison: Comparison) -> dict[int, float]:
        """Each output's error against float64, as a share of its largest magnitude."""
        with contextlib.suppress(Exception):
            doubles = [y.value for y in self.reference.in_float64(inputs)]
            arrays = [y for y in doubles if isinstance(y, np.ndarray)]
            pairs = zip(comparison.expected, arrays, strict=True)
            return {
                i: float(numbers.pooled(numbers.distance(a, b)).max()) / (numbers.scale(a) or 1)
                for i, (a, b) in enumerate(pairs)
                if a.shape == b.shape and a.size
            }
        return {}
