"""The real and imaginary parts of complex tensors, for the tracer, which has no complex type.

A complex tensor is computed as usual, and its parts beside it. Whatever turns it into real numbers
reads the parts, so nothing uses the complex nodes and the exporter drops them.
"""

from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from exportable.torch_internals import traced_value, untraced, write_count


class Parts(NamedTuple):
    """Tensors of one shape, or two numbers."""

    real: Any
    imaginary: Any

    def times(self, other: "Parts") -> "Parts":
        (a, b), (c, d) = self, other
        return Parts(a * c - b * d, a * d + b * c)

    def conjugate(self) -> "Parts":
        return Parts(self.real, -self.imaginary)

    def squared_length(self) -> Any:
        return self.real * self.real + self.imaginary * self.imaginary


_known = WeakIdKeyDictionary()


def remember(z: torch.Tensor, parts: Parts) -> torch.Tensor:
    _known[z] = parts, write_count(z)
    return z


def is_complex(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return isinstance(value, complex)
    with untraced():
        return value.is_complex()


def parts_of(z: Any) -> Parts | None:
    """The parts of a complex tensor or number. None if they are unknown, or `z` has changed."""
    if not is_complex(z):
        return None
    if isinstance(z, complex):
        return Parts(z.real, z.imag)
    if z in _known:
        parts, writes = _known[z]
        return parts if writes == write_count(z) else None
    if traced_value(z).node().kind() != "prim::Constant":
        return None
    with untraced():
        plain = z.resolve_conj()
        return Parts(plain.real.clone(), plain.imag.clone())
