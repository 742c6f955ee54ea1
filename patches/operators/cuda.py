"""Graph forms for onnxruntime's CUDA provider."""

from typing import Any

from torch import Tensor

from exportable.capture.sizes import fixed, is_static
from exportable.ops.attention.fused import WHERE_FUSED, can_fuse, fused_attention

from ._support import aten_patch, same_on_example


@aten_patch("fused_attention", "scaled_dot_product_attention", when=WHERE_FUSED)
def attention(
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
    """Both exporters write out the scores, which the CUDA provider then stores. For the target
    `cuda`, attention with no mask is one node.
    """
    tensors = (query, key, value)
    if attn_mask is not None or dropout_p or is_causal or not can_fuse(query):
        return NotImplemented
    if not all(x.ndim == 4 and same_on_example(x.shape[:2], query.shape[:2]) for x in tensors):
        return NotImplemented
    heads, width, width_v = fixed(query.shape[1]), fixed(query.shape[3]), fixed(value.shape[3])
    if not is_static(heads, width, width_v, scale) or scale == 0:  # to onnxruntime, the default
        return NotImplemented
    q, k, v = (x.permute(0, 2, 1, 3) for x in tensors)
    y = fused_attention(q, k, v, scale=width**-0.5 if scale is None else scale)
    return y.permute(0, 2, 1, 3)
