"""`nn.MultiheadAttention`, and the `nn.Transformer` layers built on it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import exportable
from exportable.capture.export_call import ExportCall
from exportable.capture.sizes import fixed, is_static, settle
from exportable.ops.operators.indices import as_scalar, cast
from exportable.ops.operators.multihead import additive, attend, split_heads

from ._support import aten_patch, dynamo, either, operator_patch, tracer


def _tracer_fails(call: ExportCall) -> bool:
    return tracer() and (call.dynamic or (call.opset or 14) < 14)


@operator_patch("multi_head_attention", F.multi_head_attention_forward, when=_tracer_fails)
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: Any,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> Any:
    """The tracer freezes the sequence length, and has no translation before opset 14."""
    if (training and dropout_p > 0) or (is_causal and attn_mask is None):
        return NotImplemented
    batched = query.ndim == 3
    size = fixed(embed_dim_to_check)
    width = size // num_heads
    matrices: Any = (q_proj_weight, k_proj_weight, v_proj_weight)
    if not use_separate_proj_weight:
        matrices = _thirds(in_proj_weight, size)
    q, k, v = (
        split_heads(F.linear(x if batched else x[:, None], matrix, bias), num_heads, width)
        for x, matrix, bias in zip(
            (query, key, value), matrices, _thirds(in_proj_bias, size), strict=True
        )
    )
    batch = q.shape[0]
    if static_k is not None:
        k = static_k.reshape(batch, num_heads, -1, width)
    if static_v is not None:
        v = static_v.reshape(batch, num_heads, -1, width)

    if is_causal and key_padding_mask is None and not need_weights:  # torch ignores the mask then
        keys, queries = (torch.arange(x.shape[2], device=x.device) for x in (k, q))
        attn_mask = keys > queries[:, None]
    mask = additive(attn_mask, q.dtype)
    if mask is not None and mask.ndim == 3:
        mask = mask.reshape(batch, num_heads, *mask.shape[1:])
    if (padding := additive(key_padding_mask, q.dtype)) is not None:
        padding = padding[..., None, None, :]
        mask = padding if mask is None else mask + padding

    extras = [] if bias_k is None or bias_v is None else [(bias_k, bias_v)]
    if add_zero_attn:
        extras.append((q.new_zeros(size), q.new_zeros(size)))
    for extra in extras:
        k, v = (
            torch.cat([x, row.reshape(1, num_heads, 1, width).expand(batch, -1, -1, -1)], 2)
            for x, row in zip((k, v), extra, strict=True)
        )
        mask = None if mask is None else F.pad(mask, (0, 1))

    y, weights = attend(q, k, v, mask, width, need_weights)
    y = y.permute(2, 0, 1, 3).reshape(q.shape[2], batch, size)
    y = F.linear(y if batched else y[:, 0], out_proj_weight, out_proj_bias)
    if not need_weights:
        return y, None
    weights = weights.mean(1) if average_attn_weights else weights
    return y, weights if batched else weights[0]


@aten_patch("scaled_dot_product_attention")
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    """A query that may attend to nothing gives zeros in torch, and NaN or a mean in the graph. The
    tracer refuses `enable_gqa` and opsets before 14, and dynamo any number of axes but four.
    """
    opset = exportable.current_export().opset or 14
    whole = opset >= 14 if tracer() else query.ndim == key.ndim == value.ndim == 4
    whole = whole and is_static(scale) and (scale is None or scale >= 0)  # they take its root
    masked = attn_mask is not None and (dynamo() or attn_mask.is_floating_point() or not whole)
    if dropout_p or (whole and not masked and not (enable_gqa and tracer())):
        return NotImplemented
    if enable_gqa and (tracer() or not whole):
        key, value = (_for_each_head(x, query) for x in (key, value))
        enable_gqa = False
    if whole:
        y = F.scaled_dot_product_attention(
            query, key, value, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
        )
    else:
        if scale is None:
            scale = as_scalar(query.shape[-1], torch.float32, query.device).rsqrt()
        scores = (query * scale) @ key.transpose(-1, -2)
        if is_causal:
            keys, queries = (torch.arange(x.shape[-2], device=x.device) for x in (key, query))
            scores = scores.masked_fill(keys > queries[:, None], -torch.inf)
        if attn_mask is not None:
            mask = attn_mask if attn_mask.is_floating_point() else ~attn_mask
            scores = scores + additive(mask, scores.dtype)
        y = cast(scores.softmax(-1), value.dtype) @ value
    if attn_mask is None or not masked:
        return y
    if attn_mask.is_floating_point():
        return y.masked_fill(attn_mask.amax(-1, keepdim=True) == -torch.inf, 0)
    return y.masked_fill(~attn_mask.any(-1, keepdim=True), 0)


def _for_each_head(x: Tensor, query: Tensor) -> Tensor:
    """Keys or values that groups of heads share, repeated."""
    copies = settle(query.shape[-3] // x.shape[-3])
    return x if is_static(copies) and copies == 1 else x.repeat_interleave(copies, x.ndim - 3)


def _thirds(x: Tensor | None, size: int) -> list[Tensor | None]:
    return [None if x is None else x[i * size : (i + 1) * size] for i in range(3)]


@exportable.patch(
    "torch.nn.modules.transformer:_detect_is_causal_mask",
    name="operators.causal_mask_detection",
    model="Operators",
    when=either,
)
def detect_is_causal_mask(mask: Tensor | None, is_causal: bool | None, size: Any) -> Any:
    """`nn.Transformer` layers test whether a mask is causal: dynamo fails on that, and the tracer
    drops a mask that is causal in the example.
    """
    return NotImplemented if mask is None else is_causal is True
