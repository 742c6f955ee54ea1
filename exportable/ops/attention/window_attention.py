"""Attention within windows, arranged for few passes over the scores."""

from collections.abc import Callable

import torch
import torch.nn.functional as F

from exportable.capture.export_call import current_target
from exportable.capture.sizes import Size, fixed, is_static, settle
from exportable.ops.attention.fused import can_fuse, fused_attention, scaled, unit
from exportable.ops.attention.window_layout import MASKED, WindowLayout
from exportable.ops.attention.window_tables import unfolded
from exportable.torch_internals import assume

Layer = Callable[[torch.Tensor], torch.Tensor]

#: For the CPU, windows are taken in groups of about this many scores, which stay in the cache.
_GROUP_SCORES = 4_000_000
_MOST_GROUPS = 16


def window_bias(table: torch.Tensor, index: torch.Tensor, tokens: Size) -> torch.Tensor:
    """Look up the relative position bias, without storing the result in the file.

    `table` is `(offsets, heads)` and `index` is `(n, n)`, of which the first `tokens` rows and
    columns count. Returns `(heads, tokens, tokens)`.
    """
    if is_static(tokens):
        return F.embedding(unfolded(_corner(index, tokens)), table).permute(2, 0, 1)
    # Cut last, so that a runtime does the look-up once, as it loads the graph.
    return _corner(F.embedding(unfolded(index), table).permute(2, 0, 1), tokens)


def _corner(x: torch.Tensor, size: Size) -> torch.Tensor:
    if is_static(size) and size == fixed(x.shape[-1]):
        return x
    if isinstance(size, torch.SymInt):  # torch 2.9 can't slice by a size that may be too large
        assume(size <= x.shape[-1])
    return x[..., :size, :size]


def window_attention(
    x: torch.Tensor,
    layout: WindowLayout,
    qkv: Layer,
    proj: Layer,
    heads: int,
    bias: torch.Tensor,
    scale: float | torch.Tensor | None = None,
    *,
    cosine: bool = False,
    dropout: float = 0.0,
) -> torch.Tensor:
    """Self-attention within the windows of `x`.

    `x` and the result are `(batch, *sizes, channels)`. `qkv` and `proj` act on each token.
    `bias` is `(heads, tokens, tokens)`, with or without a leading 1. `scale` multiplies the scores,
    and is by default the usual inverse root. `cosine` normalises queries and keys, as in Swin V2.
    """
    batch, channels = settle(x.shape[0]), fixed(x.shape[-1])
    count, tokens, width = layout.count, layout.tokens, channels // heads
    scale = width**-0.5 if scale is None else scale
    if can_fuse(x) and not dropout:
        stacked = qkv(layout.partition(x, batch * count, tokens))
        stacked = stacked.reshape(batch * count, tokens, 3 * heads, width)
        out = _fused(stacked, layout, batch, bias, scale, cosine)
        return proj(layout.merge(out, batch, channels))
    static = is_static(count, tokens)
    # Dynamo's time for an operator grows with the number of its axes that vary.
    windows = (batch, count) if static else (batch * count,)
    token_axis = len(windows)
    stacked = qkv(layout.partition(x, *windows, tokens)).reshape(*windows, tokens, 3 * heads, width)
    q, k, v = _swap(stacked, token_axis).split([heads] * 3, dim=token_axis)
    if cosine:
        q, k = unit(q), unit(k)
    q = q * scale

    mask = None
    if layout.shifts:
        labels = 2 ** len(layout.axes)
        # Widening queries and keys copies both, which for small windows costs more than adding a
        # mask that the runtime has computed in advance.
        if static and tokens <= 4 * (width + labels):
            mask = layout.mask(q.dtype).unsqueeze(1)
        else:
            regions = layout.regions(count, 1, tokens, 1)
            if not static:
                regions = regions.repeat(batch, 1, 1, 1)
            inside = (regions == torch.arange(labels, device=x.device)).to(q.dtype)
            q, k = _with_regions(q, k, inside.expand(*windows, heads, tokens, labels))

    def attend(
        q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None = None
    ) -> torch.Tensor:
        scores = q @ _swap(k, token_axis + 1) + bias
        weights = (scores if mask is None else scores + mask).softmax(token_axis + 2)
        return (F.dropout(weights, dropout) if dropout else weights) @ v

    groups = _groups(count, heads * tokens * tokens) if static else []
    if len(groups) > 1:
        parts = [part.split(groups, dim=1) for part in (q, k, v)]
        if mask is not None:
            parts.append(mask.split(groups))
        out = torch.cat([attend(*part) for part in zip(*parts, strict=True)], dim=1)
    else:
        out = attend(q, k, v, mask)
    out = _swap(out, token_axis)
    if static:  # the padding is gone before the projection
        return proj(layout.merge(out, batch, channels))
    return layout.merge(proj(out.reshape(*windows, tokens, channels)), batch, channels)


def _fused(
    stacked: torch.Tensor,
    layout: WindowLayout,
    batch: Size,
    bias: torch.Tensor,
    scale: float | torch.Tensor,
    cosine: bool,
) -> torch.Tensor:
    """Attention as one node, on `(windows, tokens, 3 * heads, width)`.

    The mask goes into the channels, so that all windows share one bias.
    """
    tokens, heads = layout.tokens, fixed(stacked.shape[2]) // 3
    q, k, v = stacked.split([heads] * 3, dim=2)
    q, k = scaled(q, k, scale, cosine)
    if layout.shifts:
        labels = 2 ** len(layout.axes)
        regions = layout.regions(layout.count, tokens, 1, 1)
        inside = (regions == torch.arange(labels, device=q.device)).to(q.dtype)
        inside = inside.repeat(batch, 1, heads, 1)
        q, k = _with_regions(q, k, inside)
    return fused_attention(q, k, v, bias.reshape(1, heads, tokens, tokens))


def _swap(x: torch.Tensor, axis: int) -> torch.Tensor:
    """Swap `axis` and the next. The tracer refuses `transpose` where it has lost the rank."""
    return x.permute(*range(axis), axis + 1, axis, *range(axis + 2, x.dim()))


def _with_regions(
    q: torch.Tensor, k: torch.Tensor, inside: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Append channels to `q` and `k` whose product is the mask. `inside` is the one-hot region."""
    last = q.dim() - 1
    return torch.cat([q, inside], dim=last), torch.cat([k, (1 - inside) * MASKED], dim=last)


def _groups(windows: int, scores_each: int) -> list[int]:
    """How many windows to take at a time."""
    if not current_target().cpu_only:
        return [windows]
    groups = max(1, min(windows, _MOST_GROUPS, windows * scores_each // _GROUP_SCORES))
    return [(windows + i) // groups for i in range(groups)]
