"""Sizes that the graph computes from tensors, and their values on the example input."""

import torch

from exportable.capture.recording import by_tracer
from exportable.capture.sizes import Size
from exportable.torch_internals import assume, symbolic_parts


def size_from(value: torch.Tensor, minimum: int = 0, example: int | None = None) -> Size:
    """A one-element integer tensor as a size, which the caller knows to be at least `minimum`.

    Under `torch.export` this is a new symbol. Given its `example` value, later code can branch on
    it just as on the size of an input.
    """
    if by_tracer():
        return value.reshape(())
    size = value.item()
    if isinstance(size, torch.SymInt):
        assume(size >= minimum)
        expression, known, _ = symbolic_parts(size)
        if example is not None and expression.is_Symbol:
            known[expression] = expression * 0 + example  # as a sympy integer
    return size


def split_by(x: torch.Tensor, lengths: list[Size], dim: int = 0) -> list[torch.Tensor]:
    """`x.split(lengths, dim)` as slices, since dynamo would make an ONNX sequence of it."""
    if len(lengths) == 1:
        return [x]
    parts, start = [], 0
    for length in lengths:
        parts.append(x.narrow(dim, start, length))
        start = start + length
    return parts
