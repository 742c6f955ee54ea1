"""Find the peak of each keypoint heatmap at the resolution of its box.

Keypoint R-CNN resizes each heatmap to its box with bicubic interpolation and takes the argmax. Done
for all boxes at once, that takes gigabytes. But between four neighbouring heatmap cells the resized
map is one polynomial patch, and the largest of a patch's Bezier control points bounds it from
above, while its corner points are real pixels. So only the patches that are bounded above the best
corner are evaluated pixel by pixel.
"""

from typing import NamedTuple

import torch

from exportable.capture.computed_sizes import size_from
from exportable.capture.export_call import sizes_now_vary
from exportable.capture.sizes import Size, ceil_div, fixed, size_tensor
from exportable.ops.detection.iteration import iterated

#: Values within this share of each other are tied. Without it, a flat map is searched everywhere.
_TIE = 1e-5
#: The patches that a search of fixed shapes evaluates in one turn.
_PER_TURN = 4
_CUBIC = -0.75
#: Control points from a cubic's values at 0, 1/3, 2/3 and 1.
_TO_CONTROL_POINTS = (
    (1, 0, 0, 0),
    (-5 / 6, 3, -3 / 2, 1 / 3),
    (1 / 3, -3 / 2, 3, -5 / 6),
    (0, 0, 0, 1),
)


class _Axis(NamedTuple):
    """How the pixels along one side of each box fall into spans between the heatmap's cells."""

    cells: Size
    scale: torch.Tensor  # (N, 1): cells per pixel
    first: torch.Tensor  # (N, cells + 1): each span's first pixel
    last: torch.Tensor  # (N, cells + 1): before `first` if the span has no pixel
    longest: int | None  # no span has more pixels


