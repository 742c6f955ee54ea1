"""Distances and small linear systems, from standard ONNX operators."""

import torch

from exportable.capture.export_call import current_target
from exportable.capture.sizes import is_static, shape_of
from exportable.ops.operators.indices import cast, wide

#: `torch.cdist` subtracts point by point up to this many points, and multiplies matrices beyond.
_FEW_POINTS = 25


def cdist(a: torch.Tensor, b: torch.Tensor, p: float, use_matmul: bool | None) -> torch.Tensor:
    """The `p`-norm distances `(..., m, n)` between `a: (..., m, d)` and `b: (..., n, d)`."""
    counts = [shape_of(a)[-2], shape_of(b)[-2]]
    many = use_matmul or any(is_static(n) and n > _FEW_POINTS for n in counts)
    if p == 2 and use_matmul is not False and (many or not is_static(counts)):
        # Expanding the square cancels digits. Where torch may not expand it, keep more of them.
        work = torch.float64 if current_target().float64 and not many else wide(a.dtype)
        u, v = cast(a, work), cast(b, work).transpose(-1, -2)
        squares = (u * u).sum(-1, keepdim=True) + (v * v).sum(-2, keepdim=True) - 2 * (u @ v)
        return cast(cast(squares, wide(a.dtype)).relu().sqrt(), a.dtype)

    gaps = (a.unsqueeze(-2) - b.unsqueeze(-3)).abs()
    if p == 0:
        return (gaps > 0).to(a.dtype).sum(-1)
    if p == torch.inf:
        return gaps.amax(-1)
    if p == 1:
        return gaps.sum(-1)
    return (gaps * gaps).sum(-1).sqrt() if p == 2 else gaps.pow(p).sum(-1).pow(1 / p)


def solve(a: torch.Tensor, b: torch.Tensor | None, n: int) -> torch.Tensor:
    """`x` with `a @ x == b` for `a: (..., n, n)` and `b: (..., n, k)`; the inverse with no `b`.

    Gauss-Jordan elimination with partial pivoting, unrolled. A singular `a` gives inf or NaN.
    """
    work = cast(a, wide(a.dtype))
    if b is None:
        b = torch.eye(n, dtype=work.dtype, device=a.device).expand_as(work)
    else:
        b = cast(b, work.dtype)
        work, b = work + torch.zeros_like(b[..., :1]), b + torch.zeros_like(work[..., :1])
    rows = torch.cat([work, b], -1)
    numbers = torch.arange(n, device=a.device)[:, None]
    unused = torch.ones_like(numbers, dtype=torch.bool)
    order = []
    for _ in range(n):  # each step clears the first column that is left, and drops it
        column, rows = rows[..., :1], rows[..., 1:]
        is_pivot = numbers == torch.where(unused, column.abs(), -1.0).argmax(-2, keepdim=True)
        order.append(is_pivot.to(rows.dtype))
        chosen = order[-1].transpose(-1, -2)
        pivot_row = (chosen @ rows) / (chosen @ column)
        rows = torch.where(is_pivot, pivot_row, rows - column * pivot_row)
        unused = unused & ~is_pivot
    return cast(torch.cat(order, -1).transpose(-1, -2) @ rows, a.dtype)
