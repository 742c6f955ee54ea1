"""Bring images of any size into one batch, with sizes rounded exactly as Python rounds them."""

import functools
from collections.abc import Sequence
from fractions import Fraction

import torch
import torch.nn.functional as F

from exportable.capture.computed_sizes import size_from
from exportable.capture.export_call import current_target
from exportable.capture.sizes import (
    Size,
    ceil_div,
    example_value,
    is_static,
    shape_of,
    size_max,
    size_tensor,
)

#: For runtimes without float64, rounding is looked up for sides of up to this many pixels.
TABULATED_SIDE = 8192


def resized_size(
    size: Sequence[Size], min_size: int, max_size: int, device: torch.device
) -> tuple[Size, Size]:
    """`size` scaled until its short side is `min_size` or its long side is `max_size`.

    Python computes `int(side * (min_size / short))` in float64, which now and then falls one short
    of the exact product. float32 does too, but at other sizes.
    """
    if is_static(*size):
        return _in_python(size, min_size, max_size)
    sides = size_tensor(tuple(size), device)
    whole = isinstance(min_size, int) and isinstance(max_size, int)
    if whole and (not current_target().float64 or device.type == "mps"):
        resized = _without_float64(sides, min_size, max_size)
    else:
        resized = _in_float64(sides, min_size, max_size)

    known = [n for n in map(example_value, size) if n is not None]
    examples = _in_python(known, min_size, max_size) if len(known) == 2 else (None, None)
    return size_from(resized[0], 1, examples[0]), size_from(resized[1], 1, examples[1])


def pad_to_batch(images: Sequence[torch.Tensor], multiple: int) -> torch.Tensor:
    """Images `(C, H, W)` as one batch, zero-padded at the bottom and right to a `multiple`."""
    sizes = [shape_of(image)[-2:] for image in images]
    height, width = (
        _round_up(functools.reduce(size_max, sides), multiple, images[0].device)
        for sides in zip(*sizes, strict=True)
    )
    padded = [
        F.pad(image, (0, width - w, 0, height - h))
        for image, (h, w) in zip(images, sizes, strict=True)
    ]
    return torch.stack(padded)


def pad_to_multiple(x: torch.Tensor, multiples: Sequence[int]) -> torch.Tensor:
    """`x` with zeros at the end of each of its last axes, up to a multiple of that axis's own."""
    pairs = zip(shape_of(x)[::-1], reversed(multiples), strict=False)
    amounts = [_round_up(size, n, x.device) - size if n > 1 else 0 for size, n in pairs]
    return F.pad(x, [n for amount in amounts for n in (0, amount)])


def _round_up(size: Size, multiple: int, device: torch.device) -> Size:
    blocks = ceil_div(size, multiple)
    if isinstance(blocks, torch.SymInt):
        # With a symbol of its own, the backbone's sizes stay simple multiples of it.
        blocks = size_from(size_tensor(blocks, device), 1, example_value(blocks))
    return blocks * multiple


def _in_python(size: Sequence[int], min_size: int, max_size: int) -> tuple[int, int]:
    scale = min(min_size / min(size), max_size / max(size))
    return int(size[0] * scale), int(size[1] * scale)


def _in_float64(sides: torch.Tensor, min_size: int, max_size: int) -> torch.Tensor:
    sides = sides.double()
    extremes = torch.cat([sides.amin(0, keepdim=True), sides.amax(0, keepdim=True)])
    limits = torch.tensor([min_size, max_size], dtype=torch.float64, device=sides.device)
    return (sides * (limits / extremes).amin(0, keepdim=True)).long()


def _without_float64(sides: torch.Tensor, min_size: int, max_size: int) -> torch.Tensor:
    """The exact quotient, less one where float64 would fall short of a whole product."""
    short, long = sides.amin(0, keepdim=True), sides.amax(0, keepdim=True)
    by_long = (long * min_size > short * max_size).long()
    limit = min_size + by_long * (max_size - min_size)
    side = short + by_long * (long - short)
    exact = torch.div(sides * limit, side, rounding_mode="trunc")

    def look_up(table: Sequence[float], index: torch.Tensor) -> torch.Tensor:
        return torch.tensor(table, dtype=torch.float32, device=sides.device).index_select(0, index)

    row = torch.where(side > TABULATED_SIDE, torch.zeros_like(side), side)
    loss = look_up(_losses(min_size) + _losses(max_size), row + by_long * (TABULATED_SIDE + 1))
    # The relative loss that a product survives: half the gap to the float64 below it.
    slack = [2 ** (n - 1).bit_length() / (2 * max(n, 1)) for n in range(max_size + 1)]
    falls_short = (exact * side == sides * limit) & (loss > look_up(slack, exact))
    return exact - falls_short.long()


@functools.lru_cache(maxsize=8)
def _losses(limit: int) -> tuple[float, ...]:
    """By side, how far float64 `limit / side` is below the true ratio, relatively, in 2**-53."""
    sides = range(1, TABULATED_SIDE + 1)
    return (0.0, *(float((1 - Fraction(limit / side) * side / limit) * 2**53) for side in sides))
