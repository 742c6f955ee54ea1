"""Cutting a tensor into pieces whose lengths vary."""

import itertools
from typing import Any

from torch import Tensor

from exportable.capture.computed_sizes import split_by
from exportable.capture.sizes import ceil_div, example_value, fixed, is_static, settle, shape_of
from exportable.ops.operators.indices import sliced
from exportable.ops.operators.size_tensors import sizes_in, with_sizes

from ._support import dynamo, named, operator_patch, tracer


@operator_patch("split", *named("split split_with_sizes"))
def split(
    input: Tensor, split_size: Any = None, dim: int = 0, *, split_size_or_sections: Any = None
) -> Any:
    """The tracer freezes lengths that are in a tensor. Given one length that varies, it drops the
    pieces beyond the example's count: the graph now fails there instead. Along an axis that
    varies, its graph fails if the last piece is shorter than the others.

    Dynamo makes a sequence of lengths that vary, on which its optimiser may raise.
    """
    lengths = settle(split_size_or_sections if split_size is None else split_size)
    if is_static(lengths) and not _ends_short(input, lengths, dim):
        return NotImplemented
    if isinstance(lengths, Tensor) and lengths.ndim:
        known = sizes_in(lengths)
        return input.split(list(lengths.unbind() if known is None else known), dim)
    if isinstance(lengths, list):
        return tuple(split_by(input, with_sizes(lengths), dim))
    total, step = example_value(input.shape[dim]), example_value(lengths)
    if not total or not step:
        return NotImplemented
    whole = ceil_div(total, step) - 1
    last = input.shape[dim] - whole * lengths
    if tracer():  # an index past the end is the one check that no optimiser removes
        last = last.reshape(1).index_select(0, (last > lengths).long().reshape(1)).reshape(())
    elif not 0 < last <= lengths:  # true of the example, and a guard for diagnosis to see
        return NotImplemented
    return tuple(split_by(input, [*[lengths] * whole, last], dim))


def _ends_short(x: Tensor, length: Any, dim: int) -> bool:
    if not (tracer() and type(length) is int and length > 0) or is_static(shape_of(x)[dim]):
        return False
    return fixed(x.shape[dim]) % length != 0


@operator_patch("chunk", *named("chunk"), when=dynamo)
def chunk(input: Tensor, chunks: int, dim: int = 0) -> Any:
    """Along an axis that varies, dynamo makes a sequence, on which its optimiser raises."""
    if not input.ndim or not is_static(chunks) or chunks < 1:
        return NotImplemented
    return split(input, ceil_div(input.shape[dim], chunks), dim)


@operator_patch("tensor_split", *named("tensor_split"))
def tensor_split(input: Tensor, sections: Any, dim: int = 0) -> Any:
    """Along an axis that varies, dynamo keeps the example's remainder. The tracer's graph fails
    on a cut that is computed from a size.
    """
    if tracer() and isinstance(sections, (list, tuple)) and not is_static(sections):
        cuts = itertools.pairwise([None, *settle(sections), None])
        return tuple(sliced(input, dim, start, stop) for start, stop in cuts)
    if tracer() or not input.ndim or is_static(input.shape[dim]):
        return NotImplemented
    if type(sections) is not int or sections < 1:
        return NotImplemented
    lengths = [ceil_div(input.shape[dim] - index, sections) for index in range(sections)]
    return tuple(split_by(input, lengths, dim))
