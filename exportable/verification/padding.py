"""A graph with fixed outputs: its detections as the model gives them, and what it may not hold."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from exportable.arguments.padding import EXTRA_OUTPUTS, Padding
from exportable.arguments.trees import Leaf
from exportable.findings import Finding
from exportable.passes import reading
from exportable.verification import graphs
from exportable.verification.detections import find_detections
from exportable.verification.numbers import scale
from exportable.verification.precision.kinds import Precision

Arrays = Sequence[np.ndarray]
#: The operators whose results have a shape that depends on values.
_RAGGED = ("NonZero", "NonMaxSuppression", "Compress", "Unique")


class Unpadded(NamedTuple):
    expected: Sequence[Leaf]
    got: Arrays
    #: Whether NMS ran out of candidates. Then `expected` lacks the rows that it did not reach.
    capped: bool = False
    #: What is wrong with the padding or the counts.
    fault: str | None = None


def unpadded(padding: Padding, expected: Sequence[Leaf], got: Arrays, tolerance: float) -> Unpadded:
    """The first `count` rows of the graph's outputs, in the order of the model's."""
    expected = [leaf for leaf in expected if isinstance(leaf.value, np.ndarray)]
    fault: str | None
    if len(got) != len(padding.names):
        fault = f"the graph has {len(got)} outputs, and not {', '.join(padding.names)}"
        return Unpadded(expected, got, fault=fault)
    *columns, count, capped = got
    if count.ndim != 1 or count.shape != capped.shape:
        return Unpadded(expected, got, fault=f"{' and '.join(EXTRA_OUTPUTS)} are not one an image")
    if padding.images is not None:
        images, arrays = padding.images, columns
    elif any(x.ndim < 2 or len(x) != len(count) for x in columns):
        return Unpadded(expected, got, fault="the outputs differ in their number of images")
    else:
        images = [image for image in range(len(count)) for _ in columns]
        arrays = [x[image] for image in range(len(count)) for x in columns]
    if len(arrays) != len(expected) or any(image and image >= len(count) for image in images):
        return Unpadded(expected, got, fault="the graph and the model differ in number of images")

    fault, trimmed = None, []
    for leaf, x, image in zip(expected, arrays, images, strict=True):
        if image is not None and x.ndim:
            if not capped[image] <= count[image] <= len(x) - capped[image]:
                fault = f"count is {count[image]} of {len(x)} rows, and capped is {capped[image]}"
            if padding.images is None and x[count[image] :].any():
                fault = f"{leaf.path[-1]} has other values than zeros after count rows"
            x = x[: count[image]]
            if padding.images is None and len(count) > 1 and x.ndim == leaf.value.ndim == 4:
                corner = x[:, :, : leaf.value.shape[2], : leaf.value.shape[3]]  # of masks
                x = corner if np.count_nonzero(corner) == np.count_nonzero(x) else x
        trimmed.append(x)
    cut = {i: count[n] for i, n in enumerate(images) if n is not None and capped[n]}
    return Unpadded(_reached(expected, trimmed, cut, tolerance), trimmed, bool(cut), fault)


def by_image(precision: Precision, padding: Padding, outputs: int) -> Precision:
    """`precision`, with the positions of the `outputs` that `unpadded` gives."""
    columns = len(padding.names) - len(EXTRA_OUTPUTS)
    decided = frozenset(i for i in range(outputs) if i % columns in precision.decided)
    return dataclasses.replace(precision, decided=decided)


def _reached(
    expected: Sequence[Leaf], got: Arrays, cut: dict[int, int], tolerance: float
) -> list[Leaf]:
    """`expected` with only `cut[i]` rows in output `i`, or so many that no tie is split."""
    ours = [leaf.value for leaf in expected]
    rows: dict[int, slice | np.ndarray] = {i: slice(count) for i, count in cut.items()}
    for group in find_detections(expected):
        if cut.get(group.scores) and group.fits(got, ours):
            scores = group.scores_in(ours)
            above = scores > group.scores_in(got).min() + tolerance * scale(scores)
            rows |= dict.fromkeys(group.members, above | (group.pair(ours, got, tolerance) >= 0))
    return [Leaf(path, x[rows[i]] if i in rows else x) for i, (path, x) in enumerate(expected)]


def capped_finding(labels: list[str]) -> Finding:
    message = (
        f"NMS ran out of candidates at {graphs.some(labels, '; ')}: the rows that the graph gives"
        " were compared, and detections of lower score may be missing"
    )
    remedy = "Raise nms_candidates (--nms-candidates), or the detector's score threshold."
    return Finding("candidates-capped", message, remedy=remedy)


def ragged_nodes(graph: ir.Model) -> Iterator[Finding]:
    """The first node that breaks the promise of fixed shapes, as the model's own code may."""
    node = next((node for node in reading.nodes(graph) if node.op_type in _RAGGED), None)
    if node is not None:
        message = (
            f"the outputs are to be fixed, but the shape of a {node.op_type} depends on values"
        )
        remedy = "Use torch.where or a fixed k in place of a selection, or do it after the graph."
        yield reading.finding_at(node, "no-fixed-form", message, remedy, "error")
