"""timm's MViTv2 image models."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

import exportable
from exportable.capture.sizes import Size, shape_of
from exportable.ops.attention.pooled import (
    as_tokens,
    attend,
    merge_heads,
    pool_tokens,
    position_factors,
    split_heads,
    widened,
)
from exportable.ops.attention.relative_positions import offset_rows


@exportable.patch(
    "timm.models.mvitv2:MultiScaleAttention.forward",
    name="timm.mvitv2.attention",
    model="MViTv2",
    upstream=("da93180ce521",),
    inlines=("reshape_pre_pool", "reshape_post_pool", "cal_rel_pos_type"),
)
def attention(
    self: Any, x: torch.Tensor, feat_size: Sequence[Size]
) -> tuple[torch.Tensor, list[Size]]:
    """Writing relative positions into the logits exports as ScatterND, at the example's sizes.

    Here the positions become extra channels of the queries and keys, so one matrix product gives
    the finished logits.
    """
    prefix = int(self.has_cls_token)

    def pooled(x: torch.Tensor, pool: Any, norm: Any) -> tuple[torch.Tensor, Sequence[Size]]:
        x, size = (x, feat_size) if pool is None else pool_tokens(x, feat_size, pool, prefix)
        return x if norm is None else norm(x), size

    q, k, v = split_heads(self.qkv(x), self.num_heads, self.head_dim)
    q, q_size = pooled(q, self.pool_q, self.norm_q)
    k, k_size = pooled(k, self.pool_k, self.norm_k)
    v, _ = pooled(v, self.pool_v, self.norm_v)

    queries, keys = q, k * self.scale
    if self.rel_pos_type == "spatial":
        factors = _factors(q, (self.rel_pos_h, self.rel_pos_w), q_size, k_size, prefix)
        queries, keys = widened(q, keys, *factors)
    x = attend(queries, keys, v)
    return self.proj(merge_heads(x + q if self.residual_pooling else x)), list(q_size)


@exportable.patch(
    "timm.models.mvitv2:cal_rel_pos_type",
    name="timm.mvitv2.relative_positions",
    model="MViTv2",
    upstream=("d0805938a104",),
)
def relative_positions(
    attn: torch.Tensor,
    q: torch.Tensor,
    has_cls_token: bool,
    q_size: Sequence[Size],
    k_size: Sequence[Size],
    rel_pos_h: torch.Tensor,
    rel_pos_w: torch.Tensor,
) -> torch.Tensor:
    """Writing relative positions into the logits exports as ScatterND, at the example's sizes.

    For attention layers with a `forward` of their own.
    """
    terms, positions = _factors(q, (rel_pos_h, rel_pos_w), q_size, k_size, int(has_cls_token))
    return attn + terms @ positions.t()


@exportable.patch(
    "timm.models.mvitv2:PatchEmbed.forward",
    name="timm.mvitv2.patch_embedding",
    model="MViTv2",
    upstream=("b48f57026799",),
)
def patch_embedding(self: Any, x: torch.Tensor) -> tuple[torch.Tensor, Sequence[Size]]:
    """The tracer reads the grid's size in the graph even when no size can vary."""
    grid = self.proj(x)
    return as_tokens(grid), shape_of(grid)[2:]


def _factors(
    q: torch.Tensor,
    tables: Sequence[torch.Tensor],
    q_size: Sequence[Size],
    k_size: Sequence[Size],
    prefix: int,
) -> tuple[torch.Tensor, torch.Tensor]:
    # Unlike SAM and torchvision, timm never resizes these tables.
    rows = [
        F.embedding(offset_rows(queries, keys, q.device), table)
        for table, queries, keys in zip(tables, q_size, k_size, strict=True)
    ]
    return position_factors(q, rows, q_size, k_size, prefix)
