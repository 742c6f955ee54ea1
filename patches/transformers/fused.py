"""The attention of SAM and Swin, for the target `cuda`, where it returns no weights."""

from typing import Any

import torch

import exportable
from exportable.ops.attention.fused import WHERE_FUSED, can_fuse, fused_windows
from exportable.ops.attention.pooled import attend_in_image


@exportable.patch(
    "*:SamVisionSdpaAttention.forward",
    name="transformers.sam.fused_attention",
    model="SAM in transformers",
    upstream=("19ac4541743b",),
    inlines=("self.get_decomposed_rel_pos", "self.get_rel_pos"),
    when=WHERE_FUSED,
)
def sam_attention(self: Any, x: torch.Tensor, _: bool) -> Any:
    """The CUDA provider fuses attention only if it is one node, in aligned sizes."""
    if not can_fuse(x):
        return NotImplemented
    tables = (self.rel_pos_h, self.rel_pos_w) if self.use_rel_pos else None
    return self.proj(attend_in_image(self.qkv(x), self.num_attention_heads, tables)), None


@exportable.patch(
    "*:SwinAttention.forward",
    name="transformers.swin.fused_attention",
    model="Swin in transformers",
    upstream=("fa7daa25b96a",),
    when=WHERE_FUSED,
)
def swin_attention(self: Any, x: torch.Tensor, mask: torch.Tensor | None, **_: Any) -> Any:
    """The CUDA provider fuses attention only if it is one node, in aligned sizes."""
    if not can_fuse(x) or self.training or self.config._attn_implementation != "sdpa":
        return NotImplemented
    stacked = torch.cat([self.q_proj(x), self.k_proj(x), self.v_proj(x)], 2)
    heads, bias = self.num_attention_heads, self.relative_position_bias()
    return self.o_proj(fused_windows(stacked, heads, self.scaling, bias, mask)), None
