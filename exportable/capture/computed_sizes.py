"""Sizes that the graph computes from tensors, and their values on the example input."""

import torch

from exportable.capture.sizes import Size, size_tensor
from exportable.capture.trace import example_size
from exportable.torch_internals import assume, symbolic_parts


def size_from(value: torch.Tensor, minimum: int = 0, example: int | None = None) -> Size:
    """A one-element integer tensor as a size, which the caller knows to be at least `minimum`.

    Under `torch.export` this is a new symbol. Given its `example` value, later code can branch on
    it just as on the size of an input.
    """
    if torch.jit.is_tracing():
        return value.reshape(())
    size = value.item()
    if isinstance(size, torch.SymInt):
        assume(size >= minimum)
        expression, known, _ = symbolic_parts(size)
        if example is not None and expression.is_Symbol:
            known[expression] = expression * 0 + example  # as a sympy integer
    return size


def example_value(size: Size) -> int | None:
    """What `size` is on the example, without assuming so in the graph. `None` if it isn't known."""
    if isinstance(size, torch.Tensor):
        return example_size(size)
    if not isinstance(size, torch.SymInt):
        return int(size)
    expression, computed, given = symbolic_parts(size)
    value = expression.subs({**computed, **given})
    return int(value) if value.is_number else None


def sizes_tensor(sizes: tuple[Size, ...], device: torch.device | None) -> torch.Tensor:
    """`sizes` as a 1-d int64 tensor."""
    return torch.stack([size_tensor(size, device) for size in sizes])


def split_by(x: torch.Tensor, lengths: list[Size], dim: int = 0) -> list[torch.Tensor]:
    """`x.split(lengths, dim)` as slices, since dynamo would make an ONNX sequence of it."""
    if len(lengths) == 1:
        return [x]
    parts, start = [], 0
    for length in lengths:
        parts.append(x.narrow(dim, start, length))
        start = start + length
    return parts
