"""The verdict on one set of outputs: the same, float noise, near-ties, or a fault."""

import math
from collections.abc import Sequence

import numpy as np

from exportable.arguments.example import names_for
from exportable.arguments.trees import Leaf
from exportable.verification import numbers
from exportable.verification.detection_parts import moved_masks, tied_keypoints
from exportable.verification.detections import DRIFT, Rows, find_detections
from exportable.verification.precision import allowance
from exportable.verification.precision.kinds import FULL, Precision
from exportable.verification.selections import Selection, axis_of_change

Arrays = Sequence[np.ndarray]
#: The graph may be this many times as far off as rounding or a near-tie moves the model itself.
_SLACK = 8
#: The share of flipped values that may be further off than that.
_KNOCK_ON = 0.002
#: The same, and `DRIFT`, for a lower precision. It flips far more than a few runs can all show.
_COARSE_KNOCK_ON, _COARSE_DRIFT = 0.2, 2


class Comparison:
    """The graph's outputs against the model's. Other runs of the model may excuse a mismatch."""

    def __init__(
        self, expected: Sequence[Leaf], got: Arrays, tolerance: float, precision: Precision = FULL
    ) -> None:
        self.tolerance, self._precision = tolerance, precision
        self._drift = _COARSE_DRIFT if precision.is_reduced else DRIFT
        self.got = list(got)
        expected = self._comparable(expected)
        self.names = names_for([leaf.path for leaf in expected], "output")
        self.expected = [leaf.value for leaf in expected]
        #: The model's own rounding error in each output, in the units of the tolerance.
        self.noise: dict[int, float] = {}
        #: For each output, how far each value moved in the other runs of the model.
        self.moved: dict[int, np.ndarray] = {}
        #: Outputs that are random on both sides, and outputs whose shape hangs on a near-tie.
        self.random: set[int] = set()
        self.reshaped: set[int] = set()
        self._selections: dict[int, Selection] = {}
        self.rows: list[Rows] = []
        self.errors: dict[int, np.ndarray] = {}
        #: What each value's error is a share of, and how far the value may be off.
        self.scales: dict[int, np.ndarray] = {}
        self.limits: dict[int, np.ndarray] = {}
        #: The limit that each output would have if its small values had no scale of their own.
        self._widest: dict[int, float] = {}
        #: Outputs that match only as they are mostly noise.
        self.drowned: set[int] = set()
        #: Whether the outputs may be far smaller, and flatter, than the model's usual ones.
        self._is_floored = False
        if len(self.expected) != len(self.got):
            return
        for group in find_detections(expected):
            if group.fits(self.got, self.expected):
                self.rows.append(Rows(group, self.expected, self.got, tolerance, self._drift))
        self.errors = self._distances(self.got)
        for i in self.errors:
            self.scales[i], whole = numbers.scales(self.expected[i], tolerance)
            allowed = numbers.tolerance_for(self.expected[i], tolerance)
            self.limits[i], self._widest[i] = allowed * self.scales[i], allowed * whole
            if precision.is_reduced:
                self.limits[i] = allowance.with_tail(self.errors[i], self.limits[i])
        if self.rows and precision.is_reduced:
            self._admit_masks_and_keypoints()

    def _admit_masks_and_keypoints(self) -> None:
        sides = self.expected, self.aligned(self.got), self.tolerance
        for rows in self.rows:
            for i, row in moved_masks(rows.group, *sides):
                self.errors[i][row] = 0
            for i, is_tied in tied_keypoints(rows.group, *sides):
                self.moved[i] = np.where(is_tied, self.errors[i], 0)

    def _comparable(self, outputs: Sequence[Leaf]) -> list[Leaf]:
        """`outputs` as arrays. Python numbers count only if the graph has outputs for them."""
        tensors = [leaf for leaf in outputs if isinstance(leaf.value, np.ndarray)]
        if len(outputs) != len(self.got):
            return tensors
        return [
            Leaf(path, value if isinstance(value, np.ndarray) else np.resize(value, y.shape))
            for (path, value), y in zip(outputs, self.got, strict=True)
        ]

    def aligned(self, outputs: Arrays, drift: float = 1) -> list[np.ndarray]:
        """`outputs` with detections in the model's order, and the model's in place of lost ones."""
        aligned = list(outputs)
        for group in (rows.group for rows in self.rows):
            if group.fits(outputs, self.expected):
                partners = group.pair(self.expected, outputs, drift * self.tolerance)
                for i in group.members:
                    aligned[i] = self.expected[i].astype(outputs[i].dtype)
                    aligned[i][partners >= 0] = outputs[i][partners[partners >= 0]]
        return aligned

    def _distances(self, outputs: Arrays) -> dict[int, np.ndarray]:
        pairs = enumerate(zip(self.expected, self.aligned(outputs), strict=True))
        return {i: numbers.distance(a, b) for i, (a, b) in pairs if a.shape == b.shape}

    def _arrays(self, outputs: Sequence[Leaf]) -> list[np.ndarray] | None:
        arrays = [leaf.value for leaf in self._comparable(outputs)]
        return arrays if len(arrays) == len(self.expected) == len(self.got) else None

    def is_expected(self, rerun: Sequence[Leaf]) -> bool:
        """Whether a second run of the model gave the very same outputs."""
        return self._arrays(rerun) is not None and not self.varying(rerun)

    def varying(self, rerun: Sequence[Leaf]) -> set[int]:
        """The outputs that differ in a second run of the model on the same inputs."""
        pairs = zip(self.expected, self._arrays(rerun) or (), strict=False)
        return {i for i, (a, b) in enumerate(pairs) if not numbers.close(a, b, 0)}

    def changed_to_numbers(self, rerun: Sequence[Leaf]) -> set[int]:
        """`varying`, not counting values that have overflowed or are no longer numbers."""
        pairs = zip(self.expected, self._arrays(rerun) or (), strict=False)
        return {
            i
            for i, (a, b) in enumerate(pairs)
            if a.shape != b.shape or ((a != b) & np.isfinite(a) & np.isfinite(b)).any()
        }

    def skip_undefined(self, all_finite_too: bool = False) -> None:
        """Compare no value that is NaN or infinite in the model: the input is not one for it.

        With `all_finite_too`, all that is left to find is a NaN or an infinity in the graph alone.
        """
        for i, errors in self.errors.items():
            skipped = ~np.isfinite(self.expected[i]) | (all_finite_too & np.isfinite(errors))
            self.errors[i] = np.where(skipped, 0, errors)
        if all_finite_too or not all(np.isfinite(x).all() for x in self.expected):
            self.reshaped.update(set(range(len(self.got))) - self.errors.keys())
            self.rows = []

    def admit_below(self, floors: Sequence[float]) -> None:
        """Allow each output an error of that much."""
        self._is_floored = True
        for i in self.limits if len(floors) == len(self.got) else ():
            if numbers.is_real(self.expected[i]):
                self.limits[i] = np.maximum(self.limits[i], floors[i])
                if self._precision.is_reduced and self.tolerance:
                    self.scales[i] = np.maximum(self.scales[i], floors[i] / self.tolerance)

    def _admit_noise(self, i: int, allowed: np.ndarray) -> None:
        needed = self._off(i) & (self.errors[i] <= allowed)
        if (needed & (allowed > numbers.scale(self.expected[i]) / 10)).any():
            self.drowned.add(i)
        self.limits[i] = np.maximum(self.limits[i], allowed)

    def admit_float64(self, outputs: Sequence[Leaf]) -> None:
        """Allow for the rounding error that the model itself has."""
        if (arrays := self._arrays(outputs)) is None:
            return
        for i, (a, b) in enumerate(zip(self.expected, self.aligned(arrays), strict=True)):
            if i in self.limits and a.shape == b.shape and numbers.is_real(a):
                noise = numbers.pooled(numbers.distance(a, b))
                self.noise[i] = self._share(i, noise)
                self._admit_noise(i, self.limits[i] + _SLACK * noise)
        self.admit(outputs)

    def admit(self, outputs: Sequence[Leaf]) -> None:
        """Allow the graph to differ where this run, which is as right as the first, differs."""
        for i, other in self._admit_shapes(outputs).items():
            self._admit_moves(i, numbers.distance(self.expected[i], other))

    def admit_decided(self, outputs: Sequence[Leaf]) -> None:
        """`admit` a run that is as coarse as the graph, where it leaves the tolerance."""
        for i, other in self._admit_shapes(outputs).items():
            if i in self._precision.decided:
                change = numbers.distance(self.expected[i], other)
                self._admit_moves(i, np.where(change > self.limits[i], change, 0))

    def admit_mirrored(
        self, up: Sequence[Leaf], down: Sequence[Leaf], times: float, in_full: bool = False
    ) -> None:
        """Allow for two runs that were nudged in opposite ways, `times` as far as rounding does.

        What follows the nudge smoothly is equal and opposite in the two, and is scaled back to the
        size of rounding, unless `in_full`. What does not cancel is a flip.
        """
        ups, downs = self._admit_shapes(up), self._admit_shapes(down)
        for i in ups.keys() | downs.keys():
            ours = self.expected[i]
            a, b = ups.get(i, ours), downs.get(i, ours)
            there, back = numbers.distance(ours, a), numbers.distance(ours, b)
            jump = np.maximum(there, back)
            if numbers.is_real(ours):
                smooth = numbers.magnitudes(np.minimum(there, back))
                smooth = np.maximum(smooth, numbers.pooled(smooth))
                if in_full:
                    self._admit_noise(i, _SLACK * smooth)
                else:
                    # A small value that is the difference of large ones has their scale after all.
                    cancelled = np.minimum(4 * smooth / times, self._widest[i])
                    self._admit_noise(i, np.maximum(cancelled, smooth / times / 4))
                    with np.errstate(invalid="ignore", over="ignore"):
                        uneven = np.abs((a - ours) + (b - ours)) - (there + back) / 10
                    jump = np.where(np.isfinite(uneven), uneven, jump)
            self._admit_moves(i, jump)

    def _admit_shapes(self, outputs: Sequence[Leaf]) -> dict[int, np.ndarray]:
        """Allow the detections and the shapes of another run. Gives its outputs that kept shape."""
        if (arrays := self._arrays(outputs)) is None:
            return {}
        for rows in self.rows:
            if rows.group.fits(arrays, self.expected):
                rows.admit(arrays)
        for i, (a, b) in enumerate(zip(arrays, self.got, strict=True)):
            if i not in self.errors and numbers.close(a, b, self._drift * self.tolerance):
                self.reshaped.add(i)
            elif i not in self.reshaped and not any(i in rows.group.members for rows in self.rows):
                self._admit_selection(i, a)
        aligned = self.aligned(arrays, self._drift)
        return {i: aligned[i] for i in self.errors if aligned[i].shape == self.expected[i].shape}

    def _admit_selection(self, i: int, other: np.ndarray) -> None:
        axis = axis_of_change(self.expected[i].shape, other.shape)
        if (
            i not in self._selections
            and axis is not None
            and (i not in self.errors or self._off(i).any())
        ):
            self._selections[i] = Selection(self.expected[i], self.got[i], axis, self.tolerance)
        if i in self._selections:
            self._selections[i].admit(other)
            if not self._selections[i].unexplained:
                self.reshaped.add(i)

    def _admit_moves(self, i: int, change: np.ndarray) -> None:
        change = np.where(change > self.limits[i] / _SLACK, change, 0)
        if numbers.is_real(self.expected[i]) and change.ndim > 2 and min(change.shape[-2:]) >= 16:
            change = numbers.widened(change)  # neighbouring flips cancel along a line
        self.moved[i] = np.maximum(self.moved.get(i, 0), change)

    def _share(self, i: int, gaps: np.ndarray, where: np.ndarray | bool = True) -> float:
        """The largest of `gaps` in the units of the tolerance. Zeros alone have a scale of 1."""
        scales = self.scales[i] if self.scales[i].any() else 1
        with np.errstate(over="ignore"):
            return float(np.max(gaps / scales, where=where, initial=0))

    def _off(self, i: int) -> np.ndarray:
        return np.asarray(self.errors[i] > self.limits[i])

    def _unexplained(self, i: int) -> np.ndarray:
        if i not in self.moved:
            return self._off(i)
        with np.errstate(over="ignore"):
            return np.asarray(self.errors[i] > self.limits[i] + _SLACK * self.moved[i])

    @property
    def unexplained(self) -> int:
        """How many values, detections and shapes differ with no excuse so far."""
        values = sum(int(self._unexplained(i).sum()) for i in self._compared())
        rows = sum(int((rows.missing & ~rows.unstable).sum()) for rows in self.rows)
        rows += sum(selection.unexplained for selection in self._selections.values())
        return values + rows + len(self.got) - len(self.errors.keys() | self.reshaped)

    def _follow_from_flips(self, wrong: Sequence[int]) -> bool:
        """Whether what is unexplained may be decisions that other flips turned in their turn.

        No run has just the graph's flips, so a few such values remain: in places that did move, or
        barely over the limit, where the effect of a flip fades out.
        """
        places = {i: self._unexplained(i) for i in wrong}
        if self._precision.decided.issuperset(wrong):
            return all(x.sum() <= _COARSE_KNOCK_ON * self._off(i).sum() for i, x in places.items())
        near = all(
            ((self.moved.get(i, 0) > 0) | (self.errors[i] < 2 * self.limits[i]))[where].all()
            for i, where in places.items()
        )
        return near and sum(where.sum() for where in places.values()) < _KNOCK_ON * self.flipped

    def fault(self) -> str | None:
        """What is wrong, given the runs admitted so far."""
        if len(self.expected) != len(self.got):
            return f"the graph has {len(self.got)} outputs, and the model {len(self.expected)}"
        for rows in self.rows:
            is_coarse = rows.group.scores in self._precision.decided
            if not self.random.intersection(rows.group.members) and (
                fault := rows.fault(is_coarse)
            ):
                return fault
        for i, (name, a, b) in enumerate(zip(self.names, self.expected, self.got, strict=True)):
            if i not in self.errors and i not in self.reshaped:
                state = f"is empty, with shape {b.shape}" if not b.size else f"has shape {b.shape}"
                return f"{name} {state}, and the model's has {a.shape}"
        wrong = [i for i in self._compared() if self._unexplained(i).any()]
        if not wrong or self._follow_from_flips(wrong):
            return self._fault_as_a_whole()
        i = max(wrong, key=lambda i: self._share(i, self.errors[i], self._unexplained(i)))
        where = self._unexplained(i)
        error = self._share(i, self.errors[i], where)
        if not numbers.is_real(self.expected[i]):
            text = f"integers differ by up to {self.errors[i][where].max():.0f}"
            text = "booleans differ" if self.expected[i].dtype == bool else text
        elif np.isinf(self.errors[i][where]).any():
            text = "NaN or infinity on one side only"
        else:
            text = f"error {error:.2g} (tolerance {self.tolerance:g})"
        if i in self.noise:
            text += f", float noise {self.noise[i]:.1g}"
        if where.mean() < 0.5:
            corners = (f"{axis.min()}:{axis.max() + 1}" for axis in np.nonzero(where))
            region = f"{self.names[i]}[{', '.join(corners)}]"
            return f"{text}, at {where.sum()} of {where.size} values in {region}"
        return f"{text}, in {self.names[i]}" if len(self.names) > 1 else text

    def _fault_as_a_whole(self) -> str | None:
        """For a graph of lower precision, in which no single value is at fault."""
        for i in self._compared() if self._precision.is_reduced and not self._is_floored else ():
            name, off = self.names[i], self._off(i)
            if i in self._precision.decided:
                if allowance.are_too_many(off):
                    return (
                        f"{self._precision.name} changes {off.sum()} of {off.size} values of {name}"
                    )
            elif i not in self.drowned:
                error = allowance.relative_error(self.expected[i], np.where(off, 0, self.errors[i]))
                if error > self.tolerance + _SLACK * self.noise.get(i, 0):
                    return f"relative error {error:.2g} (tolerance {self.tolerance:g}) in {name}"
        return None

    @property
    def is_structural(self) -> bool:
        """Whether the mismatch is in the number or the rank of outputs, which nothing excuses."""
        return [a.ndim for a in self.expected] != [b.ndim for b in self.got]

    @property
    def flipped(self) -> int:
        """How many values and detections differ, in a comparison that has no fault."""
        values = sum(int(self._off(i).sum()) for i in self._compared())
        rows = sum(int(max(rows.missing.sum(), rows.extra.sum())) for rows in self.rows)
        return values + rows + len(self.reshaped)

    def error(self, matched: bool) -> float | None:
        """The largest error in the units of the tolerance: outside flips, or else of the fault."""
        errors = [
            self._share(i, self.errors[i], ~self._off(i) if matched else self._unexplained(i))
            for i in self._compared()
        ]
        error = max(errors, default=math.inf)
        return error if math.isfinite(error) and (matched or error) else None

    def overall_errors(self) -> dict[int, float]:
        """Each output's largest error outside flips, as a share of its largest magnitude."""
        return {
            i: float(np.max(self.errors[i], where=~self._off(i), initial=0))
            / (numbers.scale(self.expected[i]) or 1)
            for i in self._compared()
        }

    def _compared(self) -> list[int]:
        return [i for i in self.errors if i not in self.random | self.reshaped]

    def summary(self, error: float | None) -> str:
        """The account of a comparison that has no fault."""
        parts = ["same shapes" if error is None and self.random else f"error {error or 0:.2g}"]
        if any(self.noise.values()):
            parts.append(f"float noise {max(self.noise.values()):.1g}")
        if self.rows:
            parts.append(f"{sum(rows.scores.size for rows in self.rows)} detections")
        if reordered := sum(rows.reordered for rows in self.rows):
            parts.append(f"{reordered} near-tied ones in another order")
        if self.flipped:
            total = sum(x.size for x in self.expected)
            count = f"{self.flipped}" if self.rows else f"{self.flipped} of {total} values"
            parts.append(f"{count} flipped by near-ties")
        return ", ".join(parts)

    def doubts(self) -> dict[str, str]:
        """Why this comparison, which has no fault, proves little."""
        doubts = {}
        if self.rows and not any(rows.scores.size for rows in self.rows):
            doubts["no-detections"] = "the model detects nothing"
        elif not any(x.size for x in self.expected):
            doubts["empty-output"] = "the model's outputs are empty"
        elif all(x.dtype.kind == "f" and not np.isfinite(x).any() for x in self.expected):
            doubts["not-finite"] = "the model's outputs are all NaN or infinite"
        if any(rows.arbitrary for rows in self.rows):
            doubts["tied-scores"] = "so many scores tie that most detections could not be compared"
        for i in self.drowned:
            doubts["noisy-output"] = f"{self.names[i]} is mostly float noise in the model itself"
        for i, moved in self.moved.items():
            if i in self._precision.decided:
                if i in self._compared() and allowance.are_many(self._off(i), self.tolerance):
                    what = f"near-ties flip in {self._precision.name}, and change many values"
                    doubts[allowance.MANY_FLIPS] = what
            elif (
                i not in self.random
                and self._off(i).any()
                and (moved > np.maximum(self.limits[i], self.scales[i] / 1000)).mean() > 0.5
            ):
                doubts["near-ties"] = f"most of {self.names[i]} hangs on near-ties"
        return doubts
