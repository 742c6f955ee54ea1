"""More runs of the model, which show whether it would have made a mismatch by itself."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from exportable.arguments.trees import Leaf
from exportable.verification import numbers, stateful
from exportable.verification.compare import Comparison
from exportable.verification.nudges import ROUNDING, Nudged
from exportable.verification.precision.kinds import Precision
from exportable.verification.reference import Reference

#: The nudge in each mirrored pair of runs, in units of `ROUNDING`.
_NUDGES = (1, 3, 10, 10, 10, 30, 10, 30)
#: After this many pairs, the search goes on only while it gets somewhere.
_PAIRS = 4
#: The nudges for a graph of lower precision, in units of its own rounding.
_COARSE_NUDGES = (2, 4, 4, 8)
#: A model that takes this many seconds, and differs in this share of values, is dear to look into.
_SLOW, _FEW = 2.0, 0.05
_MOST_KEPT = 2**23


class Excuses:
    """Chance, float noise and near-ties. The model runs again only while a mismatch is open."""

    def __init__(self, reference: Reference, precision: Precision) -> None:
        self.reference, self._precision = reference, precision
        #: A graph of lower precision is compared many times on the same inputs, so runs are kept.
        self._inputs: Sequence[Any] = ()
        self._runs: dict[Hashable, list[Leaf]] = {}
        #: The positions of the outputs that the graph draws random numbers for.
        self.random: set[int] = set()
        #: Whether a mismatch has had no excuse. That settles the verdict, and later ones get less.
        self.has_failed = False
        self._has_flipped = False
        #: Whether the model gives the same output twice, once that is known.
        self.repeats: bool | None = None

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
        elif not self._repeats_itself(inputs, comparison):
            return f"{fault}; the model's own output changes from call to call"
        if not flat and self._look_for_flips(inputs, comparison):
            self._has_flipped = True
            return None
        with contextlib.suppress(Exception):  # not every model can run in float64
            comparison.admit_float64(self._kept(inputs, "float64", reference.in_float64))
        if self._precision.decided:
            self._admit_coarse_flips(inputs, comparison)
        fault = self._after_nudges(inputs, comparison, flat, at_edge)
        if fault and self.random - comparison.random:
            fault += "; the graph draws random numbers where the model in eval mode draws none"
        self.has_failed |= bool(fault)
        self._has_flipped |= not fault and bool(comparison.flipped)
        return fault

    def _repeats_itself(self, inputs: Sequence[Any], comparison: Comparison) -> bool:
        """If it does not, it has state that we can't put back, which would pass for noise."""
        if self.repeats is None:
            again = self.reference.run(inputs)
            self.repeats = comparison.is_expected(again) or not stateful.mostly_differ(
                again, self.reference.run(inputs)
            )
        return self.repeats

    def _look_for_flips(self, inputs: Sequence[Any], comparison: Comparison) -> bool:
        """Whether the largest nudges explain all. A slow model gets those first.

        They show the most near-ties for the time, and need far less memory than float64.
        """
        is_local = comparison.unexplained < _FEW * sum(y.size for y in comparison.expected)
        if self.reference.cpu_seconds < _SLOW or not is_local or self._precision.is_reduced:
            return False
        for seed, times in enumerate(_NUDGES):
            if times == max(_NUDGES):
                self._admit_pair(inputs, comparison, seed, times, flat=False)
                if not comparison.fault():
                    return True
        return False

    def _admit_pair(
        self, inputs: Sequence[Any], comparison: Comparison, seed: int, times: int, flat: bool
    ) -> list[Nudged]:
        modes = [Nudged(sign * times * ROUNDING, seed) for sign in (1, -1)]
        runs = self._nudged(inputs, modes)
        if len(runs) == 2:
            comparison.admit_mirrored(runs[0], runs[1], times, in_full=flat)
        elif runs:
            comparison.admit(runs[0])
        return modes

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
            modes = self._admit_pair(inputs, comparison, seed, times, flat)
            if at_edge and all(mode.met_nan for mode in modes):
                comparison.skip_undefined(all_finite_too=True)  # runtimes treat NaN as they like
        return comparison.fault()

    def _admit_coarse_flips(self, inputs: Sequence[Any], comparison: Comparison) -> None:
        """Nudges as large as the graph's rounding. They excuse decisions, and no other loss."""
        for seed, times in enumerate(_COARSE_NUDGES):
            if not comparison.fault():
                return
            size = times * self._precision.rounding
            for run in self._nudged(inputs, [Nudged(size, seed), Nudged(-size, seed)]):
                comparison.admit_decided(run)

    def _nudged(self, inputs: Sequence[Any], modes: Sequence[Nudged]) -> list[list[Leaf]]:
        runs = []
        for mode in modes:
            with contextlib.suppress(Exception):
                run = functools.partial(mode.run, self.reference)
                runs.append(self._kept(inputs, (mode.size, mode.seed), run))
        return runs

    def _kept(
        self, inputs: Sequence[Any], key: Hashable, run: Callable[[Sequence[Any]], list[Leaf]]
    ) -> list[Leaf]:
        if inputs is not self._inputs:
            self._inputs, self._runs = inputs, {}
        outputs = self._runs.get(key) or run(inputs)
        if self._precision.is_reduced and sum(np.size(y.value) for y in outputs) <= _MOST_KEPT:
            self._runs[key] = outputs
        return outputs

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
