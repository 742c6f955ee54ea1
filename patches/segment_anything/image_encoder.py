"""The helpers of SAM's image encoder, and the copies of them in other projects.

Each is recognised on its own, by its code. detectron2's ViTDet has the same four.
"""

from collections.abc import Sequence

import torch

import exportable
from exportable import ops
from exportable.capture.sizes import Size
from exportable.digests import copies


@exportable.patch(
    "*:window_partition",
    name="segment_anything.window_partition",
    model="Segment Anything",
    upstream=copies.SAM_PARTITION,
)
def window_partition(x: torch.Tensor, window_size: int) -> tuple[torch.Tensor, Sequence[Size]]:
    """Whether to pad the map to whole windows is decided at the example's size."""
    return ops.padded_window_partition(x, window_size)


@exportable.patch(
    "*:window_unpartition",
    name="segment_anything.window_unpartition",
    model="Segment Anything",
    upstream=copies.SAM_UNPARTITION,
)
def window_unpartition(
    windows: torch.Tensor, window_size: int, pad_hw: Sequence[Size], hw: Sequence[Size]
) -> torch.Tensor:
    """Whether to remove the windows' padding is decided at the example's size."""
    return ops.padded_window_reverse(windows, window_size, pad_hw, hw)


@exportable.patch(
    "*:get_rel_pos",
    name="segment_anything.relative_position_table",
    model="Segment Anything",
    upstream=copies.SAM_TABLE,
)
def relative_position_table(q_size: Size, k_size: Size, rel_pos: torch.Tensor) -> torch.Tensor:
    """Whether and to what length the position table is resized is fixed at the example's size."""
    if rel_pos.dim() != 2:
        return NotImplemented
    return ops.relative_position_table(q_size, k_size, rel_pos)


@exportable.patch(
    "*:add_decomposed_rel_pos",
    name="segment_anything.relative_positions",
    model="Segment Anything",
    upstream=copies.SAM_POSITIONS,
    inlines=("get_rel_pos",),
)
def relative_positions(
    attn: torch.Tensor,
    q: torch.Tensor,
    rel_pos_h: torch.Tensor,
    rel_pos_w: torch.Tensor,
    q_size: Sequence[Size],
    k_size: Sequence[Size],
) -> torch.Tensor:
    """The height and width terms use position tables that were resized for the example alone."""
    return ops.add_decomposed_relative_positions(attn, q, rel_pos_h, rel_pos_w, q_size, k_size)
