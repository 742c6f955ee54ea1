"""`embedding` and `embedding_bag` under the tracer."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportable.capture.sizes import size_tensor
from exportable.ops.operators.indices import take

from ._support import operator_patch, tracer
from .scattering import accumulates


@operator_patch("embedding", F.embedding, when=tracer)
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    """The tracer refuses a negative `padding_idx`, and is wrong with `max_norm`. Rows are brought
    to that norm as they are read, and the table stays as it is.
    """
    if max_norm is None and (padding_idx is None or padding_idx >= 0):
        return NotImplemented
    rows = take(weight, 0, input)
    if max_norm is None:
        return rows
    norm = torch.linalg.vector_norm(rows, norm_type, -1, keepdim=True)
    return torch.where(norm > max_norm, rows * (max_norm / (norm + 1e-7)), rows)


@operator_patch("embedding_bag", F.embedding_bag, when=tracer)
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Any:
    """The tracer loops over the bags, refuses or ignores `padding_idx`, and is wrong with
    `max_norm`.
    """
    if not accumulates(since=18 if mode == "max" else 16) or (offsets is None) != (input.ndim == 2):
        return NotImplemented
    ids = input.reshape(-1).long()
    places = torch.arange(ids.shape[0], device=ids.device)
    if offsets is None:
        count, bags = input.shape[0], places // input.shape[1]
    else:
        count = offsets.shape[0] - int(include_last_offset)
        starts = offsets.long()
        marks = ids.new_zeros(ids.shape[0] + 1).scatter_add(0, starts, torch.ones_like(starts))
        bags = marks.cumsum(0)[:-1] - 1
    if padding_idx is not None:  # into a spare bag, which is dropped
        spare = size_tensor(count, ids.device)
        bags = torch.where(
            ids == padding_idx % size_tensor(weight.shape[0], ids.device), spare, bags
        )
    rows = F.embedding(ids, weight, None, max_norm, norm_type)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    empty, reduce = rows.new_zeros(count + 1, rows.shape[1]), "amax" if mode == "max" else mode
    index = bags[:, None].expand_as(rows)
    return empty.scatter_reduce(0, index, rows, reduce, include_self=False)[:-1]
