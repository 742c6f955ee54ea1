"""torchvision's Swin, Swin V2 and Swin3D."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F

import exportable
from exportable.capture.sizes import fixed
from exportable.ops.attention.window_attention import window_attention, window_bias
from exportable.ops.attention.window_layout import WindowLayout, merge_patches, pad_to_patches

_IMAGE = "torchvision.models.swin_transformer"
_VIDEO = "torchvision.models.video.swin_transformer"


@exportable.patch(
    f"{_IMAGE}:shifted_window_attention",
    name="torchvision.swin.attention",
    model="Swin",
    upstream=("fab29d21a4d3",),
)
def attention(
    x: torch.Tensor,
    qkv_weight: torch.Tensor,
    proj_weight: torch.Tensor,
    bias: torch.Tensor,
    window: list[int],
    heads: int,
    shift: list[int],
    attention_dropout: float,
    dropout: float,
    qkv_bias: torch.Tensor | None,
    proj_bias: torch.Tensor | None,
    logit_scale: torch.Tensor | None,
    training: bool,
) -> Any:
    """Whether to shift the windows is decided in Python, at the example's size."""
    if not WindowLayout.supports(window, shift):
        return NotImplemented
    scale = None
    if logit_scale is not None:
        scale = logit_scale.clamp(max=math.log(100.0)).exp()
        if qkv_bias is not None:  # Swin V2's keys have no bias
            q_bias, k_bias, v_bias = qkv_bias.split([fixed(x.shape[-1])] * 3)
            qkv_bias = torch.cat([q_bias, k_bias * 0, v_bias])
    x = window_attention(
        x,
        WindowLayout.of(x, window, "skip", private=True).shifted(shift),
        functools.partial(F.linear, weight=qkv_weight, bias=qkv_bias),
        functools.partial(F.linear, weight=proj_weight, bias=proj_bias),
        heads,
        bias,
        scale,
        cosine=logit_scale is not None,
        dropout=attention_dropout if training else 0.0,
    )
    return F.dropout(x, dropout) if training else x


@exportable.patch(
    f"{_IMAGE}:_get_relative_position_bias",
    name="torchvision.swin.bias",
    model="Swin",
    upstream=("548f355a17db",),
)
def position_bias(table: torch.Tensor, index: torch.Tensor, window: list[int]) -> torch.Tensor:
    """Constant folding stores a bias for every pair of tokens, in place of the small table."""
    tokens = math.prod(window)
    return window_bias(table, index.reshape(tokens, tokens), tokens).unsqueeze(0)


@exportable.patch(
    f"{_IMAGE}:_patch_merging_pad",
    name="torchvision.swin.merging",
    model="Swin",
    upstream=("4b744becc958",),
)
def merging(x: torch.Tensor) -> Any:
    """Padding odd sizes and slicing by twos gives sizes that dynamo takes minutes to compare."""
    if x.dim() < 4:
        return NotImplemented
    return merge_patches(x, [(0, 0), (1, 0), (0, 1), (1, 1)])


@exportable.patch(
    f"{_VIDEO}:ShiftedWindowAttention3d.forward",
    name="torchvision.swin3d.attention",
    model="Swin3D",
    upstream=("513e6d6773b0",),
    inlines=(
        "ShiftedWindowAttention3d.get_relative_position_bias",
        "_compute_attention_mask_3d",
        "_compute_pad_size_3d",
        "_get_relative_position_bias",
        "_get_window_and_shift_size",
        "shifted_window_attention_3d",
    ),
)
def attention_3d(self: Any, x: torch.Tensor) -> Any:
    """The window's size and its shift are decided in Python, at the example's size."""
    if not WindowLayout.supports(self.window_size, self.shift_size):
        return NotImplemented
    layout = WindowLayout.of(x, self.window_size, "shrink", private=True).shifted(self.shift_size)
    x = window_attention(
        x,
        layout,
        functools.partial(F.linear, weight=self.qkv.weight, bias=self.qkv.bias),
        functools.partial(F.linear, weight=self.proj.weight, bias=self.proj.bias),
        self.num_heads,
        window_bias(self.relative_position_bias_table, self.relative_position_index, layout.tokens),
        dropout=self.attention_dropout if self.training else 0.0,
    )
    return F.dropout(x, self.dropout) if self.training else x


@exportable.patch(
    f"{_VIDEO}:PatchEmbed3d.forward",
    name="torchvision.swin3d.embedding",
    model="Swin3D",
    upstream=("d0fc32903793",),
    inlines=("_compute_pad_size_3d",),
)
def embedding_3d(self: Any, x: torch.Tensor) -> torch.Tensor:
    """Padding by a remainder puts that remainder into every later size, which stalls dynamo."""
    x = self.proj(pad_to_patches(x, self.tuple_patch_size)).permute(0, 2, 3, 4, 1)
    return x if self.norm is None else self.norm(x)
