"""Operators that repeat or look up by index."""

import itertools
from typing import Any

import torch
from torch import Tensor

from exportable.capture.computed_sizes import size_from
from exportable.capture.sizes import is_static, size_tensor
from exportable.ops.operators.indices import sliced, take
from exportable.torch_internals import untraced

from ._support import aten_patch, dynamo, operator_patch, tracer
from .scattering import accumulates
from .sorting import searchsorted


@aten_patch("repeat_interleave")
def repeat_interleave(
    input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: Any = None
) -> Any:
    """Dynamo repeats nothing when the count is computed from a size. The tracer fails on counts in
    a tensor, and after `dim=-1` it takes every later -1 for that axis.
    """
    if repeats is None:
        input, repeats = torch.arange(input.shape[0], device=input.device).to(input.dtype), input
    elif dynamo() and is_static(repeats) and output_size is None:
        return NotImplemented
    x = input.reshape(-1) if dim is None else input
    axis = (dim or 0) % x.ndim
    if not isinstance(repeats, Tensor) or (tracer() and not repeats.ndim):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        copies = x.unsqueeze(axis + 1).expand(*before, size, repeats, *after)
        return copies.reshape(*before, size * repeats, *after)
    if not accumulates():
        return x.repeat_interleave(repeats, axis)
    counts = repeats.long().expand(x.shape[axis])
    total = size_from(counts.sum()) if output_size is None else output_size
    marks = counts.new_zeros(total + 1).scatter_add(0, counts.cumsum(0), torch.ones_like(counts))
    return take(x, axis, marks.cumsum(0).narrow(0, 0, total))


@operator_patch("bucketize", torch.bucketize, when=dynamo)
def bucketize(
    input: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Any:
    """Dynamo's search takes as many steps as the example's number of boundaries needs."""
    if not isinstance(input, Tensor) or is_static(*boundaries.shape):
        return NotImplemented
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@aten_patch("take_along_dim")
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """The tracer has no translation, and dynamo's freezes the sizes."""
    if dim is None:
        return take(input.reshape(-1), 0, indices.reshape(-1))
    axis = dim % input.ndim
    common = (sliced(indices, axis, 0, 1) + sliced(input, axis, 0, 1).long()).shape
    x, index = (
        y.expand(*common[:axis], y.shape[axis], *common[axis + 1 :]) for y in (input, indices)
    )
    return x.gather(axis, index % size_tensor(x.shape[axis], x.device))


@aten_patch("narrow", when=dynamo)
def narrow(input: Tensor, dim: int, start: Any, length: Any) -> Any:
    """Dynamo fails on a start that is in a tensor."""
    if not isinstance(start, Tensor):
        return NotImplemented
    return take(input, dim, torch.arange(length, device=input.device) + start.to(input.device))


@aten_patch("combinations", when=dynamo)
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Any:
    """Dynamo has no translation."""
    if r < 1:
        return NotImplemented
    places = torch.arange(input.shape[0], device=input.device)
    grids = torch.meshgrid([places] * r, indexing="ij")
    rising = grids[0] >= 0
    for earlier, later in itertools.pairwise(grids):
        rising = rising & (earlier <= later if with_replacement else earlier < later)
    return take(input, 0, rising.nonzero())


@aten_patch("argwhere", when=tracer)
def argwhere(input: Tensor) -> Tensor:
    """The tracer knows it only as `nonzero`."""
    return input.nonzero()


@aten_patch("masked_select")
def masked_select(input: Tensor, mask: Tensor) -> Any:
    """Dynamo has no translation. The tracer's graph does not load if the mask has more axes."""
    if tracer() and mask.ndim <= input.ndim:
        return NotImplemented
    x, chosen = torch.broadcast_tensors(input, mask)
    return take(x.reshape(-1), 0, chosen.reshape(-1).nonzero()[:, 0])


@operator_patch("negative_indices", Tensor.__getitem__, when=tracer)
def negative_indices(input: Tensor, key: Any) -> Any:
    """With several index tensors, as in `x[rows, columns]`, the tracer misreads negative entries.

    An index is mended only if it has a negative entry in the example.
    """
    items = list(key) if isinstance(key, tuple) else []
    lookups = [i for i, item in enumerate(items) if isinstance(item, Tensor) and item.ndim]
    are_whole = all(items[i].dtype in (torch.int32, torch.int64) for i in lookups)
    if len(lookups) < 2 or not are_whole or any(isinstance(item, bool) for item in items):
        return NotImplemented
    with untraced():
        negative = [i for i in lookups if (items[i] < 0).any()]
    for i in negative:
        if any(item is Ellipsis for item in items[:i]):
            axis = -sum(item is not None for item in items[i:])
        else:
            axis = sum(item is not None for item in items[:i])
        items[i] = items[i] % input.shape[axis]
    return input[tuple(items)] if negative else NotImplemented