def heatmaps_to_keypoints(
    heatmaps: torch.Tensor, boxes: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The peaks of heatmaps `(N, K, H, W)` that cover boxes `(N, 4)`, as Keypoint R-CNN finds them.

    Returns keypoints `(N, K, 3)`, as `(x, y, 1)` in the image, and their scores `(N, K)`. Of peaks
    that are equally high to five digits, another may be chosen.
    """
    # One spare box, so that no runtime is asked for the maximum of nothing.
    heatmaps = torch.cat([heatmaps, heatmaps.new_zeros((1, *heatmaps.shape[1:]))])
    keypoints, scores = keypoints_in(heatmaps, torch.cat([boxes, boxes.new_zeros((1, 4))]))
    return keypoints[:-1], scores[:-1]


def keypoints_in(
    heatmaps: torch.Tensor, boxes: torch.Tensor, longest_side: int | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """`heatmaps_to_keypoints` for at least one box.

    Given the `longest_side` that a box can have, no shape depends on values.
    """
    dtype = heatmaps.dtype
    working = torch.promote_types(dtype, torch.float32)
    heatmaps, boxes = heatmaps.to(working), boxes.to(working)
    extents = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1)
    pixels = extents.ceil()
    down = _axis(heatmaps.shape[2], pixels[:, 1:], longest_side)
    across = _axis(heatmaps.shape[3], pixels[:, :1], longest_side)
    search = _all_at_once if longest_side is None else _in_turns
    peaks, scores = search(heatmaps, down, across)

    points = (peaks + 0.5) * (extents / pixels)[:, None] + boxes[:, None, :2]
    keypoints = torch.cat([points, torch.ones_like(scores)[:, :, None]], 2)
    return keypoints.to(dtype), scores.to(dtype)


def _axis(cells: Size, pixels: torch.Tensor, longest_side: int | None) -> _Axis:
    scale = size_tensor(cells, pixels.device).to(pixels.dtype) / pixels
    edges = torch.arange(cells + 2, device=pixels.device).to(pixels.dtype) - 0.5
    starts = torch.minimum((edges / scale - 0.5).ceil().relu(), pixels)
    longest = longest_side and ceil_div(longest_side, fixed(cells)) + 1
    return _Axis(cells, scale, starts[:, :-1], starts[:, 1:] - 1, longest)


def _taps(axis: _Axis, spans: torch.Tensor) -> torch.Tensor:
    """`(..., 4)`: the cells that each span interpolates, with the border repeated."""
    cells = spans[..., None] + torch.arange(-2, 2, device=spans.device).to(spans.dtype)
    return torch.minimum(cells.relu(), size_tensor(axis.cells - 1, spans.device).to(spans.dtype))


def _tap_weights(axis: _Axis, spans: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
    """`(N, P, S, 4)`: the weights of the taps of spans `(N, P)`, at pixels `(N, P, S)`."""
    t = axis.scale[:, :, None] * (pixels + 0.5) - 0.5 - (spans[..., None] - 1)
    u = 1 - t
    near = [((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1 for d in (t, u)]
    far = _CUBIC * t * u
    return torch.stack([far * u, *near, far * t], 3)


def _to_control_points(axis: _Axis) -> torch.Tensor:
    """`(N, 4, spans, cells)`: maps a line of cells to the control points of each span's pixels."""
    like = axis.first
    spans = torch.arange(axis.cells + 1, device=like.device).to(like.dtype)
    thirds = torch.tensor([0, 1 / 3, 2 / 3, 1], dtype=like.dtype, device=like.device)
    pixels = axis.first[:, :, None] + (axis.last - axis.first).relu()[:, :, None] * thirds
    convert = torch.tensor(_TO_CONTROL_POINTS, dtype=like.dtype, device=like.device)
    weights = convert @ _tap_weights(axis, spans, pixels)
    placed = (_taps(axis, spans)[:, :, None] == spans[:-1]).to(like.dtype)  # (spans, 4, cells)
    return (weights @ placed).transpose(1, 2)


def _bounds(
    heatmaps: torch.Tensor, down: _Axis, across: _Axis
) -> tuple[torch.Tensor, torch.Tensor]:
    """`(N, K, patches)`, row by row: what no pixel of a patch exceeds, and its first pixel."""
    count, kinds, height, width = heatmaps.shape
    rows, columns = height + 1, width + 1
    vertical = _to_control_points(down).reshape(count, 1, 4 * rows, height)
    lines = (vertical @ heatmaps).reshape(count, kinds * 4 * rows, width)
    horizontal = _to_control_points(across).transpose(2, 3)
    for i in range(4):  # a quarter of the control points at a time
        points = torch.bmm(lines, horizontal[:, i]).reshape(count, kinds, 4, rows * columns)
        if i == 0:
            bounds, corners = points.amax(2), points[:, :, 0]
        else:
            bounds = torch.maximum(bounds, points.amax(2))
    empty = (down.last < down.first)[:, :, None] | (across.last < across.first)[:, None]
    empty = empty.reshape(count, 1, rows * columns)
    return bounds.masked_fill(empty, -torch.inf), corners.masked_fill(empty, -torch.inf)


def _all_at_once(
    heatmaps: torch.Tensor, down: _Axis, across: _Axis
) -> tuple[torch.Tensor, torch.Tensor]:
    """`_peaks` of every patch that may hold the peak."""
    bounds, corners = _bounds(heatmaps, down, across)
    reached, best = corners.max(2, keepdim=True)
    rivals = (bounds > reached + _TIE * reached.abs()).to(bounds.dtype).sum(2)
    sizes_now_vary()
    highest, patches = bounds.topk(size_from(rivals.max().clamp(min=1.0).long(), 1), 2)
    # A small box has fewer patches than that with a pixel in them: repeat its best one.
    patches = torch.cat([torch.where(highest > -torch.inf, patches, best), best], 2)
    return _peaks(heatmaps, patches, down, across)


def _in_turns(
    heatmaps: torch.Tensor, down: _Axis, across: _Axis
) -> tuple[torch.Tensor, torch.Tensor]:
    """`_peaks` of a few patches a turn, until none of the rest is bounded above the best pixel."""

    def turn(
        bounds: torch.Tensor, peaks: torch.Tensor, scores: torch.Tensor
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        highest, patches = bounds.topk(_PER_TURN, 2)
        is_left = highest > -torch.inf
        found, value = _peaks(heatmaps, torch.where(is_left, patches, patches[:, :, :1]), *axes)
        better = is_left[:, :, 0] & (value > scores)
        scores = torch.where(better, value, scores)
        going = (highest[:, :, -1] > scores + _TIE * scores.abs()).float().max() > 0.5
        bounds = bounds.scatter(2, patches, torch.full_like(highest, -torch.inf))
        return [bounds, torch.where(better[:, :, None], found, peaks), scores], going

    axes = down, across
    bounds = _bounds(heatmaps, *axes)[0]
    start = [
        bounds,
        torch.zeros_like(bounds[:, :, :2]),
        torch.full_like(bounds[:, :, 0], -torch.inf),
    ]
    _, peaks, scores = iterated(turn, start, ceil_div(fixed(bounds.shape[2]), _PER_TURN))
    return peaks, scores


def _peaks(
    heatmaps: torch.Tensor, patches: torch.Tensor, down: _Axis, across: _Axis
) -> tuple[torch.Tensor, torch.Tensor]:
    """The highest pixel `(N, K, 2)` of the given patches, as `(x, y)`, and its value `(N, K)`."""
    count, kinds, height, width = heatmaps.shape
    tried = patches.shape[2]
    patches = patches.reshape(count, kinds * tried)
    row = torch.div(patches, width + 1, rounding_mode="trunc")
    ys, y_taps, y_weights = _samples(down, row)
    xs, x_taps, x_weights = _samples(across, patches - row * (width + 1))
    tall, wide = ys.shape[2], xs.shape[2]

    cells = (y_taps[:, :, :, None] * width + x_taps[:, :, None]).reshape(count, kinds, tried * 16)
    corners = heatmaps.reshape(count, kinds, height * width).gather(2, cells)
    corners = corners.reshape(count, kinds * tried, 4, 4)
    values = y_weights @ (corners @ x_weights.transpose(2, 3))
    scores, best = values.reshape(count, kinds, tried * tall * wide).max(2, keepdim=True)

    line = torch.div(best, wide, rounding_mode="trunc")  # patch * tall + y
    patch = torch.div(line, tall, rounding_mode="trunc")
    y = ys.reshape(count, kinds, tried * tall).gather(2, line)
    x = xs.reshape(count, kinds, tried * wide).gather(2, best + (patch - line) * wide)
    return torch.cat([x, y], 2), scores[:, :, 0]


def _samples(axis: _Axis, spans: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The pixels `(N, P, S)` of spans `(N, P)`, their taps and the taps' weights.

    `S` is what the longest span needs. Shorter ones repeat their last pixel.
    """
    longest = axis.longest or size_from((axis.last - axis.first).max().long() + 1, 1)
    first, last = (ends.gather(1, spans)[:, :, None] for ends in (axis.first, axis.last))
    pixels = torch.minimum(first + torch.arange(longest, device=spans.device).to(first.dtype), last)
    spans = spans.to(pixels.dtype)
    return pixels, _taps(axis, spans).long(), _tap_weights(axis, spans, pixels)
