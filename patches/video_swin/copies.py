"""The Video Swin Transformer, wherever it has been copied: VRT, say.

An unedited stage is replaced whole. In an edited one, each helper is recognised on its own.
"""

from collections.abc import Sequence
from typing import Any

import torch

import exportable
from exportable.capture.sizes import Size, ceil_div, settle, size_min
from exportable.ops.attention.window_attention import window_attention, window_bias
from exportable.ops.attention.window_layout import WindowLayout, merge_patches, pad_to_patches
from exportable.ops.attention.window_tables import map_sizes
from exportable.patches._modules import runs_as

_MODEL = "Video Swin copies"
_WINDOWS = ("get_window_size", "window_partition", "window_reverse")
_BLOCK = "SwinTransformerBlock3D"


def _is_plain(block: Any, stage: Any) -> bool:
    """Whether `block` is one that the stage's own constructor builds."""
    attention = getattr(block, "attn", None)
    return (
        _defined_as(block, _BLOCK)
        and _defined_as(attention, "WindowAttention3D")
        and runs_as(block.attn.softmax, torch.nn.Softmax)
        and not block.attn.attn_drop.training
        and tuple(block.window_size) == tuple(stage.window_size)
        and (not any(block.shift_size) or tuple(block.shift_size) == tuple(stage.shift_size))
    )


def _defined_as(module: object, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(module).__mro__)


@exportable.patch(
    "*:BasicLayer.forward",
    name="video_swin.stage",
    model=_MODEL,
    upstream=("72ca3d7a9606",),
    inlines=(
        f"{_BLOCK}.forward",
        f"{_BLOCK}.forward_part1",
        "WindowAttention3D.forward",
        "compute_mask",
        *_WINDOWS,
    ),
)
def stage(self: Any, x: torch.Tensor) -> Any:
    """The windows and their mask are made for the example's size."""
    if not all(_is_plain(block, self) for block in self.blocks):
        return NotImplemented
    x = x.permute(0, 2, 3, 4, 1)
    layout = WindowLayout.of(x, self.window_size, "shrink", private=True)
    for block in self.blocks:
        attn, windows = block.attn, layout.shifted(block.shift_size)
        table, index = attn.relative_position_bias_table, attn.relative_position_index
        bias = window_bias(table, index, layout.tokens)
        attended = window_attention(
            block.norm1(x), windows, attn.qkv, attn.proj, attn.num_heads, bias, attn.scale
        )
        x = x + block.drop_path(attn.proj_drop(attended))
        x = x + block.forward_part2(x)
    return (x if self.downsample is None else self.downsample(x)).permute(0, 4, 1, 2, 3)


@exportable.patch(
    "*:get_window_size", name="video_swin.window_size", model=_MODEL, upstream=("ced37a24cb7d",)
)
def window_size(sizes: Sequence[Size], window: Sequence[int], shift: Sequence[int] | None) -> Any:
    """Whether an axis is too short for its window and its shift is decided on the example."""
    if len(sizes) != len(window):
        return NotImplemented
    axes = list(zip(map_sizes(sizes), window, strict=True))
    fitted = tuple(size_min(size, length) for size, length in axes)
    if shift is None:
        return fitted
    spare = (size_min(ceil_div(size, length) - 1, 1) for size, length in axes)
    return fitted, tuple(step and step * n for step, n in zip(shift, spare, strict=True))


@exportable.patch(
    "*:compute_mask",
    name="video_swin.mask",
    model=_MODEL,
    upstream=("6ab4e2debad7",),
    inlines=("window_partition",),
)
def mask(
    depth: Size,
    height: Size,
    width: Size,
    window: Sequence[Size],
    shift: Sequence[Size],
    device: torch.device,
) -> torch.Tensor:
    """The mask is written slice by slice, which exports as ScatterND."""
    layout = WindowLayout(map_sizes((depth, height, width)), settle(window), "exact", device)
    return layout.shifted(settle(shift)).mask(torch.get_default_dtype())


def _attend(block: Any, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    layout = WindowLayout.of(x, block.window_size, "shrink").shifted(block.shift_size)
    return layout.attend_with(
        lambda windows, mask: block.attn(windows, mask=mask),
        block.norm1(x),
        mask if layout.shifts else None,
    )


@exportable.patch(
    f"*:{_BLOCK}.forward_part1",
    name="video_swin.block",
    model=_MODEL,
    upstream=("fec682a77c72",),
    inlines=_WINDOWS,
)
def block_attention(self: Any, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Whether to shift and to crop is decided at the example's size."""
    return _attend(self, x, mask)


@exportable.patch(
    "*:TMSA.forward_part1",
    name="video_swin.vrt_block",
    model=_MODEL,
    upstream=("c2f450267549",),
    inlines=_WINDOWS,
)
def vrt_attention(self: Any, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Whether to shift and to crop is decided at the example's size."""
    return self.drop_path(_attend(self, x, mask))


@exportable.patch(
    "*:PatchMerging.forward", name="video_swin.merging", model=_MODEL, upstream=("1263d375e974",)
)
def merging(self: Any, x: torch.Tensor) -> torch.Tensor:
    """Padding odd sizes and slicing by twos gives sizes that stall dynamo."""
    return self.reduction(self.norm(merge_patches(x, [(0, 0), (1, 0), (0, 1), (1, 1)])))


@exportable.patch(
    "*:PatchEmbed3D.forward", name="video_swin.embedding", model=_MODEL, upstream=("2fd040b53e76",)
)
def embedding(self: Any, x: torch.Tensor) -> torch.Tensor:
    """Padding by a remainder puts that remainder into every later size, which stalls dynamo."""
    x = self.proj(pad_to_patches(x, self.patch_size))
    return x if self.norm is None else self.norm(x.permute(0, 2, 3, 4, 1)).permute(0, 4, 1, 2, 3)
