"""Distances, matrix inverse and linear systems."""

from typing import Any

import torch
from torch import Tensor

from exportable.capture.export_call import current_target
from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.capture.sizes import fixed, is_static
from exportable.ops.operators import linalg

from ._support import named, operator_patch, tracer

#: The largest matrix to unroll, at about 15 nodes a row.
_LARGEST = 32
_MATMUL = {
    "use_mm_for_euclid_dist_if_necessary": None,
    "use_mm_for_euclid_dist": True,
    "donot_use_mm_for_euclid_dist": False,
}


@operator_patch("cdist", torch.cdist)
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Any:
    """Dynamo has no translation. The tracer's gives NaN for points that coincide, and is wrong
    for `p=0` and `p=inf`.
    """
    if compute_mode not in _MATMUL or p < 0 or min(x1.ndim, x2.ndim) < 2:
        return NotImplemented
    return linalg.cdist(x1, x2, p, _MATMUL[compute_mode])


@operator_patch("inverse", *named("inverse"), torch.linalg.inv)
def inverse(input: Tensor | None = None, *, A: Tensor | None = None) -> Any:
    """Neither exporter has a translation, since ONNX has no such operator.

    Up to 32 x 32 it is elimination written out for the example's matrix size, and the graph
    rejects another. Larger matrices, and under dynamo those whose size varies, use onnxruntime's
    own `Inverse`. A singular matrix gives inf or NaN, where torch raises.
    """
    a = A if input is None else input
    if a is None or a.ndim < 2 or not a.is_floating_point():
        return NotImplemented
    if n := _unrolled_size(a):
        return linalg.solve(a, None, n)
    if can_emit() and current_target().microsoft_operators:
        return onnx_node("com.microsoft::Inverse", [a], shape=a.shape, compute=torch.inverse)
    return NotImplemented


@operator_patch("inv_ex", torch.linalg.inv_ex)
def inv_ex(A: Tensor, *, check_errors: bool = False) -> Any:
    """Neither exporter has a translation. `info` is 1 for a singular matrix."""
    result = torch.linalg.inv(A)
    info = (~result.isfinite()).flatten(-2).any(-1).to(torch.int32)
    return torch.return_types.linalg_inv_ex((result, info))  # type: ignore[attr-defined]


@operator_patch("solve", torch.linalg.solve)
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Any:
    """Neither exporter has a translation. The limits are those of `operators.inverse`."""
    if A.ndim < 2 or not A.is_floating_point():
        return NotImplemented
    read = fixed if tracer() else str
    vectors = B.ndim == 1 or list(map(read, B.shape)) == list(map(read, A.shape[:-1]))
    if vectors and not left:
        return NotImplemented
    a, b = (
        (A, B[..., None] if vectors else B) if left else (A.transpose(-1, -2), B.transpose(-1, -2))
    )
    x = linalg.solve(a, b, n) if (n := _unrolled_size(a)) else torch.linalg.inv(a) @ b
    return x[..., 0] if vectors else x if left else x.transpose(-1, -2)


def _unrolled_size(a: Tensor) -> int | None:
    n = fixed(a.shape[-1]) if tracer() else a.shape[-1]
    return n if is_static(n) and n <= _LARGEST else None


@operator_patch("cosine_similarity", torch.cosine_similarity, when=tracer)
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Any:
    """The tracer takes each operand's norm before broadcasting, and torch takes it after."""
    if x1.ndim == x2.ndim and len({fixed(x.shape[dim]) for x in (x1, x2) if x.ndim}) < 2:
        return NotImplemented
    a, b = torch.broadcast_tensors(x1, x2)
    return torch.cosine_similarity(a, b, dim, eps)
