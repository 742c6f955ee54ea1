"""Distances, matrix inverse and linear systems."""

from typing import Any

import torch
from torch import Tensor

from exportable.capture.export_call import current_target
from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.capture.sizes import fixed, is_static
from exportable.ops.operators import linalg

from ._support import aten_patch, named, operator_patch, same_on_example, tracer

#: The largest matrix to unroll, at about 15 nodes a row.
_LARGEST = 32
_RESULTS: Any = torch.return_types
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
    return _RESULTS.linalg_inv_ex((result, info))


@operator_patch("solve", torch.linalg.solve)
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Any:
    """Neither exporter has a translation. The limits are those of `operators.inverse`."""
    if A.ndim < 2 or not A.is_floating_point():
        return NotImplemented
    vectors = B.ndim == 1 or same_on_example(B.shape, A.shape[:-1])
    if vectors and not left:
        return NotImplemented
    a, b = (
        (A, B[..., None] if vectors else B) if left else (A.transpose(-1, -2), B.transpose(-1, -2))
    )
    x = linalg.solve(a, b, n) if (n := _unrolled_size(a)) else torch.linalg.inv(a) @ b
    return x[..., 0] if vectors else x if left else x.transpose(-1, -2)


@aten_patch("solve_ex", "linalg_solve_ex")
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    """Neither exporter has a translation. `info` is 1 for a singular matrix."""
    info = torch.linalg.inv_ex(A)[1]
    return _RESULTS.linalg_solve_ex((torch.linalg.solve(A, B, left=left), info))


@aten_patch("solve_triangular", "linalg_solve_triangular")
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Neither exporter has a translation. The limits are those of `operators.inverse`."""
    places = torch.arange(A.shape[-1], device=A.device)
    ahead = places - places[:, None]
    a = A.masked_fill(ahead < 0 if upper else ahead > 0, 0)
    inverse = torch.linalg.inv(a.masked_fill(ahead == 0, 1) if unitriangular else a)
    return inverse @ B if left else B @ inverse


@aten_patch("triangular_solve")
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Any:
    """Neither exporter has a translation. The limits are those of `operators.inverse`."""
    a = A.transpose(-1, -2) if transpose else A
    x = solve_triangular(a, input, upper=upper != transpose, unitriangular=unitriangular)
    return _RESULTS.triangular_solve((x, A + torch.zeros_like(x[..., :1])))


@aten_patch("slogdet", "slogdet linalg_slogdet")
def slogdet(A: Tensor) -> Any:
    """Neither exporter has a translation. The determinant must be in the range of the type."""
    determinant = torch.linalg.det(A)
    return _RESULTS.linalg_slogdet((determinant.sign(), determinant.abs().log()))


def _unrolled_size(a: Tensor) -> int | None:
    n = fixed(a.shape[-1]) if tracer() else a.shape[-1]
    return n if is_static(n) and n <= _LARGEST else None


@operator_patch("cosine_similarity", torch.cosine_similarity, when=tracer)
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Any:
    """The tracer takes each operand's norm before broadcasting, and torch takes it after. It also
    keeps the product of the norms above `eps`, where torch keeps each.
    """
    a, b = torch.broadcast_tensors(x1, x2)
    first, second = ((x * x).sum(dim).sqrt().clamp(min=eps) for x in (a, b))
    return (a * b).sum(dim) / first / second


@aten_patch("pairwise_distance", when=tracer)
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The tracer's graph is wrong, and gives NaN for an odd `p`."""
    return torch.linalg.vector_norm(x1 - x2 + eps, p, -1, keepdim)


@aten_patch("pdist")
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """Neither exporter has a translation."""
    count = input.shape[0]
    places = torch.arange(count, device=input.device)
    pairs = torch.nonzero_static(places[:, None] < places, size=count * (count - 1) // 2)
    return torch.linalg.vector_norm(input[pairs[:, 0]] - input[pairs[:, 1]], p, -1)
