"""torchvision's MViT and MViTv2 video models."""

import sys
from typing import Any

import torch
import torch.nn.functional as F

import exportable
from exportable.capture.sizes import Size, fixed, shape_of
from exportable.ops.attention.pooled import (
    as_tokens,
    attend,
    merge_heads,
    pool_tokens,
    position_factors,
    split_heads,
    widened,
)
from exportable.ops.attention.relative_positions import offset_rows, resized_table
from exportable.patches._modules import runs_as

Grid = tuple[Size, ...]


@exportable.patch(
    "torchvision.models.video.mvit:MultiscaleAttention.forward",
    name="torchvision.mvit.attention",
    model="MViT",
    upstream=("55c11d699c14",),
    inlines=("_add_rel_pos", "_interpolate", "_add_shortcut"),
)
def attention(self: Any, x: torch.Tensor, thw: Grid) -> tuple[torch.Tensor, Grid]:
    """Adding relative positions to a slice of the logits exports as ScatterND with huge indices.

    The tracer runs out of memory on them. Here the positions become extra channels of the queries
    and keys, so one matrix product gives the finished logits.
    """
    q, k, v = split_heads(self.qkv(x), self.num_heads, self.head_dim)
    k, k_size = (k, thw) if self.pool_k is None else self.pool_k(k, thw)
    v, _ = (v, thw) if self.pool_v is None else self.pool_v(v, thw)
    q, q_size = (q, thw) if self.pool_q is None else self.pool_q(q, thw)

    queries, keys = q, k * self.scaler
    tables = [self.rel_pos_t, self.rel_pos_h, self.rel_pos_w]
    if all(table is not None for table in tables):
        tables = list(map(_rows, tables, q_size, k_size))
        queries, keys = widened(q, keys, *position_factors(q, tables, q_size, k_size, prefix=1))
    x = attend(queries, keys, v)

    if self.residual_pool and self.residual_with_cls_embed:
        x = x + q
    elif self.residual_pool:
        x = torch.cat([x[:, :, :1], x[:, :, 1:] + q[:, :, 1:]], 2)
    return self.project(merge_heads(x)), q_size


def _rows(table: torch.Tensor, q_size: Size, k_size: Size) -> torch.Tensor:
    rows = offset_rows(q_size, k_size, table.device, keys_from_end=True)
    return F.embedding(rows, resized_table(table, q_size, k_size))


@exportable.patch(
    "torchvision.models.video.mvit:Pool.forward",
    name="torchvision.mvit.pool",
    model="MViT",
    upstream=("8baf90ac4df9",),
    inlines=("_unsqueeze", "_squeeze"),
)
def pool(self: Any, x: torch.Tensor, thw: Grid) -> tuple[torch.Tensor, Grid]:
    """The tracer exports the final `squeeze` as an If node that fails in onnxruntime."""
    if x.dim() not in (3, 4):
        return NotImplemented
    if self.norm_act is None:
        return pool_tokens(x, thw, self.pool, prefix=1)
    if self.norm_before_pool:
        return pool_tokens(x, thw, lambda grid: self.pool(self.norm_act(grid)), prefix=1)
    pooled, size = pool_tokens(x, thw, self.pool, prefix=1)
    return self.norm_act(pooled) if x.dim() == 4 else self.norm_act(pooled[:, None])[:, 0], size


@exportable.patch(
    "torchvision.models.video.mvit:PositionalEncoding.forward",
    name="torchvision.mvit.positions",
    model="MViT",
    upstream=("807762c22473",),
)
def positions(self: Any, x: torch.Tensor) -> torch.Tensor:
    """The sum of the spatial and temporal tables may be stored in the file, once for each frame."""
    first, channels = self.class_token, fixed(x.shape[2])
    if all(table is not None for table in (self.spatial_pos, self.temporal_pos, self.class_pos)):
        cells = self.spatial_size[0] * self.spatial_size[1]
        frames = x.reshape(-1, self.temporal_size, cells, channels)
        frames = frames + self.temporal_pos[:, None] + self.spatial_pos
        x = frames.reshape(-1, self.temporal_size * cells, channels)
        first = first + self.class_pos
    return torch.cat([first.expand(shape_of(x)[0], 1, channels), x], 1)


@exportable.patch(
    "torchvision.models.video.mvit:MViT.forward",
    name="torchvision.mvit.class_token",
    model="MViT",
    upstream=("edbd4ba19b78",),
    inlines=("_unsqueeze", "MultiscaleBlock.forward"),
)
def class_token(self: Any, x: torch.Tensor) -> torch.Tensor:
    """The last block's MLP runs on every token, and the classifier reads only the class token."""
    *blocks, last = self.blocks
    norms = [self.norm, getattr(last, "norm1", None), getattr(last, "norm2", None)]
    per_token = all(runs_as(norm, torch.nn.LayerNorm) for norm in norms)
    stock = runs_as(last, sys.modules["torchvision.models.video.mvit"].MultiscaleBlock)
    if not (per_token and stock and x.dim() in (4, 5)):
        return NotImplemented
    x = self.pos_encoding(as_tokens(self.conv_proj(x if x.dim() == 5 else x[:, :, None])))
    thw = (self.pos_encoding.temporal_size, *self.pos_encoding.spatial_size)
    for block in blocks:
        x, thw = block(x, thw)

    normed = last.norm1(x)
    attended = last.attn(normed, thw)[0][:, :1]
    early = last.project is not None and last.proj_after_attn
    x = last.project(normed[:, :1]) if early else x[:, :1]  # pooling passes the class token on
    x = x + last.stochastic_depth(attended)
    normed = last.norm2(x)
    x = x if early or last.project is None else last.project(normed)
    x = x + last.stochastic_depth(last.mlp(normed))
    return self.head(self.norm(x)[:, 0])
