"""The attention of SAM's image encoder and its copies, for the target `cuda`."""

from typing import Any

import torch

import exportable
from exportable.ops.attention.fused import WHERE_FUSED, can_fuse
from exportable.ops.attention.pooled import attend_in_image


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
    tables = (self.rel_pos_h, self.rel_pos_w) if self.use_rel_pos else None
    return self.proj(attend_in_image(self.qkv(x), self.num_heads, tables, self.scale))
