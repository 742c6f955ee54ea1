"""Cost volumes and warping for rectified stereo pairs, with no repeats and no slice writes.

At disparity `d`, column `x` of the left image is matched with column `x - d` of the right one.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Literal

import torch
import torch.nn.functional as F

from exportable.capture.export_call import current_target
from exportable.capture.sizes import ceil_div, is_static, shape_of
from exportable.ops.attention.window_tables import unfolded
from exportable.ops.operators.indices import clamped

_BAND_ELEMENTS = 2**20
_MOST_BANDS = 8


def difference_volume(
    left: torch.Tensor, right: torch.Tensor, disparities: int, fill: float = 0.0
) -> torch.Tensor:
    """`left[x] - right[x - d]` for each `d` below `disparities`, and `fill` where `x < d`.

    Two `[batch, channels, height, width]` give `[batch, channels, disparities, height, width]`.
    """
    _check(left, right, disparities=disparities)
    volume = left.unsqueeze(2) - torch.stack(list(_shifts(right, disparities)), 2)
    return torch.where(_in_view(left, disparities), volume, volume.new_full((), fill))


def concatenation_volume(left: torch.Tensor, right: torch.Tensor, disparities: int) -> torch.Tensor:
    """The channels of `left[x]`, then those of `right[x - d]`, and zeros where `x < d`.

    Two `[batch, channels, height, width]` give `[batch, 2 * channels, disparities, height, width]`.
    """
    _check(left, right, disparities=disparities)
    masked = torch.where(_in_view(left, disparities), left.unsqueeze(2), left.new_zeros(()))
    return torch.cat([masked, torch.stack(list(_shifts(right, disparities)), 2)], 1)


def correlation_volume(
    left: torch.Tensor, right: torch.Tensor, disparities: int, groups: int = 1
) -> torch.Tensor:
    """The mean of `left[x] * right[x - d]` over each group of channels, and zeros where `x < d`.

    Two `[batch, channels, height, width]` give `[batch, groups, disparities, height, width]`.
    Each disparity is reduced before the next is made.
    """
    _check(left, right, disparities=disparities, groups=groups)
    batch, channels, height, width = shape_of(left)
    if is_static(channels) and channels % groups:
        raise ValueError(f"{channels} channels can't be split into {groups} groups")
    left, right = (x.reshape(batch, groups, -1, height, width) for x in (left, right))
    return torch.stack([(left * shifted).mean(2) for shifted in _shifts(right, disparities)], 2)


def distance_volume(
    left: torch.Tensor,
    right: torch.Tensor,
    disparities: int,
    *,
    stride: int = 1,
    offset: int = 0,
    chunk: int = 8,
) -> torch.Tensor:
    """The L1 distance over channels between `left[x]` and `right[stride * x + offset - d]`.

    `left` is `[batch, channels, height, width]`, `right` may have another width, and the result is
    `[batch, disparities, height, width]`. A column beyond the border is the border's column, and
    its cost is an exact copy, so an argmin breaks those ties alike in every runtime.

    `chunk` disparities are gathered and reduced at a time: more means fewer nodes and more memory.
    """
    _check(left, right, disparities=disparities, stride=stride, chunk=chunk)
    if offset < 0:
        raise ValueError(f"offset must not be negative, got {offset}")
    batch, channels, height, width = shape_of(left)
    # A simplifier stores these indices in the file when sizes are static, so keep them narrow.
    columns = matching_columns(left, right, disparities, stride, offset)
    narrow = columns.int()
    # With the height last, a gather copies whole columns.
    left = left.transpose(2, 3).reshape(batch, channels, 1, width * height)
    right = right.transpose(2, 3)

    static = is_static(width, height)
    reached = min(disparities, stride * (width - 1) + offset + 1) if static else disparities
    costs = []
    for first in range(0, reached, chunk):
        count = min(chunk, reached - first)
        # Columns before `start` have met the border at a smaller disparity.
        start = ceil_div(max(first - offset, 0), stride) if static else 0
        # Not one split: dynamo stores over 32 lengths as external data, and then it does not load.
        wanted = narrow[first : first + count]
        wanted, rest = (wanted[:, start:], left[..., start * height :]) if start else (wanted, left)
        matches = right.index_select(2, wanted.flatten()).reshape(batch, channels, count, -1)
        costs.append(channel_sum((matches - rest).abs().flatten(2)))
    table = torch.cat(costs, 2).reshape(batch, -1, height)  # a row for each (d, x) computed

    x = torch.arange(width, device=left.device)
    d = clamped(stride * x + offset - columns, reached - 1)
    rows = (d * width + x).flatten()
    if static:
        firsts = torch.arange(reached, device=left.device) // chunk * chunk
        starts = ceil_div(clamped(firsts - offset, reached), stride)
        rows = rows - starts.cumsum(0).index_select(0, d.flatten())
    costs_by_column = table.index_select(1, rows.int())
    return costs_by_column.reshape(batch, disparities, width, height).transpose(2, 3)


def warp_by_disparity(
    image: torch.Tensor, disparity: torch.Tensor, padding: Literal["border", "zeros"] = "border"
) -> torch.Tensor:
    """`image[x - disparity[x]]`, interpolated linearly: the right image seen from the left.

    `image` and the result are `[batch, channels, height, width]`, and `disparity` is
    `[batch, 1, height, width]`, in pixels. `padding` says what lies beyond the border. Unlike
    `grid_sample`, this exports at opset 11.
    """
    _check(image, disparity)
    if padding not in ("border", "zeros"):
        raise ValueError(f"padding must be 'border' or 'zeros', got {padding!r}")
    return next(_warps(image, disparity, [0], zeros=padding == "zeros"))


def _warps(
    image: torch.Tensor, disparity: torch.Tensor, offsets: Sequence[int], zeros: bool = False
) -> Iterator[torch.Tensor]:
    """`warp_by_disparity(image, disparity - offset)` for each offset, sharing their gathers."""
    width = shape_of(image)[3]
    # Half precision can't count columns.
    exact = torch.promote_types(disparity.dtype, torch.float32)
    position = torch.arange(width, device=image.device).to(exact) - disparity.to(exact)
    floor = position.floor()
    weight, column = (position - floor).to(image.dtype), floor.long()

    taps = {}
    for step in sorted({offset + side for offset in offsets for side in (0, 1)}):
        inside = clamped(column + step, width - 1)
        taps[step] = image.gather(3, inside.expand_as(image))
        if zeros:
            taps[step] = taps[step] * (inside == column + step).to(image.dtype)
    for offset in offsets:
        yield taps[offset] + weight * (taps[offset + 1] - taps[offset])


def matching_columns(
    left: torch.Tensor, right: torch.Tensor, disparities: int, stride: int, offset: int
) -> torch.Tensor:
    """`[disparities, left's width]`: `stride * x + offset - d`, kept inside `right`."""
    x = torch.arange(shape_of(left)[3], device=left.device)
    d = unfolded(torch.arange(disparities, device=left.device)).unsqueeze(1)
    return clamped(stride * x + offset - d, shape_of(right)[3] - 1)


def channel_sum(x: torch.Tensor) -> torch.Tensor:
    """`[batch, channels, length]` summed to `[batch, 1, length]`."""
    if not current_target().cpu_only:
        return x.sum(1, keepdim=True)
    # onnxruntime's CPU provider does this product four times as fast as the ReduceSum.
    return x.new_ones(1, shape_of(x)[1]) @ x


def planes_to_pixels(
    centre: torch.Tensor, slope_x: torch.Tensor, slope_y: torch.Tensor, tile: int
) -> torch.Tensor:
    """Evaluate one slanted plane on each `tile` by `tile` square of pixels.

    Three `[batch, 1, height, width]` give `[batch, 1, height * tile, width * tile]`.
    """
    pixel = torch.arange(tile * tile, device=centre.device).reshape(-1, 1, 1)
    x, y = (steps.to(centre.dtype) - (tile - 1) / 2 for steps in (pixel % tile, pixel // tile))
    return F.pixel_shuffle(centre + x * slope_x + y * slope_y, tile)


def tile_costs(
    left: torch.Tensor, right: torch.Tensor, disparity: torch.Tensor, tile: int
) -> torch.Tensor:
    """For each pixel, the L1 norm of `left` and its distance to `right` at three disparities.

    Those are `disparity - 1`, `disparity` and `disparity + 1`. The result is
    `[batch, tile * tile * 4, height / tile, width / tile]`, a tile's pixels in row-major order.
    """
    _, channels, height, width = shape_of(left)
    if is_static(channels, height, width):
        # Bands of rows keep the gathered copies small.
        bands = min(ceil_div(channels * height * width, _BAND_ELEMENTS), _MOST_BANDS)
        step = ceil_div(height // tile, bands) * tile
        if step < height:
            # Not slices: the time of dynamo's optimiser grows with their number times the graph's.
            lengths = [min(step, height - top) for top in range(0, height, step)]
            pieces = zip(*(x.split(lengths, 2) for x in (left, right, disparity)), strict=True)
            return torch.cat([_tile_costs(a, b, d, tile) for a, b, d in pieces], 2)
    return _tile_costs(left, right, disparity, tile)


def _tile_costs(
    left: torch.Tensor, right: torch.Tensor, disparity: torch.Tensor, tile: int
) -> torch.Tensor:
    batch, _, height, width = shape_of(left)
    errors = itertools.chain([left], (left - seen for seen in _warps(right, disparity, [1, 0, -1])))
    costs = torch.cat([channel_sum(error.abs().flatten(2)) for error in errors], 1)
    rows, columns = height // tile, width // tile
    # Runtimes move one axis at a time much faster than they permute six.
    costs = costs.reshape(batch, -1, tile).transpose(1, 2)
    costs = costs.reshape(batch, -1, tile, columns).transpose(1, 2)
    return costs.reshape(batch, tile * tile * 4, rows, columns)


def _shifts(x: torch.Tensor, count: int) -> Iterator[torch.Tensor]:
    """`x` moved right by 0 to `count - 1` columns, with zeros moving in."""
    yield x
    padded = F.pad(x, (count - 1, 0))
    for shift in range(1, count):
        yield padded[..., count - 1 - shift : -shift]


def _in_view(left: torch.Tensor, disparities: int) -> torch.Tensor:
    """`[disparities, 1, width]`: whether `x - d` is a column."""
    x = torch.arange(shape_of(left)[3], device=left.device)
    return x >= torch.arange(disparities, device=left.device).reshape(-1, 1, 1)


def _check(first: torch.Tensor, second: torch.Tensor, **counts: int) -> None:
    if first.dim() != 4 or second.dim() != 4:
        raise ValueError(
            "expected two [batch, channels, height, width] tensors, "
            f"got {first.dim()} and {second.dim()} axes"
        )
    for name, count in counts.items():
        if count < 1:
            raise ValueError(f"{name} must be at least 1, got {count}")
