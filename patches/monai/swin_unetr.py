"""MONAI's SwinUNETR, in 2-D and 3-D."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

import exportable
from exportable.capture.sizes import Size, fixed, is_static
from exportable.ops.attention.window_attention import window_attention, window_bias
from exportable.ops.attention.window_layout import (
    WindowLayout,
    as_multiples,
    merge_patches,
    pad_to_patches,
)
from exportable.patches._modules import runs_as

_MODULE = "monai.networks.nets.swin_unetr"
_WINDOWS = ("get_window_size", "window_partition", "window_reverse")


def _channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.permute(0, *range(2, x.dim()), 1)


def _channels_first(x: torch.Tensor) -> torch.Tensor:
    return x.permute(0, x.dim() - 1, *range(1, x.dim() - 1))


def _is_stock(block: Any, stage: Any) -> bool:
    from monai.networks.nets import swin_unetr

    return (
        isinstance(block, swin_unetr.SwinTransformerBlock)
        and isinstance(block.attn, swin_unetr.WindowAttention)
        and runs_as(block.attn.softmax, torch.nn.Softmax)
        and runs_as(block.attn.attn_drop, torch.nn.Dropout)
        and tuple(block.window_size) == tuple(stage.window_size)
        and (not any(block.shift_size) or tuple(block.shift_size) == tuple(stage.shift_size))
    )


def _run_block(block: Any, x: torch.Tensor, layout: WindowLayout) -> torch.Tensor:
    attn = block.attn
    drops = attn.attn_drop.training and not getattr(attn, "use_flash_attention", False)
    attended = window_attention(
        block.norm1(x),
        layout,
        attn.qkv,
        attn.proj,
        attn.num_heads,
        window_bias(attn.relative_position_bias_table, attn.relative_position_index, layout.tokens),
        attn.scale,
        dropout=attn.attn_drop.p if drops else 0.0,
    )
    x = x + block.drop_path(attn.proj_drop(attended))
    return x + block.forward_part2(x)


@exportable.patch(
    f"{_MODULE}:BasicLayer.forward",
    name="monai.swin_unetr.stage",
    model="SwinUNETR",
    upstream=("24702d738b90",),
    inlines=(
        "SwinTransformerBlock.forward",
        "SwinTransformerBlock.forward_part1",
        "WindowAttention.forward",
        "compute_mask",
        *_WINDOWS,
    ),
)
def stage(self: Any, x: torch.Tensor) -> Any:
    """The mask is written slice by slice, at the example's size, and is as large as the scores."""
    if not all(_is_stock(block, self) for block in self.blocks):
        return NotImplemented
    x = _channels_last(x)
    layout = WindowLayout.of(x, self.window_size, "shrink", private=True)
    for block in self.blocks:
        x = _run_block(block, x, layout.shifted(block.shift_size))
    return _channels_first(x if self.downsample is None else self.downsample(x))


@exportable.patch(
    f"{_MODULE}:BasicLayer.forward",
    name="monai.swin_unetr.mask",
    model="SwinUNETR",
    upstream=("68dec846c818",),
    inlines=("compute_mask", "get_window_size", "window_partition"),
)
def stage_with_mask(self: Any, x: torch.Tensor) -> torch.Tensor:
    """The mask is written slice by slice, at the example's size.

    For a stage whose blocks have hooks or methods of their own, and so must be called as usual.
    """
    x = _channels_last(x)
    mask = None
    if not getattr(self, "use_hyena", False):
        mask = (
            WindowLayout.of(x, self.window_size, "shrink")
            .shifted(self.shift_size)
            .mask(torch.float32)
        )
    for block in self.blocks:
        x = block(x, mask)
    return _channels_first(x if self.downsample is None else self.downsample(x))


@exportable.patch(
    f"{_MODULE}:SwinTransformerBlock.forward_part1",
    name="monai.swin_unetr.block",
    model="SwinUNETR",
    upstream=("56c6908ae77f",),
    inlines=_WINDOWS,
)
def block_attention(self: Any, x: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    """The window's size, its shift and the final crop are decided at the example's size."""
    layout = WindowLayout.of(x, self.window_size, "shrink").shifted(self.shift_size)
    return layout.attend_with(self.attn, self.norm1(x), mask if layout.shifts else None)


@exportable.patch(
    f"{_MODULE}:PatchMergingV2.forward",
    name="monai.swin_unetr.merging_v2",
    model="SwinUNETR",
    upstream=("02aaf83d0b23",),
)
def merging_v2(self: Any, x: torch.Tensor) -> Any:
    """Odd sizes are padded only if the example has one."""
    if x.dim() not in (4, 5):
        return NotImplemented
    order = list(itertools.product((0, 1), repeat=x.dim() - 2))
    if x.dim() == 4:
        order = [offset[::-1] for offset in order]
    return self.reduction(self.norm(merge_patches(x, order)))


@exportable.patch(
    f"{_MODULE}:PatchMerging.forward",
    name="monai.swin_unetr.merging",
    model="SwinUNETR",
    upstream=("f08208b42f31",),
)
def merging(self: Any, x: torch.Tensor) -> Any:
    """Odd sizes are padded only if the example has one."""
    if x.dim() != 5:
        return NotImplemented
    order = sorted(itertools.product((1, 0), repeat=3), key=sum)
    return self.reduction(self.norm(merge_patches(x, order)))


@exportable.patch(
    f"{_MODULE}:SwinTransformer.proj_out",
    name="monai.swin_unetr.normalize",
    model="SwinUNETR",
    upstream=("993a6bc34ec6",),
)
def normalize_output(self: Any, x: torch.Tensor, normalize: bool) -> torch.Tensor:
    """`int()` of the channel count looks to the tracer like a size being frozen."""
    if not normalize or x.dim() not in (4, 5):
        return x
    return _channels_first(F.layer_norm(_channels_last(x), [fixed(x.shape[1])]))


@exportable.patch(
    f"{_MODULE}:SwinUNETR.forward",
    name="monai.swin_unetr.sizes",
    model="SwinUNETR",
    upstream=("7511324bad3a",),
    inlines=("SwinUNETR._check_input_size",),
    when=lambda call: call.exporter == "dynamo" and call.dynamic,
)
def whole_sizes(self: Any, x: torch.Tensor) -> torch.Tensor:
    """Dynamo takes minutes to match the sizes of skip connections, not knowing that they divide."""
    forward = exportable.original(f"{_MODULE}:SwinUNETR.forward")
    return forward(self, as_multiples(x, self.patch_size**5))


@exportable.patch(
    f"{_MODULE}:SwinUNETR._check_input_size",
    name="monai.swin_unetr.size_check",
    model="SwinUNETR",
    upstream=("3529db99af31",),
)
def size_check(self: Any, sizes: Sequence[Size]) -> Any:
    """The input's size is checked in NumPy, which can't follow a size that varies.

    At a size that MONAI refuses, the graph fails.
    """
    return NotImplemented if is_static(*sizes) else None


@exportable.patch(
    "monai.networks.blocks.patchembedding:PatchEmbed.forward",
    name="monai.swin_unetr.embedding",
    model="SwinUNETR",
    upstream=("3991c10cdaa2",),
)
def embedding(self: Any, x: torch.Tensor) -> Any:
    """The input is padded to whole patches only if the example needs it."""
    if x.dim() != len(self.patch_size) + 2:
        return NotImplemented
    x = self.proj(pad_to_patches(x, self.patch_size))
    return x if self.norm is None else _channels_first(self.norm(_channels_last(x)))
