"""Pooling whose windows depend on sizes that vary.

ONNX fixes a pooling kernel in an attribute, so the windows are gathered, one axis at a time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from exportable.capture.sizes import Size, ceil_div, is_static, shape_of, size_min
from exportable.capture.trace import is_size_of
from exportable.ops.operators.indices import cast, operand, product, take, trailed, wide


class Windows(NamedTuple):
    """The windows along one axis, all padded to one length by repeating a member."""

    #: `(windows, length)` positions, or `None` for one window that is the whole axis.
    members: torch.Tensor | None
    #: Which of those positions count, or `None` if all do.
    valid: torch.Tensor | None = None
    #: `(windows,)`: what to divide each sum by, or `None` for the length.
    divisor: torch.Tensor | None = None


def adaptive_windows(x: torch.Tensor, axis: int, count: Size | None) -> Windows | None:
    """The windows that split `axis` into `count` parts, or `None` if it stays as it is."""
    if count is None or is_size_of(count, x, axis):
        return None
    if is_static(count) and count == 1:
        return Windows(None)
    size = shape_of(x)[axis]
    n, m = operand(size, x), operand(count, x)
    cell = torch.arange(count, device=x.device)[:, None]
    start, stop = cell * n // m, ceil_div((cell + 1) * n, m)
    index = start + torch.arange(size // count + 2, device=x.device)
    valid = index < stop
    return Windows(torch.where(valid, index, start), valid, (stop - start)[:, 0])


def sliding_windows(
    x: torch.Tensor,
    axis: int,
    kernel: Size,
    stride: Size,
    padding: Size,
    dilation: Size = 1,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Windows | None:
    """The windows of `F.avg_pool` and `F.max_pool` along `axis`, or `None` if it stays as it is."""
    plain = is_static(padding, dilation) and (padding, dilation) == (0, 1)
    if plain and is_static(kernel, stride) and kernel == stride == 1:
        return None
    if plain and is_size_of(kernel, x, axis):
        return Windows(None)
    size = shape_of(x)[axis]
    room = size + 2 * padding - dilation * (kernel - 1) - 1
    count = room // stride + 1
    if ceil_mode:  # the last window must start inside the input
        count = size_min(ceil_div(room, stride) + 1, ceil_div(size + padding, stride))
    n, stride, padding, dilation = (operand(v, x) for v in (size, stride, padding, dilation))
    start = torch.arange(count, device=x.device)[:, None] * stride - padding
    index = start + torch.arange(kernel, device=x.device) * dilation
    if plain and not ceil_mode:
        return Windows(index)
    valid = (index >= 0) & (index < n)
    divisor = (index < n + padding if count_include_pad else valid).long().sum(1)
    first = torch.where(start < 0, start % dilation, start)
    return Windows(torch.where(valid, index, first), valid, divisor)


def average(
    x: torch.Tensor, windows: Sequence[Windows | None], divisor: Size | None = None
) -> torch.Tensor:
    """The mean of each window over the last `len(windows)` axes, or its sum over `divisor`."""
    y = cast(x, wide(x.dtype))
    reduce = torch.mean if divisor is None else torch.sum
    if whole := _whole_axes(x, windows):
        y = reduce(y, whole, keepdim=True)
    for axis, window in enumerate(windows, x.ndim - len(windows)):
        if window is None or window.members is None:
            continue
        y, after = take(y, axis, window.members), x.ndim - 1 - axis
        if window.valid is None or window.divisor is None:
            y = reduce(y, axis + 1)
            continue
        y = torch.where(trailed(window.valid, after), y, 0.0).sum(axis + 1)
        if divisor is None:
            y = y / trailed(window.divisor.to(y.dtype), after)
    return cast(y if divisor is None else y / operand(divisor, y), x.dtype)


def maximum(x: torch.Tensor, windows: Sequence[Windows | None]) -> torch.Tensor:
    """The largest value in each window over the last `len(windows)` axes."""
    if whole := _whole_axes(x, windows):
        x = x.amax(whole, keepdim=True)
    for axis, window in enumerate(windows, x.ndim - len(windows)):
        if window is not None and window.members is not None:
            x = take(x, axis, window.members).amax(axis + 1)
    return x


def maximum_with_indices(
    x: torch.Tensor, windows: Sequence[Windows | None]
) -> tuple[torch.Tensor, torch.Tensor]:
    """`maximum`, and where each value is in its flattened plane: the first place, on a tie."""
    plane = shape_of(x)[-len(windows) :]
    places = torch.arange(product(plane), device=x.device).reshape(plane).expand_as(x)
    for axis, window in reversed(list(enumerate(windows, x.ndim - len(windows)))):
        if window is None:
            continue
        if window.members is None:
            x, places = x.unsqueeze(axis), places.unsqueeze(axis)
        else:
            x, places = take(x, axis, window.members), take(places, axis, window.members)
        x, best = x.max(axis + 1)
        places = places.gather(axis + 1, best.unsqueeze(axis + 1)).select(axis + 1, 0)
    return x, places


def unpool(x: torch.Tensor, indices: torch.Tensor, plane: Sequence[Size]) -> torch.Tensor:
    """Zeros whose last axes are `plane`, with `x` at `indices` of each flattened plane."""
    rank, leading = len(plane), shape_of(x)[: -len(plane)]
    zeros = x.new_zeros((*leading, product(plane)))
    return zeros.scatter(-1, indices.flatten(-rank), x.flatten(-rank)).reshape(*leading, *plane)


def _whole_axes(x: torch.Tensor, windows: Sequence[Windows | None]) -> list[int]:
    axes = enumerate(windows, x.ndim - len(windows))
    return [axis for axis, window in axes if window is not None and window.members is None]
