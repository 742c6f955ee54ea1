"""`x[key] = value` as a new tensor: Concat for slices and Where for masks, not ScatterND."""

from typing import Any

import torch

from exportable.capture.sizes import is_static, settle, shape_of
from exportable.ops.operators.indices import as_scalar, cast, operand, sliced, take, trailed

_ALL = slice(None)


def parse_key(x: torch.Tensor, key: Any) -> list[Any] | None:
    """`key` as integers, slices, index tensors and `None`, or `None` if it has anything else.

    The items cover the axes of `x` in order; a mask covers as many as it has.
    """
    if isinstance(key, list) and not all(isinstance(item, int) for item in key):
        return None
    items = []
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, list) and item and all(isinstance(i, int) for i in item):
            item = torch.tensor(item, device=x.device)
        if isinstance(item, slice):
            item = slice(*settle((item.start, item.stop, item.step)))
        elif isinstance(item, torch.Tensor):
            if item.dtype not in (torch.int32, torch.int64) and not (is_mask(item) and item.ndim):
                return None
        elif isinstance(item, bool) or not (
            item is None or item is ... or isinstance(item, (int, torch.SymInt))
        ):
            return None
        items.append(item)
    free = x.ndim - sum(map(_axes_covered, items))
    dots = [i for i, item in enumerate(items) if item is ...] or [len(items)]
    if free < 0 or len(dots) > 1:
        return None
    return [*items[: dots[0]], *[_ALL] * free, *items[dots[0] + 1 :]]


def is_mask(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and item.dtype == torch.bool


def is_advanced(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and item.ndim > 0


def is_whole(item: Any) -> bool:
    if not isinstance(item, slice) or not is_static(item.start, item.stop, item.step):
        return False
    return item.start in (None, 0) and item.stop is None and item.step in (None, 1)


def _axes_covered(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if is_mask(item) else 1


def selects_by_where(items: list[Any], value: Any) -> bool:
    """Whether there is one mask, and the value is the same for each place that it selects."""
    advanced = [i for i, item in enumerate(items) if is_advanced(item)]
    if len(advanced) != 1 or not is_mask(items[advanced[0]]):
        return False
    after = sum(item is None or isinstance(item, slice) for item in items[advanced[0] + 1 :])
    return not isinstance(value, torch.Tensor) or value.ndim <= after


def assigned(x: torch.Tensor, items: list[Any], value: Any) -> torch.Tensor:
    """A copy of `x` with `x[items] = value`, for `items` from `parse_key`."""
    by_where = selects_by_where(items, value)
    if isinstance(value, torch.Tensor):
        value = cast(value, x.dtype)
    else:
        value = as_scalar(value, x.dtype, x.device)

    # Torch applies integers and slices first, and then index tensors to what is left.
    basic: list[Any] = []
    indices, rank = {}, 0
    for item in items:
        if is_advanced(item):
            indices[rank] = item
        covered = _axes_covered(item) if is_advanced(item) else 1
        basic += [_ALL] * covered if is_advanced(item) else [item]
        rank += covered if is_advanced(item) or item is None or isinstance(item, slice) else 0
    region = x if all(map(is_whole, basic)) else x[tuple(basic)]

    if by_where:
        ((axis, mask),) = indices.items()
        value = _chosen(trailed(mask, rank - axis - mask.ndim), value, region)
    elif indices:
        value = _scattered(region, indices, value)
    else:
        value = _without_leading_ones(value, rank).expand_as(region)
    if not all(isinstance(item, slice) for item in basic):
        value = value[tuple(map(_to_source_axis, basic))]
    return _spliced(x, [item for item in basic if item is not None], value, 0)


def _to_source_axis(item: Any) -> Any:
    """The index that undoes what `item` did to the rank."""
    return 0 if item is None else _ALL if isinstance(item, slice) else None


def _without_leading_ones(value: torch.Tensor, rank: int) -> torch.Tensor:
    return value[(0,) * (value.ndim - rank)] if value.ndim > rank else value


def _chosen(mask: torch.Tensor, value: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    if x.dtype == torch.bool:  # onnxruntime's Where takes no booleans
        return (mask & value) | (~mask & x)
    return torch.where(mask, value, x)


def _scattered(
    x: torch.Tensor, indices: dict[int, torch.Tensor], value: torch.Tensor
) -> torch.Tensor:
    """`index_put` with the masks resolved and the value broadcast, which the exporters omit."""
    places: dict[int, torch.Tensor] = {}
    for axis, index in indices.items():
        columns = index.nonzero().unbind(1) if is_mask(index) else (cast(index, torch.int64),)
        places.update(enumerate(columns, axis))
    axes = list(places)
    columns = torch.broadcast_tensors(*places.values())
    order = [*axes, *(axis for axis in range(x.ndim) if axis not in places)]
    moved = x if order == sorted(order) else x.permute(order)
    chosen, rest = columns[0].shape, moved.shape[len(axes) :]
    # The selected axes stay in place if the indices are adjacent, and come first if not.
    at = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    value = _without_leading_ones(value, len(chosen) + len(rest))
    value = value.expand(*rest[:at], *chosen, *rest[at:])
    if at:
        end = at + len(chosen)
        value = value.permute(*range(at, end), *range(at), *range(end, value.ndim))
    result = moved.index_put(tuple(columns), value)
    return result if moved is x else result.permute([order.index(i) for i in range(x.ndim)])


def _spliced(x: torch.Tensor, items: list[Any], value: torch.Tensor, axis: int) -> torch.Tensor:
    """`x` with `value`, of the same rank, in place of the block that `items[axis:]` picks."""
    if all(map(is_whole, items[axis:])):
        return value
    item = items[axis]
    if is_whole(item):
        return _spliced(x, items, value, axis + 1)
    size = shape_of(x)[axis]
    if not isinstance(item, slice):
        start = item % size if is_static(size) or not is_static(item) else item
        item = slice(start, None if is_static(start) and start == -1 else start + 1)
    start, stop, step = item.start, item.stop, item.step
    if is_static(size, start, stop, step):
        start, stop, step = item.indices(size)
        stop = None if stop == size else max(start, stop)
    old = sliced(x, axis, start, stop, step)
    value = _spliced(old, items, value, axis + 1)

    if not (is_static(step) and step in (None, 1)):
        source = torch.arange(size, device=x.device)
        targets = source[start:stop:step]
        fresh = torch.arange(targets.shape[0], device=x.device) + operand(size, x)
        return take(torch.cat([x, value], axis), axis, source.scatter(0, targets, fresh))

    from_the_start = is_static(start) and not start
    pieces = [value] if from_the_start else [sliced(x, axis, None, start), value]
    if stop is not None:
        if from_the_start or (is_static(start, stop) and (0 < start <= stop or start <= stop < 0)):
            pieces.append(sliced(x, axis, stop, None))
        else:  # the slice may be empty, with its stop before its start
            pieces.append(sliced(sliced(x, axis, start, None), axis, old.shape[axis], None))
    return torch.cat(pieces, axis)
