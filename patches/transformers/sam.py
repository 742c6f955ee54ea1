"""SAM's image encoder, and its copies in other models such as SAM-HQ and GOT-OCR2."""

from collections.abc import Sequence
from typing import Any

import torch

import exportable
from exportable import ops
from exportable.capture.sizes import Size
from exportable.ops.attention.window_tables import map_sizes

_MODEL = "SAM in transformers"


@exportable.patch(
    "*:SamVisionLayer.window_partition",
    name="transformers.sam.window_partition",
    model=_MODEL,
    upstream=("4e8e68263911",),
)
def window_partition(self: Any, x: torch.Tensor, window: int) -> Any:
    """The map is padded and then copied again, and the tracer keeps nodes for fixed sizes."""
    return ops.padded_window_partition(x, window)


@exportable.patch(
    "*:SamVisionLayer.window_unpartition",
    name="transformers.sam.window_unpartition",
    model=_MODEL,
    upstream=("d6705a851f13",),
)
def window_unpartition(
    self: Any, windows: torch.Tensor, window: int, padded: Sequence[Size], sizes: Sequence[Size]
) -> torch.Tensor:
    """The map is put together and then cropped, and the tracer keeps nodes for fixed sizes."""
    return ops.padded_window_reverse(windows, window, padded, sizes)


@exportable.patch(
    "*:SamVisionAttention.get_rel_pos",
    name="transformers.sam.relative_position_table",
    model=_MODEL,
    upstream=("dd5c58f9cef2",),
)
def relative_position_table(self: Any, q_size: Size, k_size: Size, table: torch.Tensor) -> Any:
    """The position table is resized in every layer, even to the length that it has."""
    if table.dim() != 2:
        return NotImplemented
    q_size, k_size = map_sizes((q_size, k_size))
    return ops.relative_position_table(q_size, k_size, table)
