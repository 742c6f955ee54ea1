"""Cutting a map into windows and putting it together again, at any batch and size.

Results are contiguous, as those of the helpers that these stand in for: their callers use `.view`.
"""

from collections.abc import Sequence

import torch

from exportable.capture.sizes import Size, fixed, is_static, settle
from exportable.ops.attention.window_layout import WindowLayout
from exportable.ops.attention.window_tables import map_sizes


def window_partition(x: torch.Tensor, window_size: int | Sequence[int]) -> torch.Tensor:
    """Cut a 2-D or 3-D map into windows, as Microsoft's Swin does.

    `x` is `(batch, *sizes, channels)`, and each size is a multiple of the window's. `window_size`
    is one number, or one for each axis. Returns `(batch * windows, *window_size, channels)`.
    """
    sizes = map_sizes(x.shape[1:-1])
    window = _per_axis(window_size, len(sizes))
    counts = _whole_windows(sizes, window)
    channels, rank = settle(x.shape[-1]), 2 * len(sizes) + 2
    split = [n for pair in zip(counts, window, strict=True) for n in pair]
    x = x.reshape(settle(x.shape[0]), *split, channels)
    x = x.permute(0, *range(1, rank - 1, 2), *range(2, rank - 1, 2), rank - 1)
    return x.reshape(-1, *window, channels).contiguous()


def window_reverse(
    windows: torch.Tensor, window_size: int | Sequence[int], *sizes: Size
) -> torch.Tensor:
    """Undo `window_partition`: `window_reverse(windows, 7, height, width)`.

    `windows` is `(batch * windows, *window_size, channels)`, or has the window's axes flattened.
    Returns `(batch, *sizes, channels)`.
    """
    sizes = map_sizes(sizes)
    window = _per_axis(window_size, len(sizes))
    channels, axes = settle(windows.shape[-1]), len(sizes)
    x = windows.reshape(-1, *_whole_windows(sizes, window), *window, channels)
    x = x.permute(0, *(n for i in range(1, axes + 1) for n in (i, i + axes)), 2 * axes + 1)
    return x.reshape(-1, *sizes, channels).contiguous()


def padded_window_partition(
    x: torch.Tensor, window_size: int | Sequence[int]
) -> tuple[torch.Tensor, tuple[Size, ...]]:
    """Pad a map with zeros to whole windows and cut it up, as Segment Anything does.

    `x` is `(batch, *sizes, channels)`. Returns the windows, of shape
    `(batch * windows, *window_size, channels)`, and the padded sizes.
    """
    window = _per_axis(window_size, x.dim() - 2)
    layout = WindowLayout.of(x, window)
    windows = layout.partition(x, settle(x.shape[0]) * layout.count, *window)
    return windows.contiguous(), tuple(axis.padded for axis in layout.axes)


def padded_window_reverse(
    windows: torch.Tensor,
    window_size: int | Sequence[int],
    padded_hw: Sequence[Size],
    hw: Sequence[Size],
) -> torch.Tensor:
    """Undo `padded_window_partition`, given the padded sizes that it returned and the map's own.

    `windows` is `(batch * windows, *window_size, channels)`. Returns `(batch, *hw, channels)`.
    """
    window = _per_axis(window_size, len(hw))
    counts = _whole_windows(map_sizes(padded_hw), window)
    layout = WindowLayout(map_sizes(hw), window, device=windows.device, counts=counts)
    batch = settle(windows.shape[0]) // layout.count
    return layout.merge(windows, batch, fixed(windows.shape[-1])).contiguous()


def shifted_window_mask(
    sizes: Sequence[Size],
    window_size: int | Sequence[int],
    shift_size: int | Sequence[int],
    *,
    dtype: torch.dtype = torch.float32,
    device: torch.device | None = None,
) -> torch.Tensor:
    """Swin's attention mask for a 2-D or 3-D map that was rolled back by `shift_size`.

    `sizes` are rounded up to whole windows. Returns `(windows, tokens, tokens)`, where `tokens` is
    the window's volume: -100 for two tokens that only the roll has brought together, else 0.
    """
    window = _per_axis(window_size, len(sizes))
    shift = _per_axis(shift_size, len(sizes), "shift_size", least=0)
    if any(s >= w for s, w in zip(shift, window, strict=True)):
        raise ValueError(f"shift_size {shift} must be smaller than window_size {window}")
    return WindowLayout(map_sizes(sizes), window, device=device).shifted(shift).mask(dtype)


def _per_axis(
    value: int | Sequence[int], axes: int, name: str = "window_size", least: int = 1
) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,) * axes
    if not values or len(values) != axes:
        raise ValueError(f"{name} {value} does not fit a map with {axes} spatial axes")
    if any(is_static(n) and n < least for n in values):
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return tuple(settle(n) for n in values)


def _whole_windows(sizes: Sequence[Size], window: Sequence[int]) -> list[Size]:
    pairs = list(zip(sizes, window, strict=True))
    if any(is_static(size, length) and size % length for size, length in pairs):
        raise ValueError(f"a map of size {tuple(sizes)} is no whole number of {window} windows")
    return [size // length for size, length in pairs]
