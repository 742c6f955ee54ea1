"""timm's Swin and its two versions of Swin V2."""

from typing import Any

import torch

import exportable
from exportable.ops.attention.window_attention import window_bias
from exportable.ops.attention.window_layout import WindowLayout, merge_patches

_V1 = "timm.models.swin_transformer"
_V2 = "timm.models.swin_transformer_v2"
_CR = "timm.models.swin_transformer_v2_cr"
_WINDOWS = ("window_partition", "window_reverse")
_ORDER = [(0, 0), (1, 0), (0, 1), (1, 1)]


def _attend(block: Any, x: torch.Tensor, built_for: tuple[int, int]) -> Any:
    window, shift = block.window_size, block.shift_size
    if not WindowLayout.supports(window, shift):
        return NotImplemented
    layout = WindowLayout.of(x, window, "roll").shifted(shift)
    mask = None
    if block.dynamic_mask and layout.shifts:
        mask = layout.mask(x.dtype)
    elif block.attn_mask is not None and not block.dynamic_mask:
        # Equal to the buffer, which is no part of the weights and can be a large part of the file.
        stored = WindowLayout(built_for, window, "roll", x.device).shifted(shift)
        mask = stored.mask(block.attn_mask.dtype)
    return layout.attend_with(block.attn, x, mask)


@exportable.patch(
    f"{_V1}:SwinTransformerBlock._attn",
    name="timm.swin.windows",
    model="Swin",
    upstream=("c0083ad28564",),
    inlines=("SwinTransformerBlock.get_attn_mask", *_WINDOWS),
)
def windows(self: Any, x: torch.Tensor) -> Any:
    """The mask is written slice by slice, as ScatterND, and the padded sizes stall dynamo."""
    return _attend(self, x, self.input_resolution)


@exportable.patch(
    f"{_V2}:SwinTransformerV2Block._attn",
    name="timm.swin_v2.windows",
    model="Swin",
    upstream=("d90d3eb1d579",),
    inlines=("SwinTransformerV2Block.get_attn_mask", *_WINDOWS),
)
def windows_v2(self: Any, x: torch.Tensor) -> Any:
    """The mask is written slice by slice, as ScatterND, and the padded sizes stall dynamo."""
    return _attend(self, x, self.input_resolution)


@exportable.patch(
    f"{_CR}:SwinTransformerV2CrBlock._shifted_window_attn",
    name="timm.swin_v2_cr.windows",
    model="Swin",
    upstream=("18868cec217f",),
    inlines=("SwinTransformerV2CrBlock.get_attn_mask", *_WINDOWS),
)
def windows_v2_cr(self: Any, x: torch.Tensor) -> Any:
    """The mask is written slice by slice, as ScatterND, and the padded sizes stall dynamo."""
    return _attend(self, x, self.feat_size)


@exportable.patch(
    f"{_V1}:WindowAttention._get_rel_pos_bias",
    name="timm.swin.bias",
    model="Swin",
    upstream=("9d70fc35a3eb",),
)
def position_bias(self: Any) -> torch.Tensor:
    """Constant folding stores a bias for every pair of tokens, in place of the small table."""
    table, index = self.relative_position_bias_table, self.relative_position_index
    return window_bias(table, index, self.window_area).unsqueeze(0)


@exportable.patch(
    f"{_V1}:PatchMerging.forward",
    f"{_CR}:PatchMerging.forward",
    name="timm.swin.merging",
    model="Swin",
    upstream=("3f54f5a6fa36",),
)
def merging(self: Any, x: torch.Tensor) -> torch.Tensor:
    """Padding odd sizes by a remainder puts it into every later size, which stalls dynamo."""
    return self.reduction(self.norm(merge_patches(x, _ORDER)))


@exportable.patch(
    f"{_V2}:PatchMerging.forward",
    name="timm.swin_v2.merging",
    model="Swin",
    upstream=("6b2ee1c48947",),
)
def merging_v2(self: Any, x: torch.Tensor) -> torch.Tensor:
    """Padding odd sizes by a remainder puts it into every later size, which stalls dynamo."""
    return self.norm(self.reduction(merge_patches(x, _ORDER)))
