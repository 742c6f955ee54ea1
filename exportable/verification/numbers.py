"""How far apart two arrays are, and the scale that a difference is measured against."""

import numpy as np
import torch

TOLERANCE = 1e-3
#: A slice needs this many values other than zero for its largest to say what its scale is.
_POPULATED = 8
#: A part's largest value is a sample, and may be this many times smaller than its scale.
_HEADROOM = 5


def is_real(x: np.ndarray) -> bool:
    return x.dtype.kind not in "biu"


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`abs(a - b)`, where NaN equals NaN, an infinity equals itself, and neither equals else."""
    wide = np.result_type(a.dtype, b.dtype, np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.abs(np.subtract(a, b, dtype=wide))
    if not is_real(a) and not is_real(b):  # large integers may round to one float
        return np.where(a == b, 0, np.maximum(gap, 1))
    if np.isfinite(gap.max(initial=0)):
        return np.asarray(gap)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(gap), np.inf, gap))


def magnitudes(x: np.ndarray) -> np.ndarray:
    """`abs(x)`, with 0 for what is not finite."""
    sizes = np.asarray(np.abs(x.astype(np.result_type(x.dtype, np.float32), copy=False)))
    return sizes if np.isfinite(sizes.max(initial=0)) else np.nan_to_num(sizes, posinf=0)


def scale(x: np.ndarray) -> float:
    """The largest magnitude, not counting a fill value such as -1e9 that dwarfs the rest."""
    return _largest(magnitudes(x))


def _largest(sizes: np.ndarray) -> float:
    largest = sizes.max(initial=0)
    if largest >= 1e4 and 0 < (rest := sizes[sizes < largest].max(initial=0)) < largest / 300:
        return float(rest)
    return float(largest)


def _typical(sizes: np.ndarray) -> float:
    """The median of those that are not zero."""
    sample = sizes.reshape(-1)[:: sizes.size // 4099 | 1]
    if not (sample := sample[sample > 0]).size:
        sample = sizes[sizes > 0]
    return float(np.partition(sample, sample.size // 2)[sample.size // 2]) if sample.size else 0


def tolerance_for(x: np.ndarray, tolerance: float) -> float:
    """`tolerance`, or more if the type of `x` is too coarse for it. Integers must be exact."""
    if not is_real(x) or not tolerance:
        return 0
    return max(tolerance, 8 * float(np.finfo(x.dtype).eps))


def scales(x: np.ndarray, tolerance: float) -> tuple[np.ndarray, float]:
    """What each value's error is a share of, and what it would be if `x` had no parts.

    That is the largest magnitude in `x`, or less where one large value would excuse the rest: in a
    row, column or channel of small values, and among values that a gap sets apart from the others.
    """
    sizes = magnitudes(x)
    largest = _largest(sizes)
    if not is_real(x):
        return np.full(x.shape, largest or 1, sizes.dtype), largest or 1
    whole = min(largest, max(10 * _typical(sizes), largest / 50))
    # A graph of low precision can't get a lone value near zero right, and is given more tolerance.
    fewest = min(4, x.size // 50) if tolerance_for(x, tolerance) <= TOLERANCE else 4
    part = np.minimum(_slice_peaks(sizes, whole / _HEADROOM), _group_peaks(sizes, fewest))
    with np.errstate(over="ignore"):
        floor = np.clip(_HEADROOM * part, min(largest, 1) / 1000, whole).astype(sizes.dtype)
    return np.asarray(np.maximum(sizes, floor)), whole


def _slice_peaks(sizes: np.ndarray, ceiling: float) -> np.ndarray:
    """For each value, the largest in its quietest slice along any axis, up to `ceiling`."""
    peaks = np.asarray(ceiling, sizes.dtype)
    for axis, length in enumerate(sizes.shape):
        if length > 1 and sizes.size >= _POPULATED * length:
            others = tuple(other for other in range(sizes.ndim) if other != axis)
            peak = sizes.max(others, keepdims=True)
            if (peak < ceiling).any():
                populated = np.count_nonzero(sizes, others, keepdims=True) >= _POPULATED
                # Zeros have no scale, so they are taken for scores or for a mask.
                silent = np.where(peak > 0, peaks.max(), 1 / _HEADROOM)
                peaks = np.minimum(peaks, np.where(populated, peak, silent), dtype=sizes.dtype)
    return peaks


def _group_peaks(sizes: np.ndarray, fewest: int) -> np.ndarray:
    """For each value, the top of its group. Two powers of two with no value part the groups."""
    with np.errstate(over="ignore"):
        octaves = sizes.astype(np.float32, copy=False).view(np.int32) >> 23
    counts = torch.bincount(torch.from_numpy(np.ravel(octaves)), minlength=256).numpy()
    used = np.flatnonzero(counts[1:]) + 1
    groups = np.split(used, np.flatnonzero(np.diff(used) > 2) + 1)[:-1]
    apart = [group for group in groups if counts[group].sum() >= fewest]
    if not apart:
        return np.asarray(np.inf, sizes.dtype)
    tops = np.full(256, np.inf, sizes.dtype)
    for group in reversed(apart):
        tops[: group[-1] + 1] = 2.0 ** (group[-1] - 126)
    # A zero may be a large value that was cut off.
    tops[0] = np.inf
    return np.asarray(tops[octaves])


def pooled(gaps: np.ndarray) -> np.ndarray:
    """The noise to expect at each place, given one sample of it: the most in the slices around.

    The few places at which a decision turned are no sample of noise, and are left out.
    """
    gaps = magnitudes(gaps)
    is_noise = np.count_nonzero(gaps) > gaps.size / 10
    most = min(float(gaps.max()), 30 * _typical(gaps)) if is_noise else 0
    return np.broadcast_to(_slice_peaks(gaps, most), gaps.shape)


def differs(expected: np.ndarray, got: np.ndarray, tolerance: float) -> np.ndarray:
    """Where two arrays of one shape are further apart than `tolerance`."""
    limits = tolerance_for(expected, tolerance) * scales(expected, tolerance)[0]
    return np.asarray(distance(expected, got) > limits)


def close(expected: np.ndarray, got: np.ndarray, tolerance: float) -> bool:
    if expected.shape != got.shape:
        return False
    return np.array_equal(expected, got) or not differs(expected, got, tolerance).any()


def widened(change: np.ndarray) -> np.ndarray:
    """The largest value in each 3 x 3 neighbourhood of the last two axes."""
    rows = np.pad(change, [(0, 0)] * (change.ndim - 2) + [(1, 1), (1, 1)])
    rows = np.maximum(np.maximum(rows[..., :-2], rows[..., 2:]), rows[..., 1:-1])
    return np.maximum(np.maximum(rows[..., :-2, :], rows[..., 2:, :]), rows[..., 1:-1, :])
