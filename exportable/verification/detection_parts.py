"""How the masks and keypoints of right detections differ in a graph of lower precision.

Both are decided pixel by pixel, so often that no few runs of the model can show each flip.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from exportable.verification.detections import Detections
from exportable.verification.numbers import distance, is_real, scale

Arrays = Sequence[np.ndarray]
#: A mask that may have moved is compared by its means over squares of this side.
_SQUARE = 16


def moved_masks(
    group: Detections, expected: Arrays, got: Arrays, tolerance: float
) -> Iterator[tuple[int, int]]:
    """The outputs and rows of masks `(N, 1, H, W)` that are right but for where they were pasted.

    A mask is stretched over its box, cut to whole pixels. So the least change of the box can move
    all of it by a pixel. The rows of `got` are in the order of `expected`.
    """
    boxes = group.boxes_in(expected)
    gaps = distance(boxes, group.boxes_in(got)).max(1, initial=0)
    for i in group.members if boxes.shape[1] == 4 else ():
        ours, theirs = expected[i], got[i]
        if ours.ndim != 4 or ours.shape[1] != 1 or not is_real(ours):
            continue
        top = scale(ours)
        for row in np.flatnonzero(gaps):
            shift, change = np.ceil(gaps[row]), theirs[row, 0].astype(np.float32) - ours[row, 0]
            rim = 2 * shift * (boxes[row, 2:] - boxes[row, :2] + shift).sum() * top
            in_all = tolerance * np.abs(ours[row]).sum(dtype=np.float64) + rim
            in_a_square = (tolerance + 2 * shift / _SQUARE) * top * _SQUARE**2
            for axis in (0, 1):
                change = np.add.reduceat(change, range(0, change.shape[axis], _SQUARE), axis)
            if abs(change.sum()) <= in_all and (np.abs(change) <= in_a_square).all():
                yield i, int(row)


def tied_keypoints(
    group: Detections, expected: Arrays, got: Arrays, tolerance: float
) -> Iterator[tuple[int, np.ndarray]]:
    """Each output of keypoints `(N, K, 3)`, and where it has a peak as high as the model's."""
    reals = [i for i in group.members if is_real(expected[i])]
    for i in (i for i in reals if expected[i].shape[2:] == (3,)):
        for j in (j for j in reals if expected[j].shape == expected[i].shape[:2]):
            is_tied = distance(expected[j], got[j]) <= tolerance * scale(expected[j])
            yield i, is_tied[:, :, None] & np.isfinite(got[i])
