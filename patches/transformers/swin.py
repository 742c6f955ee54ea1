"""Swin and Swin V2, and their copies in other models: Donut, CLAP, MaskFormer and Swin2SR.

Each layer's own attention module still runs, so its hooks and its returned weights are kept.
"""

from collections.abc import Sequence
from typing import Any

import torch

import exportable
from exportable.capture.sizes import Size, fixed, is_static, settle, size_min
from exportable.ops.attention.window_layout import WindowLayout, merge_patches, pad_to_patches
from exportable.ops.attention.window_tables import map_sizes

_MODEL = "Swin in transformers"
_WINDOWS = ("self.get_attn_mask", "self.maybe_pad", "window_partition", "window_reverse")
_FITTING = "self.set_shift_and_window_size"
_ORDER = [(0, 0), (1, 0), (0, 1), (1, 1)]


def _targets(package: str, module: str, name: str) -> tuple[str, str]:
    """The original, which is warned of if it has changed, and any copy of it."""
    return f"transformers.models.{package}.modeling_{module}:{name}", f"*:{name}"


def _layout(layer: Any, x: torch.Tensor, sizes: Sequence[Size], fits: bool) -> WindowLayout | None:
    """The layer's windows, or `None` where its own code must run.

    With `fits`, a map that is one window high or wide is shifted along neither axis. The model
    refuses a map that is smaller still, as its position bias does not shrink.
    """
    window, shift = fixed(layer.window_size), fixed(layer.shift_size)
    sizes = map_sizes(sizes)
    if not 0 <= shift < window or (fits and any(is_static(n) and n < window for n in sizes)):
        return None
    layout = WindowLayout(sizes, [window] * 2, device=x.device)
    if fits and shift:
        fewest = size_min(*(axis.count for axis in layout.axes))
        shift = shift * size_min(fewest - 1, 1)
    return layout.shifted([shift] * 2)


def _attend(
    layer: Any, x: torch.Tensor, layout: WindowLayout, **options: Any
) -> tuple[torch.Tensor, tuple[Any, ...]]:
    """The layer's attention on `(batch, tokens, channels)`, and what else it returns."""
    batch, tokens, channels = settle(x.shape[0]), settle(x.shape[1]), fixed(x.shape[2])
    x = x.reshape(batch, *layout.sizes, channels)
    windows = layout.partition(x, batch * layout.count, layout.tokens)
    mask = layout.mask(x.dtype) if layout.shifts else None
    attended, *rest = layer.attention(windows, mask, **options)
    return layout.merge(attended, batch, channels).reshape(batch, tokens, channels), tuple(rest)


@exportable.patch(
    *_targets("swin", "swin", "SwinLayer.forward"),
    name="transformers.swin.layer",
    model=_MODEL,
    upstream=("ba62ab683958",),
    inlines=(*_WINDOWS, _FITTING, "self.cyclic_shift"),
)
def layer(
    self: Any, x: torch.Tensor, sizes: Sequence[Size], always_partition: bool, **options: Any
) -> Any:
    """Whether to shift and to crop is decided at the example's size, and padding stalls dynamo."""
    if (layout := _layout(self, x, sizes, not always_partition)) is None:
        return NotImplemented
    attended, rest = _attend(self, self.layernorm_before(x), layout, **options)
    x = x + self.drop_path(self.dropout(attended))
    return x + self.dropout(self.mlp(self.layernorm_after(x))), *rest


def _norm_first(self: Any, x: torch.Tensor, layout: WindowLayout | None, weights: bool) -> Any:
    if layout is None:
        return NotImplemented
    attended, rest = _attend(self, self.layernorm_before(x), layout, output_attentions=weights)
    x = x + self.drop_path(attended)
    return x + self.output(self.intermediate(self.layernorm_after(x))), *rest


@exportable.patch(
    *_targets("donut", "donut_swin", "DonutSwinLayer.forward"),
    name="transformers.swin.donut_layer",
    model=_MODEL,
    upstream=("5b249c47ccdf", "7a446600a7e1"),
    inlines=(*_WINDOWS, _FITTING),
)
def donut_layer(
    self: Any, x: torch.Tensor, sizes: Sequence[Size], weights: bool, always_partition: bool
) -> Any:
    """Whether to shift and to crop is decided at the example's size, and padding stalls dynamo."""
    return _norm_first(self, x, _layout(self, x, sizes, not always_partition), weights)


@exportable.patch(
    *_targets("maskformer", "maskformer_swin", "MaskFormerSwinLayer.forward"),
    name="transformers.swin.maskformer_layer",
    model=_MODEL,
    upstream=("5e8d007796b7",),
    inlines=_WINDOWS,
)
def maskformer_layer(self: Any, x: torch.Tensor, sizes: Sequence[Size], weights: bool) -> Any:
    """Whether to crop is decided at the example's size, and the padded sizes stall dynamo."""
    return _norm_first(self, x, _layout(self, x, sizes, False), weights)


@exportable.patch(
    *_targets("swinv2", "swinv2", "Swinv2Layer.forward"),
    name="transformers.swin.layer_v2",
    model=_MODEL,
    upstream=("4676f56d269c",),
    inlines=_WINDOWS,
)
def layer_v2(self: Any, x: torch.Tensor, sizes: Sequence[Size], weights: bool) -> Any:
    """Whether to crop is decided at the example's size, and the padded sizes stall dynamo."""
    if (layout := _layout(self, x, sizes, False)) is None:
        return NotImplemented
    attended, rest = _attend(self, x, layout, output_attentions=weights)
    x = x + self.drop_path(self.layernorm_before(attended))
    return x + self.drop_path(self.layernorm_after(self.output(self.intermediate(x)))), *rest


def _merged(x: torch.Tensor, sizes: Sequence[Size]) -> torch.Tensor:
    x = x.reshape(settle(x.shape[0]), *map_sizes(sizes), fixed(x.shape[2]))
    return merge_patches(x, _ORDER).flatten(1, 2)


@exportable.patch(
    *_targets("swin", "swin", "SwinPatchMerging.forward"),
    name="transformers.swin.merging",
    model=_MODEL,
    upstream=("c0d0b696d898",),
    inlines=("self.maybe_pad",),
)
def merging(self: Any, x: torch.Tensor, sizes: Sequence[Size]) -> torch.Tensor:
    """Odd sizes are padded only if the example has one."""
    return self.reduction(self.norm(_merged(x, sizes)))


@exportable.patch(
    *_targets("swinv2", "swinv2", "Swinv2PatchMerging.forward"),
    name="transformers.swin.merging_v2",
    model=_MODEL,
    upstream=("394202db9b91",),
    inlines=("self.maybe_pad",),
)
def merging_v2(self: Any, x: torch.Tensor, sizes: Sequence[Size]) -> torch.Tensor:
    """Odd sizes are padded only if the example has one."""
    return self.norm(self.reduction(_merged(x, sizes)))


@exportable.patch(
    *_targets("swin", "swin", "SwinPatchEmbeddings.maybe_pad"),
    name="transformers.swin.embedding",
    model=_MODEL,
    upstream=("779d4537dff0",),
)
def embedding(self: Any, x: torch.Tensor, height: Size, width: Size) -> torch.Tensor:
    """Padding by a remainder puts that remainder into every later size, which stalls dynamo."""
    return pad_to_patches(x, self.patch_size)
