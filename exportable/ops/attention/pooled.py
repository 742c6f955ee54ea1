"""Attention over pooled token grids, as in MViT, with no write into the logits."""

import math
from collections.abc import Callable, Sequence

import torch

from exportable.capture.export_call import current_target
from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.capture.plain_nodes import zero_padded
from exportable.capture.sizes import Size, fixed, is_static, settle, shape_of
from exportable.ops.attention.fused import can_fuse, fused_heads
from exportable.ops.attention.relative_positions import (
    add_decomposed_relative_positions,
    axis_terms,
    one_hot_positions,
    relative_position_table,
)

# Past this, multiplying by the extra channels costs more than adding the terms to the logits.
_MOST_EXTRA_CHANNELS = 64


def as_tokens(grid: torch.Tensor) -> torch.Tensor:
    """`(batch, channels, *size)` as `(batch, prod(size), channels)`."""
    _, channels, *size = shape_of(grid)
    return grid.reshape(-1, fixed(channels), math.prod(size)).transpose(1, 2)


def pool_tokens(
    x: torch.Tensor,
    size: Sequence[Size],
    pool: Callable[[torch.Tensor], torch.Tensor],
    prefix: int,
) -> tuple[torch.Tensor, tuple[Size, ...]]:
    """Tokens with their grid pooled, and the grid's new size.

    `x` is `(batch, prefix + prod(size), channels)`, with or without a heads axis after the batch.
    `pool` takes and returns `(n, channels, *grid)`. The `prefix` class tokens pass through.
    """
    size = [settle(n) for n in size]
    heads, channels = [fixed(n) for n in x.shape[1:-2]], fixed(x.shape[-1])
    axes = range(1, len(size) + 1)
    grid = (x[..., prefix:, :] if prefix else x).reshape(-1, *size, channels)
    grid = pool(grid.permute(0, len(size) + 1, *axes))
    pooled = tuple(map(fixed if is_static(*size) else settle, grid.shape[2:]))
    grid = grid.permute(0, *(axis + 1 for axis in axes), 1)
    tokens = grid.reshape(-1, *heads, math.prod(pooled), channels)
    return torch.cat([x[..., :prefix, :], tokens], -2) if prefix else tokens, pooled


def position_factors(
    q: torch.Tensor,
    tables: Sequence[torch.Tensor],
    q_size: Sequence[Size],
    k_size: Sequence[Size],
    prefix: int,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Two factors, `terms @ positions.T`, of the decomposed relative position bias.

    `terms` has each query's term for every key coordinate, and `positions` has each key's
    coordinates, one-hot, which pick the terms out. The `prefix` class tokens have zeros in both.
    `q` is `(batch, heads, prefix + prod(q_size), channels)`, and `tables[i]` is
    `(q_size[i], k_size[i], channels)`.
    """
    q_size, k_size = [settle(n) for n in q_size], [settle(n) for n in k_size]
    leading = (-1, fixed(q.shape[1]), math.prod(q_size))
    terms = axis_terms(q[:, :, prefix:] if prefix else q, tables, q_size)
    terms = [term.reshape(*leading, n) for term, n in zip(terms, k_size, strict=True)]
    return zero_padded(torch.cat(terms, -1), 2, prefix, 0), one_hot_positions(k_size, q, prefix)


def widened(
    q: torch.Tensor, k: torch.Tensor, terms: torch.Tensor, positions: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """`q` and `k` with `position_factors` as extra channels, so that their product has the bias."""
    positions = positions.expand(shape_of(k)[0], fixed(k.shape[1]), *shape_of(positions))
    return torch.cat([q, terms], -1), torch.cat([k, positions], -1)


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """`softmax(q @ k.mT) @ v`, with no scale, for `(batch, heads, tokens, channels)` tensors."""
    if can_fuse(q):
        return fused_heads(q, k, v, fixed(v.shape[3]))
    if not current_target().cpu_only or q.dtype != torch.float32 or not can_emit():
        return _attend(q, k, v)
    # onnxruntime's fused kernel works through the logits in blocks that stay in the cache.
    heads = fixed(q.shape[1])
    q, k, v = (x.reshape(-1, *shape_of(x)[2:]) for x in (q, k, v))
    mixed = onnx_node(
        "com.microsoft::MultiHeadAttention",
        [q, k, v],
        {"num_heads": 1, "scale": 1.0},
        compute=_attend,
        shape=(*shape_of(q)[:2], fixed(v.shape[2])),
    )
    return mixed.reshape(-1, heads, shape_of(q)[1], fixed(v.shape[2]))


def attend_on_grid(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    tables: Sequence[torch.Tensor],
    size: Sequence[Size],
) -> torch.Tensor:
    """`attend` among the cells of one 2-D grid, with SAM's decomposed relative positions."""
    if can_fuse(q) or (is_static(*size) and sum(size) <= _MOST_EXTRA_CHANNELS):
        rows = list(map(relative_position_table, size, size, tables))
        return attend(*widened(q, k, *position_factors(q, rows, size, size, prefix=0)), v)
    table_h, table_w = tables
    logits = add_decomposed_relative_positions(
        q @ k.transpose(2, 3), q, table_h, table_w, size, size
    )
    return logits.softmax(-1) @ v


def attend_in_image(
    qkv: torch.Tensor, heads: int, tables: Sequence[torch.Tensor] | None, scale: float | None = None
) -> torch.Tensor:
    """SAM's attention: `(batch, height, width, 3 * n)` to `(batch, height, width, n)`."""
    (batch, *size, _), width = shape_of(qkv), fixed(qkv.shape[3]) // (3 * heads)
    q, k, v = split_heads(qkv.reshape(batch, size[0] * size[1], 3 * heads * width), heads, width)
    k = k * (width**-0.5 if scale is None else scale)
    mixed = attend(q, k, v) if tables is None else attend_on_grid(q, k, v, tables, size)
    return merge_heads(mixed).reshape(batch, *size, heads * width)


def _attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return (q @ k.transpose(-2, -1)).softmax(-1) @ v


def split_heads(qkv: torch.Tensor, heads: int, channels: int) -> tuple[torch.Tensor, ...]:
    """`(batch, tokens, 3 * heads * channels)` as three of `(batch, heads, tokens, channels)`."""
    grouped = qkv.reshape(-1, shape_of(qkv)[1], 3 * heads, channels).transpose(1, 2)
    return grouped.split([heads] * 3, 1)


def merge_heads(x: torch.Tensor) -> torch.Tensor:
    """`(batch, heads, tokens, channels)` as `(batch, tokens, heads * channels)`."""
    width = fixed(x.shape[1]) * fixed(x.shape[3])
    return x.transpose(1, 2).reshape(-1, shape_of(x)[2], width)
