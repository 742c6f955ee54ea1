"""Decomposed relative positions, as MViTv2, ViTDet and SAM add them to attention.

Each axis of the token grid has a table with one row for each offset between a query and a key.
The logit of a query and a key gains, for each axis, the query's dot product with that row.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from exportable.capture.plain_nodes import constant, zero_padded
from exportable.capture.sizes import Size, fixed, is_static, settle, shape_of, size_max, size_tensor


def relative_position_table(q_size: Size, k_size: Size, table: torch.Tensor) -> torch.Tensor:
    """The row of `table` for each pair of a query and a key position along one axis.

    This is SAM's `get_rel_pos`, for sizes that may vary. `table` is `(length, channels)`, and is
    resized linearly to `2 * max(q_size, k_size) - 1` rows. If the two sizes differ, the positions
    of the shorter are spread over the longer. Returns `(q_size, k_size, channels)`.
    """
    table = resized_table(table, q_size, k_size)
    return F.embedding(offset_rows(q_size, k_size, table.device), table)


def add_decomposed_relative_positions(
    attn: torch.Tensor,
    q: torch.Tensor,
    table_h: torch.Tensor,
    table_w: torch.Tensor,
    q_size: Sequence[Size],
    k_size: Sequence[Size],
) -> torch.Tensor:
    """Attention logits plus the relative position terms of the height and the width.

    This is SAM's `add_decomposed_rel_pos`, for sizes that may vary. With `q_size = (q_h, q_w)` and
    `k_size = (k_h, k_w)`, `attn` and the result are `(batch, q_h * q_w, k_h * k_w)`, and `q` is
    `(batch, q_h * q_w, channels)`. The tables are as for `relative_position_table`.
    """
    if len(q_size) != 2 or len(k_size) != 2:
        raise ValueError(
            f"q_size and k_size must each be (height, width), got {len(q_size)} and "
            f"{len(k_size)} sizes"
        )
    tables = list(map(relative_position_table, q_size, k_size, (table_h, table_w)))
    along_h, along_w = axis_terms(q, tables, q_size)
    k_h, k_w = map(settle, k_size)
    logits = attn.reshape(-1, k_h, k_w) + along_h.reshape(-1, k_h, 1) + along_w.reshape(-1, 1, k_w)
    return logits.reshape(*shape_of(q)[:-1], k_h * k_w).contiguous()


def resized_table(table: torch.Tensor, q_size: Size, k_size: Size) -> torch.Tensor:
    """`table`, `(length, channels)`, with one row for each offset that the two sizes allow."""
    if table.dim() != 2:
        raise ValueError(f"a position table must be (length, channels), got {table.dim()} axes")
    longer = settle(q_size) if q_size is k_size else size_max(settle(q_size), settle(k_size))
    wanted, length = 2 * longer - 1, shape_of(table)[0]
    if isinstance(table, torch.nn.Parameter):
        length = fixed(length)
    if is_static(wanted, length) and wanted == length:
        return table
    # Resizing to the same length changes nothing, so a size that varies needs no branch.
    return F.interpolate(table.t()[None], size=(wanted,), mode="linear")[0].t()


def offset_rows(
    q_size: Size, k_size: Size, device: torch.device, *, keys_from_end: bool = False
) -> torch.Tensor:
    """The table row of each query and key, `(q_size, k_size)`.

    When neither size divides the other, the libraries truncate a float32 sum, so its rounding
    decides the row. SAM and timm add the last key's position at the end; torchvision counts keys
    back from the last one, which is `keys_from_end`.
    """
    same = q_size is k_size
    q_size, k_size = settle(q_size), settle(k_size)
    queries: Any
    keys: Any
    if static := is_static(q_size, k_size):
        queries, keys = (np.arange(size, dtype=np.float32) for size in (q_size, k_size))
        longer = max(q_size, k_size)
    else:
        queries, keys = (torch.arange(size, device=device) for size in (q_size, k_size))
        if same:
            return queries[:, None] + (k_size - 1 - keys)
        queries, keys = queries.float(), keys.float()
        q_size, k_size = (size_tensor(size, device).float() for size in (q_size, k_size))
        longer = torch.maximum(q_size, k_size)
    rows = queries[:, None] * (longer / q_size)
    if keys_from_end:
        rows = rows + (k_size - 1 - keys) * (longer / k_size)
    else:
        rows = rows - keys * (longer / k_size) + (k_size - 1) * longer / k_size
    return constant(rows, torch.int64, device) if static else rows.long()


def one_hot_positions(size: Sequence[Size], like: torch.Tensor, prefix: int) -> torch.Tensor:
    """`(prefix + prod(size), sum(size))`: rows of zeros, then each cell's coordinates, one-hot."""
    if is_static(*size):
        cells = np.indices(size).reshape(len(size), -1)
        codes = np.hstack([np.eye(n)[along] for n, along in zip(size, cells, strict=True)])
        return constant(np.pad(codes, ((prefix, 0), (0, 0))), like.dtype, like.device)
    parts = []
    for axis, n in enumerate(size):
        steps = torch.arange(n, device=like.device)
        column = steps.reshape(-1, *[1] * (len(size) - axis))
        parts.append((column == steps).to(like.dtype).expand(*size, n))
    return zero_padded(torch.cat(parts, -1).flatten(0, -2), 0, prefix, 0)


def axis_terms(
    q: torch.Tensor, tables: Sequence[torch.Tensor], q_size: Sequence[Size]
) -> list[torch.Tensor]:
    """Each query's product with the rows for its position, along each axis.

    `q` is `(..., prod(q_size), channels)`, and `tables[i]` is `(q_size[i], k_i, channels)`. Term
    `i` holds `k_i` values for each query, in the order of `q`; the caller gives it its shape.
    """
    sizes = [settle(size) for size in q_size]
    channels = shape_of(q)[-1]
    terms = []
    for axis, table in enumerate(tables[:-1]):
        lines = q.reshape(-1, sizes[axis], math.prod(sizes[axis + 1 :]), channels)
        terms.append(lines @ table.transpose(1, 2))
    # Along the last axis neighbours use different rows, so that axis becomes the batch.
    columns = q.reshape(-1, sizes[-1], channels).transpose(0, 1)
    return [*terms, (columns @ tables[-1].transpose(1, 2)).transpose(0, 1)]
