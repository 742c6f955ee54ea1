"""How far apart two arrays are, and how far apart they may be."""

import numpy as np

TOLERANCE = 1e-3


def is_real(x: np.ndarray) -> bool:
    return x.dtype.kind not in "biu"


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`abs(a - b)`, where NaN equals NaN, an infinity equals itself, and neither equals else."""
    wide = np.result_type(a.dtype, b.dtype, np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.abs(np.subtract(a, b, dtype=wide))
    if not is_real(a) and not is_real(b):  # large integers may round to one float
        return np.where(a == b, 0, np.maximum(gap, 1))
    if np.isfinite(gap).all():
        return np.asarray(gap)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(gap), np.inf, gap))


def magnitudes(x: np.ndarray) -> np.ndarray:
    """`abs(x)`, with 0 for what is not finite."""
    return np.nan_to_num(np.abs(x.astype(np.result_type(x.dtype, np.float32))), posinf=0)


def scale(x: np.ndarray) -> float:
    """The largest magnitude, not counting a fill value such as -1e9 that dwarfs the rest."""
    sizes = magnitudes(x)
    largest = sizes.max(initial=0)
    if largest >= 1e4 and 0 < (rest := sizes[sizes < largest].max(initial=0)) < largest / 300:
        return float(rest)
    return float(largest)


def allowance(expected: np.ndarray, tolerance: float) -> np.ndarray:
    """How far each value may be off: `tolerance` times the largest magnitude, or less.

    Less where values are far below the largest, as scores are in a tensor that also holds pixel
    coordinates. Integers and booleans must be exact.
    """
    if not is_real(expected):
        return np.zeros(expected.shape, np.float32)
    tolerance = max(tolerance, 8 * float(np.finfo(expected.dtype).eps)) if tolerance else 0
    sizes, largest = magnitudes(expected), scale(expected)
    nonzero = sizes[sizes > 0]
    typical = float(np.median(nonzero[:: nonzero.size // 10_007 + 1])) if nonzero.size else 0
    floor = min(largest, max(10 * typical, largest / 50))
    return np.asarray(tolerance * np.maximum(sizes, floor))


def float_noise(single: np.ndarray, double: np.ndarray) -> float:
    """The rounding error of `single`, leaving out the few values at which a decision turned."""
    if not is_real(single):
        return 0.0
    gaps = distance(single, double)[(single != 0) | (double != 0)]
    gaps = gaps[np.isfinite(gaps)]
    return float(min(gaps.max(), 30 * np.median(gaps))) if gaps.size else 0.0


def close(expected: np.ndarray, got: np.ndarray, tolerance: float) -> bool:
    return expected.shape == got.shape and bool(
        (distance(expected, got) <= allowance(expected, tolerance)).all()
    )


def widened(change: np.ndarray) -> np.ndarray:
    """The largest value in each 3 x 3 neighbourhood of the last two axes."""
    rows = np.pad(change, [(0, 0)] * (change.ndim - 2) + [(1, 1), (1, 1)])
    rows = np.maximum(np.maximum(rows[..., :-2], rows[..., 2:]), rows[..., 1:-1])
    return np.maximum(np.maximum(rows[..., :-2, :], rows[..., 2:, :]), rows[..., 1:-1, :])
