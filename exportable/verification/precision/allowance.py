"""Where a graph of lower precision is judged otherwise than value by value.

Its errors have a long tail, so that among many values a few pass any sensible limit. And a limit
that wide would let every value be a good deal off, so each output is also judged as a whole.
"""

import numpy as np

from exportable.verification import numbers

#: One value in so many may be off by so many times the tolerance.
_RARE, _TAIL = 1000, 4
#: The share of an output's values that may flip without a warning, in tolerances, and at all.
_FLIPS, _MOST_FLIPS = 5, 0.5
#: The code of that warning.
MANY_FLIPS = "precision-flips"
#: So many may flip even if they are all of an output, as the labels of a batch are.
_FEW = 8


def with_tail(errors: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """`limits`, raised for the values that are not far over them, if those are rare."""
    tail = (errors > limits) & (errors / _TAIL <= limits)
    return np.where(tail, errors, limits) if tail.sum() <= errors.size // _RARE else limits


def are_many(flips: np.ndarray, tolerance: float) -> bool:
    return bool(flips.sum() > max(_FLIPS * tolerance * flips.size, _FEW))


def are_too_many(flips: np.ndarray) -> bool:
    return bool(flips.sum() > max(_MOST_FLIPS * flips.size, _FEW))


def relative_error(expected: np.ndarray, errors: np.ndarray) -> float:
    """The norm of `errors` over that of `expected`, without fill values and what is not finite."""
    sizes = numbers.magnitudes(expected)
    usable = np.isfinite(errors) & (sizes <= numbers.scale(expected))
    size, error = (np.linalg.norm(np.asarray(x[usable], np.float64)) for x in (sizes, errors))
    return float(error / size) if size else 0
