"""Bring images of any size into one batch, with sizes rounded exactly as Python rounds them."""

import functools
from collections.abc import Sequence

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

#: For runtimes without float64, rounding is exact for sides of up to this many bits.
_SIDE_BITS = 16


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
    """The exact quotient, less one where float64 would fall short of a whole product.

    TensorRT computes shapes only from a few integers. These stay below 2**31, for OpenVINO.
    """

    def divided(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.div(a, b, rounding_mode="trunc")

    def power_of_two(least: torch.Tensor) -> torch.Tensor:
        powers = torch.tensor([2**n for n in range(_SIDE_BITS)], device=sides.device)
        return 1 + (powers * (powers < least[:, None]).long()).sum(1)

    short, long = sides.amin(0, keepdim=True), sides.amax(0, keepdim=True)
    by_long = (long * min_size > short * max_size).long()
    limit = min_size + by_long * (max_size - min_size)
    side = short + by_long * (long - short)
    exact = divided(sides * limit, side)

    # `top / bottom` is the mantissa of `limit / side`. `rest / bottom` lies past its last bit.
    top = limit * power_of_two(divided(side + limit - 1, limit))
    bottom = side * power_of_two(divided(limit + side * 2, side * 2))
    rest = top
    for _ in range(4):  # 52 bits
        rest = rest * 2**13 - divided(rest * 2**13, bottom) * bottom
    # If that is rounded off, the product loses more or less than half the gap to the float below.
    loses = (rest * 2 < bottom) & (exact * rest * 4 > top * power_of_two(exact))
    resized = exact - (loses & (exact * side == sides * limit)).long()
    # TensorRT bounds each step on its own, and would take the result to be negative, or huge.
    return torch.minimum(resized, resized.new_full((1,), max_size)).maximum(resized.new_ones(1))
