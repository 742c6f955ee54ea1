"""timm's version of the SAM image encoder."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

import exportable
from exportable import ops
from exportable.capture.sizes import Size, fixed, is_static, settle, shape_of
from exportable.ops.attention.pooled import attend_on_grid, merge_heads, split_heads

_MODULE = "timm.models.vision_transformer_sam"


@exportable.patch(
    f"{_MODULE}:Attention.forward",
    name="timm.sam_vit.attention",
    model="SAM ViT",
    upstream=("cffa0e809ef8",),
    inlines=("get_decomposed_rel_pos_bias", "get_rel_pos"),
)
def attention(self: Any, x: torch.Tensor) -> torch.Tensor:
    """Whether and to what length the position tables are resized is fixed at the example's size."""
    if not self.use_rel_pos or (self.training and self.attn_drop.p):
        return NotImplemented
    batch, height, width, channels = shape_of(x)
    tokens = self.qkv(x.reshape(batch, height * width, fixed(channels)))
    q, k, v = split_heads(tokens, self.num_heads, self.head_dim)
    tables = (self.rel_pos_h, self.rel_pos_w)
    x = attend_on_grid(self.q_norm(q), self.k_norm(k) * self.scale, v, tables, (height, width))
    return self.proj_drop(self.proj(merge_heads(x))).reshape(batch, height, width, fixed(channels))


@exportable.patch(
    "timm.layers.pos_embed:resample_abs_pos_embed_nhwc",
    name="timm.sam_vit.absolute_positions",
    model="SAM ViT",
    upstream=("85655d4013aa",),
)
def absolute_positions(
    posemb: torch.Tensor, new_size: Sequence[Size], interpolation: str, antialias: bool, _: bool
) -> torch.Tensor:
    """The tracer drops the resizing of the position table if the example has the table's size."""
    size, native = [settle(n) for n in new_size], [fixed(n) for n in posemb.shape[-3:]]
    if is_static(*size) and size == native[:2]:
        return posemb
    planes = posemb.float().reshape(1, *native).permute(0, 3, 1, 2)
    planes = F.interpolate(planes, size=size, mode=interpolation, antialias=antialias)
    return planes.permute(0, 2, 3, 1).to(posemb.dtype)


@exportable.patch(
    f"{_MODULE}:window_partition",
    name="timm.sam_vit.window_partition",
    model="SAM ViT",
    upstream=("7ca2416d579f",),
)
def window_partition(x: torch.Tensor, window_size: int) -> tuple[torch.Tensor, Sequence[Size]]:
    """The padding's nested remainders make dynamo slow and leave size arithmetic in the graph."""
    return ops.padded_window_partition(x, window_size)


@exportable.patch(
    f"{_MODULE}:window_unpartition",
    name="timm.sam_vit.window_unpartition",
    model="SAM ViT",
    upstream=("caaad05ac3b8",),
)
def window_unpartition(
    windows: torch.Tensor, window_size: int, hw: Sequence[Size], pad_hw: Sequence[Size] | None
) -> torch.Tensor:
    """Dynamo decides at the example's size whether there is padding to remove."""
    return ops.padded_window_reverse(windows, window_size, hw if pad_hw is None else pad_hw, hw)
