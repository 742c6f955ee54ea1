"""How DINO and DINOv2 resize their position table, and their copies, such as Depth Anything.

The table is stretched a little further than the grid, except for a square image with the table's
own grid. One resize, whose factor is then exactly 1, serves both cases with no If.
"""

import math
from typing import Any

import torch

import exportable
from exportable.capture.export_call import ExportCall
from exportable.capture.sizes import Size, fixed, size_tensor
from exportable.ops.operators.resampling import resize

_MODEL = "DINO copies"
_V2 = "*:DinoVisionTransformer.interpolate_pos_encoding"
_USUAL_OFFSET = 0.1


def _sizes_vary(call: ExportCall) -> bool:
    return call.dynamic and not call.batch_only


def _positions(
    table: torch.Tensor, height: Size, width: Size, patch: int, offset: float, antialias: bool
) -> torch.Tensor:
    """`table`, which is a class token's row and then a square grid, for an image of this size."""
    _, rows, channels = map(fixed, table.shape)
    side, grid = math.isqrt(rows - 1), [height // patch, width // patch]
    factors = None
    if offset:
        image, cells = size_tensor([height, width]), size_tensor(grid)
        as_trained = (image[0] == image[1]) & (cells[0] == side)
        stretched = (cells.float() + (~as_trained).float() * offset) / side
        factors = [stretched[0], stretched[1]]
    plane = table[:, 1:].transpose(1, 2).reshape(1, channels, side, side)
    plane = resize(plane, grid, factors, "bicubic", False, antialias)
    return torch.cat([table[:, :1], plane.flatten(2).transpose(1, 2)], 1)


@exportable.patch(
    "*:VisionTransformer.interpolate_pos_encoding",
    name="dino.positions",
    model=_MODEL,
    upstream=("6ad2047cc2ab",),
    when=_sizes_vary,
)
def positions(self: Any, x: torch.Tensor, height: Size, width: Size) -> torch.Tensor:
    """Whether the position table is resized is decided at the example's size."""
    patch = self.patch_embed.patch_size
    return _positions(self.pos_embed, height, width, patch, _USUAL_OFFSET, False)


@exportable.patch(
    _V2,
    name="dino.positions_v2",
    model=_MODEL,
    upstream=("0b56b9491059", "0f89f439797c"),
    when=_sizes_vary,
)
def positions_v2(self: Any, x: torch.Tensor, height: Size, width: Size) -> torch.Tensor:
    """Whether the position table is resized is decided at the example's size."""
    options = self.patch_size, self.interpolate_offset, self.interpolate_antialias
    return _positions(self.pos_embed.float(), height, width, *options).to(x.dtype)


@exportable.patch(
    _V2,
    name="dino.positions_v2_early",
    model=_MODEL,
    upstream=("ba784635a318", "3fad90870fde"),
    when=_sizes_vary,
)
def positions_v2_early(self: Any, x: torch.Tensor, height: Size, width: Size) -> torch.Tensor:
    """Whether the position table is resized is decided at the example's size.

    This is DINOv2 from before it had registers, with no settings for the resize.
    """
    options = self.patch_size, _USUAL_OFFSET, False
    return _positions(self.pos_embed.float(), height, width, *options).to(x.dtype)
