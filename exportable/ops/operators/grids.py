"""Evenly spaced numbers and sampling grids of any size."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from exportable.capture.sizes import Size, shape_of, size_tensor
from exportable.ops.operators.indices import as_scalar, cast, product, trailed, wide


def linspace(
    start: Any, end: Any, steps: Size, dtype: torch.dtype, device: torch.device | None
) -> torch.Tensor:
    """`torch.linspace`. Like torch it counts from the nearer end, so both ends are exact."""
    work = wide(dtype) if dtype.is_floating_point else torch.float64
    start, end, count = (as_scalar(value, work, device) for value in (start, end, steps))
    if not dtype.is_floating_point:
        start, end = start.to(dtype).to(work), end.to(dtype).to(work)
    # With an axis, because the tracer narrows 0-d float64 tensors.
    start, end, last = start[None], end[None], count[None] - 1
    step = (end - start) / torch.where(last > 0, last, 1.0)
    i = torch.arange(steps, device=device).to(work)
    first_half = (2 * i < last) | (last < 1)
    return cast(torch.where(first_half, start + step * i, end - step * (last - i)), dtype)


def affine_grid(theta: torch.Tensor, plane: Sequence[Size], align_corners: bool) -> torch.Tensor:
    """`F.affine_grid`: `(batch, *plane, rank)` for `theta: (batch, rank, rank + 1)`."""
    rank = len(plane)
    columns = theta[(slice(None), *[None] * rank)].unbind(-1)
    grid = columns[rank]
    for axis, size in enumerate(plane):
        n = as_scalar(size, wide(theta.dtype), theta.device)
        places = 2 * torch.arange(size, device=theta.device).to(n.dtype) + 1 - n
        places = places / ((n - 1).clamp(min=1.0) if align_corners else n)
        grid = grid + trailed(cast(places, theta.dtype), rank - axis) * columns[rank - 1 - axis]
    return grid


def displaced_grid(field: torch.Tensor) -> torch.Tensor:
    """The grid, for `align_corners=True`, that moves each point by `field: (batch, rank, *plane)`.

    The field is in pixels, and its channels are in the order of the axes.
    """
    rank, coordinates = field.ndim - 2, []
    for axis, size in enumerate(shape_of(field)[2:]):
        places = trailed(torch.arange(size, device=field.device).to(field.dtype), rank - 1 - axis)
        span = (as_scalar(size, field.dtype, field.device) - 1).clamp(min=1.0)
        coordinates.append((places + field[:, axis]) * 2 / span - 1)
    return torch.stack(coordinates[::-1], -1)


def sample(
    x: torch.Tensor, grid: torch.Tensor, nearest: bool, padding: str, align_corners: bool
) -> torch.Tensor:
    """`F.grid_sample`, nearest or linear, as a weighted sum of gathered corners."""
    batch, channels, *plane = shape_of(x)
    points = cast(grid, wide(grid.dtype)).flatten(1, -2).unbind(-1)[::-1]
    taps: list[list[tuple[torch.Tensor, torch.Tensor]]] = []
    for axis, (size, at) in enumerate(zip(plane, points, strict=True)):
        n = as_scalar(size, at.dtype, x.device)
        at = (at + 1) / 2 * (n - 1) if align_corners else ((at + 1) * n - 1) / 2
        if padding == "reflection":
            start, span = (0.0, (n - 1).clamp(min=1.0)) if align_corners else (-0.5, n)
            turns = (at - start) / (2 * span)
            at = (turns - turns.round()).abs() * (2 * span) + start
        if padding != "zeros":
            at = torch.minimum(at.clamp(min=0.0), n - 1)
        stride = size_tensor(product([1, *plane[axis + 1 :]]), x.device)
        places = [at.round()] if nearest else [at.floor(), at.floor() + 1]
        taps.append([])
        for place in places:
            inside = (place >= 0) & (place < n)
            share = torch.ones_like(at) if nearest else 1 - (at - place).abs()
            index = torch.where(inside, place, 0.0).long() * stride
            taps[-1].append((index, torch.where(inside, share, 0.0)))
    flat, terms = x.flatten(2), []
    for corner in itertools.product(*taps):
        indices, shares = zip(*corner, strict=True)
        index = sum(indices[1:], indices[0]).unsqueeze(1).expand(-1, channels, -1)
        terms.append(flat.gather(2, index) * cast(product(shares), x.dtype).unsqueeze(1))
    return sum(terms[1:], terms[0]).reshape(batch, channels, *shape_of(grid)[1:-1])
