"""The attention of SAM's image encoder and its copies, for the target `cuda`."""

from typing import Any

import torch

import exportable
from exportable.capture.sizes import fixed, shape_of
from exportable.ops.attention.fused import WHERE_FUSED, can_fuse
from exportable.ops.attention.pooled import attend, attend_on_grid, merge_heads, split_heads


@exportable.patch(
    "*:Attention.forward",
    name="segment_anything.fused_attention",
    model="Segment Anything",
    upstream=("be1a1317047c",),
    inlines=("add_decomposed_rel_pos", "get_rel_pos"),
    when=WHERE_FUSED,
)
def attention(self: Any, x: torch.Tensor) -> Any:
    """The CUDA provider fuses attention only if it is one node, in aligned sizes."""
    if not can_fuse(x):
        return NotImplemented
    (batch, *size, _), heads = shape_of(x), self.num_heads
    stacked = self.qkv(x.reshape(batch, size[0] * size[1], fixed(x.shape[3])))
    width = fixed(stacked.shape[2]) // (3 * heads)
    q, k, v = split_heads(stacked, heads, width)
    if self.use_rel_pos:
        mixed = attend_on_grid(q, k * self.scale, v, (self.rel_pos_h, self.rel_pos_w), size)
    else:
        mixed = attend(q, k * self.scale, v)
    return self.proj(merge_heads(mixed).reshape(batch, *size, heads * width))
