"""The attention of Microsoft's Swin Transformer and its copies, for the target `cuda`."""

import math
from typing import Any

import torch

import exportable
from exportable.ops.attention.fused import WHERE_FUSED, can_fuse, fused_windows
from exportable.ops.attention.window_attention import window_bias
from exportable.patches._modules import is_plain_attention


@exportable.patch(
    "*:WindowAttention.forward",
    name="microsoft_swin.fused_attention",
    model="Swin copies",
    upstream=("0565752198f3",),
    when=WHERE_FUSED,
)
def attention(self: Any, x: torch.Tensor, mask: torch.Tensor | None) -> Any:
    """The CUDA provider fuses attention only if it is one node, in aligned sizes."""
    if not (can_fuse(x) and is_plain_attention(self)):
        return NotImplemented
    table, tokens = self.relative_position_bias_table, math.prod(self.window_size)
    bias = window_bias(table, self.relative_position_index, tokens).unsqueeze(0)
    x = fused_windows(self.qkv(x), self.num_heads, self.scale, bias, mask)
    return self.proj_drop(self.proj(x))
