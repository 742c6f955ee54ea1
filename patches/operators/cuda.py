"""Graph forms for onnxruntime's CUDA provider."""

import functools
from typing import Any

import torch
from torch import Tensor

from exportable.capture.export_call import current_export
from exportable.capture.sizes import fixed, is_static, shape_of, size_max
from exportable.ops.attention.fused import WHERE_FUSED, can_fuse, fused_heads
from exportable.ops.operators.indices import as_scalar

from ._support import aten_patch, same_on_example, tracer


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
    if tracer() and current_export().dynamic and 1 in map(fixed, query.shape[:2]):
        # One of the three may stay at 1 where the others grow.
        sizes = [functools.reduce(size_max, (x.shape[i] for x in tensors)) for i in (0, 1)]
        query, key, value = (x.expand(*sizes, -1, -1) for x in tensors)
    if scale is None:
        width = shape_of(query)[3]
        scale = width**-0.5 if is_static(width) else as_scalar(width, torch.float32, None).rsqrt()
    return fused_heads(query * scale, key, value, shape_of(value)[3])
