"""The attention of timm's Swin and Swin V2, for the target `cuda`."""

import math
from typing import Any

import torch
import torch.nn.functional as F

import exportable
from exportable.ops.attention.fused import WHERE_FUSED, can_fuse, fused_windows
from exportable.ops.attention.window_attention import window_bias
from exportable.patches._modules import is_plain_attention


@exportable.patch(
    "timm.models.swin_transformer:WindowAttention.forward",
    name="timm.swin.fused_attention",
    model="Swin",
    upstream=("a6d91fd4541e",),
    when=WHERE_FUSED,
)
def attention(self: Any, x: torch.Tensor, mask: torch.Tensor | None) -> Any:
    """The CUDA provider fuses attention only if it is one node, in aligned sizes."""
    if not (can_fuse(x) and is_plain_attention(self)):
        return NotImplemented
    x = fused_windows(self.qkv(x), self.num_heads, self.scale, self._get_rel_pos_bias(), mask)
    return self.proj_drop(self.proj(x))


@exportable.patch(
    "timm.models.swin_transformer_v2:WindowAttention.forward",
    name="timm.swin_v2.fused_attention",
    model="Swin",
    upstream=("95e45ca2c61d",),
    when=WHERE_FUSED,
)
def attention_v2(self: Any, x: torch.Tensor, mask: torch.Tensor | None) -> Any:
    """The CUDA provider fuses attention only if it is one node, in aligned sizes."""
    if not (can_fuse(x) and is_plain_attention(self)):
        return NotImplemented
    is_called = self.q_bias is None or self.qkv_bias_separate
    stacked = self.qkv(x) if is_called else F.linear(x, self.qkv.weight)
    if self.q_bias is not None:
        stacked = stacked + torch.cat([self.q_bias, self.k_bias, self.v_bias])
    heads, tokens = self.num_heads, math.prod(self.window_size)
    table = 16 * self.cpb_mlp(self.relative_coords_table).reshape(-1, heads).sigmoid()
    bias = window_bias(table, self.relative_position_index, tokens).unsqueeze(0)
    scale = self.logit_scale.clamp(max=math.log(100.0)).exp()
    return self.proj_drop(self.proj(fused_windows(stacked, heads, scale, bias, mask, cosine=True)))
