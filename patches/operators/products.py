"""`einsum`, and products of matrices."""

import functools
import string
from typing import Any

import torch
from torch import Tensor

from exportable.capture.export_call import current_target
from exportable.capture.sizes import is_static
from exportable.ops.operators.indices import promoted

from ._support import aten_patch, tracer


@aten_patch("einsum")
def einsum(equation: Any, *operands: Any, path: Any = None) -> Any:
    """The graph does not load if ellipses stand for different numbers of axes, and is wrong or
    fails for capital letters.
    """
    if len(operands) == 1 and isinstance(operands[0], (list, tuple)):
        operands = tuple(operands[0])
    if not isinstance(equation, str):
        return NotImplemented
    left, arrow, result = "".join(equation.split()).replace("...", ".").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        return NotImplemented
    spans = [x.ndim - len(term) + 1 for term, x in zip(terms, operands, strict=True)]
    covered = {span for term, span in zip(terms, spans, strict=True) if "." in term}
    summed = bool(covered and arrow) and "." not in result
    most = int(not current_target().builds_engine)  # TensorRT has no ellipsis before 10.12
    if len(covered) <= most and not summed and equation == equation.lower():
        return NotImplemented
    letters = sorted(set(left) - set(".,"))
    if not arrow:
        result = "." + "".join(letter for letter in letters if left.count(letter) == 1)
    longest = max(covered, default=0)
    if len(letters) + longest > len(string.ascii_lowercase):
        return NotImplemented
    names = dict(zip(letters, string.ascii_lowercase[longest:], strict=False))

    def spelled(term: str, span: int) -> str:
        return "".join(
            names.get(c) or string.ascii_lowercase[longest - span : longest] for c in term
        )

    inputs = ",".join(map(spelled, terms, spans))
    return torch.einsum(f"{inputs}->{spelled(result, longest)}", *operands)


@aten_patch("kron")
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The tracer has no translation, and dynamo's freezes the sizes."""
    rank = max(input.ndim, other.ndim)
    a, b = (x[(None,) * (rank - x.ndim)] for x in promoted(input, other))
    whole = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return whole.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@aten_patch("multi_dot", "linalg_multi_dot")
def multi_dot(tensors: Any) -> Tensor:
    """The tracer has no translation, and dynamo's freezes the sizes. This goes left to right."""
    return functools.reduce(torch.matmul, tensors)


@aten_patch("matrix_power", "matrix_power linalg_matrix_power")
def matrix_power(input: Tensor, n: int) -> Any:
    """The tracer has no translation, and dynamo's fails or is wrong for some powers."""
    if not is_static(n):
        return NotImplemented
    if n == 0:
        places = torch.arange(input.shape[-1], device=input.device)
        return torch.zeros_like(input) + (places[:, None] == places).to(input.dtype)
    base = result = torch.linalg.inv(input) if n < 0 else input.clone()
    for digit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if digit == "1" else result @ result
    return result


@aten_patch("addbmm", when=tracer)
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """The tracer has no translation."""
    total = (batch1 @ batch2).sum(0).to(input.dtype) * alpha
    return total if is_static(beta) and beta == 0 else total + input * beta


@aten_patch("bilinear", when=tracer)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The tracer has no translation."""
    rows = (input1[..., None, None, :] @ weight)[..., 0, :]
    result = (rows @ input2[..., None])[..., 0]
    return result if bias is None else result + bias
