"""Tensors made from sizes, such as `torch.tensor([height, width])`, that remember their sizes.

Reading a number back from a tensor freezes it under the tracer, and under dynamo gives a symbol of
which nothing is known. So each such tensor has an array of the sizes beside it.
"""

import functools
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from exportable.capture.traced_float import is_traced_size
from exportable.torch_internals import write_count

_known = WeakIdKeyDictionary()


def leaves(data: Any) -> list[Any]:
    """The numbers in nested lists."""
    return [x for item in data for x in leaves(item)] if isinstance(data, (list, tuple)) else [data]


def is_number(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.ndim == 0
    return isinstance(value, (int, float, torch.SymInt, torch.SymFloat, torch.SymBool))


def is_plain_key(key: Any) -> bool:
    """Whether `key` picks the same elements from an array as from a tensor."""
    parts = key if isinstance(key, tuple) else (key,)
    bounds = (
        b for p in parts for b in ((p.start, p.stop, p.step) if isinstance(p, slice) else [p])
    )
    return all(bound is None or bound is ... or type(bound) is int for bound in bounds)


def nested_shape(data: Any) -> tuple[int, ...] | None:
    """The shape of nested lists, or `None` if they are ragged or empty."""
    if not isinstance(data, (list, tuple)):
        return ()
    shapes = set(map(nested_shape, data))
    inner = shapes.pop() if len(shapes) == 1 else None
    return None if inner is None else (len(data), *inner)


def inferred_dtype(data: Any) -> torch.dtype:
    """The type of `torch.tensor(data)`, for nested lists of plain, traced or symbolic numbers."""
    return functools.reduce(torch.promote_types, map(_dtype_of, leaves(data)), torch.bool)


def _dtype_of(number: Any) -> torch.dtype:
    if isinstance(number, torch.Tensor):
        return number.dtype
    if isinstance(number, (float, torch.SymFloat)):
        return torch.get_default_dtype()
    return torch.bool if isinstance(number, (bool, torch.SymBool)) else torch.int64


def as_array(sizes: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    array = np.empty(len(sizes), dtype=object)
    for i, size in enumerate(sizes):
        array[i] = size
    return array.reshape(shape)


def remember(x: torch.Tensor, sizes: Any) -> None:
    """Note that `x` holds `sizes`: one size, or an array of them."""
    if x.dtype in (torch.int32, torch.int64):
        _known[x] = (
            (sizes if isinstance(sizes, np.ndarray) else as_array([sizes], ())),
            write_count(x),
        )


def sizes_in(x: Any) -> np.ndarray | None:
    """The sizes that `x` holds, if it was made from sizes and has not been written to since."""
    if isinstance(x, torch.Tensor) and x in _known:
        sizes, writes = _known[x]
        return sizes if writes == write_count(x) else None
    return None


def as_operand(value: Any) -> np.ndarray | None:
    """An integer, a size or a tensor of known sizes, as an array."""
    if (sizes := sizes_in(value)) is not None:
        return sizes
    return as_array([value], ()) if type(value) is int or is_traced_size(value) else None


def mentions_sizes(argument: Any) -> bool:
    """Whether `with_sizes` has anything to replace."""
    if not _known:
        return False
    if isinstance(argument, slice):
        argument = [argument.start, argument.stop, argument.step]
    if type(argument) in (list, tuple):
        return any(map(mentions_sizes, argument))
    return with_sizes(argument) is not argument


def with_sizes(argument: Any) -> Any:
    """`argument` with each 0-d tensor of a known size replaced by that size."""
    if isinstance(argument, slice):
        return slice(*with_sizes((argument.start, argument.stop, argument.step)))
    if type(argument) in (list, tuple):
        return type(argument)(map(with_sizes, argument))
    sizes = sizes_in(argument)
    return sizes.item() if sizes is not None and sizes.ndim == 0 else argument
