"""Attention as onnxruntime's MultiHeadAttention, in shapes that its fused CUDA kernels take.

Given other shapes, the provider stores all the scores, and says nothing. The conditions are those
in onnxruntime's `contrib_ops/cuda/bert/multihead_attention.cc`.
"""

import torch
import torch.nn.functional as F

from exportable.capture.export_call import ForTargets, current_export, current_target
from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.capture.sizes import Size, ceil_div, fixed, is_static, shape_of, size_tensor

#: The channels of a head must be a multiple of this.
_CHANNELS = 8
#: With a bias, so must the tokens: of 8 in float16, and of 16 in float32.
_TOKENS, _TOKENS_IN_FLOAT32 = 8, 16
#: With fewer tokens than this, only float16 is fused.
_LONG = 256
#: The score of an added key. Were it larger, the node would be kept in float32 for its range.
_ABSENT = -1e4

WHERE_FUSED = ForTargets(lambda target: target.fuses_attention)


def can_fuse(x: torch.Tensor) -> bool:
    """Whether attention on `x` is to be written with `fused_attention`."""
    is_wanted = current_target().fuses_attention and not current_export().ragged
    return is_wanted and x.dtype in (torch.float32, torch.float16) and can_emit(since=11)


def fused_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    widths: tuple[Size, Size] | None = None,
    repeats: Size | None = None,
) -> torch.Tensor:
    """`softmax(q @ k.mT + bias) @ v`, for tensors of `(batch, tokens, heads, channels)`.

    `widths` are the channels of `q` and of `v`, if they may vary. `bias` is for self-attention, and
    is `(1, heads, tokens, tokens)`. With `repeats`, its first axis has the length that, repeated so
    many times, makes up the batch.
    """
    batch, tokens = shape_of(q)[:2]
    heads = fixed(q.shape[2])
    width, width_v = widths or (fixed(q.shape[3]), fixed(v.shape[3]))
    longer = None
    if bias is not None:
        is_short = is_static(tokens) and _rounded(tokens, _TOKENS) < _LONG
        longer = _rounded(tokens, _TOKENS if is_short else _TOKENS_IN_FLOAT32)
        # No query attends to the added keys, and the added queries are cut off at the end.
        bias = _padded(_padded(bias.to(q.dtype), {2: longer}), {3: longer}, _ABSENT)
        bias = bias if repeats is None else bias.repeat(repeats, 1, 1, 1)
    wide, wide_v = _rounded(width, _CHANNELS), _rounded(width_v, _CHANNELS)

    def fitted(x: torch.Tensor, old: Size, new: Size, rows: Size) -> torch.Tensor:
        sizes = {} if is_static(old) and old == new else {3: new}
        return _padded(x, sizes | ({} if longer is None else {1: rows}))

    def flat(x: torch.Tensor, old: Size, new: Size) -> torch.Tensor:
        x = fitted(x, old, new, longer)
        return x.reshape(*shape_of(x)[:2], heads * new)

    def compute(*inputs: torch.Tensor | None) -> torch.Tensor:
        q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in inputs[:3] if x is not None)
        scores = q @ k.mT
        weights = (scores if inputs[5] is None else scores + inputs[5]).softmax(3)
        return (weights @ v).transpose(1, 2).flatten(2)

    rows = tokens if longer is None else longer
    y = onnx_node(
        "com.microsoft::MultiHeadAttention",
        [flat(q, width, wide), flat(k, width, wide), flat(v, width_v, wide_v), None, None, bias],
        {"num_heads": heads, "scale": 1.0},
        shape=(batch, rows, heads * wide_v),
        compute=compute,
    )
    return fitted(y.reshape(batch, rows, heads, wide_v), wide_v, width_v, tokens)


def fused_heads(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, width_v: Size) -> torch.Tensor:
    """`fused_attention` for `(batch, heads, tokens, channels)`, of which any may vary.

    Each head is one item of the batch, which needs no transposing.
    """
    batch, heads, tokens, width = shape_of(q)
    rows = (x.reshape(batch * heads, shape_of(x)[2], 1, shape_of(x)[3]) for x in (q, k, v))
    return fused_attention(*rows, widths=(width, width_v)).reshape(batch, heads, tokens, width_v)


def fused_windows(
    qkv: torch.Tensor,
    heads: int,
    scale: float | torch.Tensor,
    bias: torch.Tensor,
    mask: torch.Tensor | None,
    *,
    cosine: bool = False,
) -> torch.Tensor:
    """The attention of Swin's module: `(windows, tokens, 3 * n)` to `(windows, tokens, n)`.

    `bias` is `(1, heads, tokens, tokens)`, and `mask` is `(windows of one image, tokens, tokens)`.
    `scale` may have a value for each head. `cosine` normalises queries and keys, as in Swin V2.
    """
    (windows, tokens, _), width = shape_of(qkv), fixed(qkv.shape[2]) // (3 * heads)
    q, k, v = qkv.reshape(windows, tokens, 3 * heads, width).split([heads] * 3, 2)
    q, k = scaled(q, k, scale, cosine)
    repeats = None
    if mask is not None:
        bias, repeats = bias + mask.unsqueeze(1), windows // shape_of(mask)[0]
    y = fused_attention(q, k, v, bias, repeats=repeats)
    return y.reshape(windows, tokens, heads * width)


def scaled(
    q: torch.Tensor, k: torch.Tensor, scale: float | torch.Tensor, cosine: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """`(..., heads, channels)` queries and keys, such that their product needs no scale."""
    if cosine:
        q, k = unit(q), unit(k)
    return q * (scale.reshape(-1, 1) if isinstance(scale, torch.Tensor) else scale), k


def unit(x: torch.Tensor) -> torch.Tensor:
    """`F.normalize`, less the Shape and Expand nodes that it exports as."""
    return x / torch.linalg.vector_norm(x, dim=-1, keepdim=True).clamp(min=1e-12)


def _rounded(size: Size, step: int) -> Size:
    return ceil_div(size, step) * step


def _padded(x: torch.Tensor, sizes: dict[int, Size], fill: float = 0) -> torch.Tensor:
    """`x`, padded or cut at the end of some axes to their `sizes`.

    Not `F.pad` or a slice, for which dynamo would assume what the example's amounts are.
    """
    shape = list(shape_of(x))
    amounts = [sizes[axis] - n if axis in sizes else 0 for axis, n in enumerate(shape)]
    if is_static(amounts) and not any(amounts):
        return x
    pads = size_tensor([*[0] * len(shape), *amounts])

    def compute(*_: torch.Tensor | None) -> torch.Tensor:
        return F.pad(x, [n for end in reversed(amounts) for n in (0, fixed(end))], value=fill)

    inputs = [x, pads, size_tensor(fill, x.device, x.dtype) if fill else None]
    shape = [sizes.get(axis, n) for axis, n in enumerate(shape)]
    return onnx_node("Pad", inputs, shape=shape, compute=compute)
