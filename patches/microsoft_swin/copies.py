"""The window code of Microsoft's Swin Transformer, wherever it has been copied: SwinIR, say."""

from collections.abc import Sequence
from typing import Any

import torch

import exportable
from exportable import ops
from exportable.capture.sizes import Size, fixed, settle
from exportable.digests import copies
from exportable.ops.attention.window_layout import WindowLayout
from exportable.ops.attention.window_tables import map_sizes

_MODEL = "Swin copies"
_BLOCK = "*:SwinTransformerBlock.forward"
_HELPERS = ("SwinTransformerBlock.calculate_mask", "window_partition", "window_reverse")


@exportable.patch(
    "*:window_partition",
    name="microsoft_swin.partition",
    model=_MODEL,
    upstream=copies.SWIN_PARTITION,
)
def partition(x: torch.Tensor, window_size: int) -> torch.Tensor:
    """The tracer keeps nodes for sizes that can't vary."""
    return ops.window_partition(x, window_size)


@exportable.patch(
    "*:window_reverse", name="microsoft_swin.reverse", model=_MODEL, upstream=copies.SWIN_REVERSE
)
def reverse(windows: torch.Tensor, window_size: int, height: Size, width: Size) -> torch.Tensor:
    """The batch is worked out with `int()`, which fixes it at the example's."""
    return ops.window_reverse(windows, window_size, height, width)


@exportable.patch(
    "*:SwinTransformerBlock.calculate_mask",
    name="microsoft_swin.mask",
    model=_MODEL,
    upstream=copies.SWIN_MASK,
    inlines=("window_partition",),
)
def mask(self: Any, sizes: Sequence[Size]) -> Any:
    """The mask is written slice by slice, which exports as ScatterND."""
    if not 0 <= self.shift_size < self.window_size:
        return NotImplemented
    return ops.shifted_window_mask(sizes, self.window_size, self.shift_size)


def _attend(block: Any, x: torch.Tensor, sizes: Sequence[Size]) -> torch.Tensor:
    """The block's attention on `(batch, height * width, channels)`."""
    window, shift = [block.window_size] * 2, [block.shift_size] * 2
    layout = WindowLayout(map_sizes(sizes), window, "exact", x.device).shifted(shift)
    attended = layout.attend_with(
        lambda windows, mask: block.attn(windows, mask=mask),
        x.reshape(settle(x.shape[0]), *layout.sizes, fixed(x.shape[-1])),
        layout.mask(x.dtype) if layout.shifts else None,
    )
    return attended.reshape([settle(size) for size in x.shape])


@exportable.patch(
    _BLOCK, name="microsoft_swin.block", model=_MODEL, upstream=("4a9bc1b6bc61",), inlines=_HELPERS
)
def block(self: Any, x: torch.Tensor, sizes: Sequence[Size]) -> torch.Tensor:
    """At the size that the model was built for, a stored mask is used, and the graph keeps it."""
    x = x + self.drop_path(_attend(self, self.norm1(x), sizes))
    return x + self.drop_path(self.mlp(self.norm2(x)))


@exportable.patch(
    _BLOCK,
    name="microsoft_swin.block_v2",
    model=_MODEL,
    upstream=("b24172fa34df",),
    inlines=_HELPERS,
)
def block_v2(self: Any, x: torch.Tensor, sizes: Sequence[Size]) -> torch.Tensor:
    """At the size that the model was built for, a stored mask is used, and the graph keeps it.

    This is the block that normalises after attention, as in Swin2SR.
    """
    x = x + self.drop_path(self.norm1(_attend(self, x, sizes)))
    return x + self.drop_path(self.norm2(self.mlp(x)))
