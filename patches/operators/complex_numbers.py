"""Complex arithmetic under the tracer, as rotary position embeddings use it."""

from typing import Any

import torch
from torch import Tensor

from exportable.ops.operators.complex_parts import Parts, is_complex, parts_of, remember

from ._support import name_of, named, operator_patch, tracer

#: These act on each part alone.
_LINEAR = (
    "__getitem__ broadcast_to chunk clone contiguous cumsum detach expand flatten flip gather"
    " index_select mean narrow neg permute repeat repeat_interleave reshape roll select split"
    " squeeze sum t tile transpose unbind unflatten unsqueeze view"
)


def _polar(length: Any, angle: Tensor) -> Parts:
    return Parts(length * angle.cos(), length * angle.sin())


@operator_patch("complex.making", *named("complex polar view_as_complex", torch), when=tracer)
def making(operator: Any, first: Tensor, second: Tensor | None = None) -> Any:
    """The tracer has no complex type, so the graph holds real and imaginary parts."""
    if second is None:
        return remember(operator(first), Parts(first[..., 0], first[..., 1]))
    is_polar = name_of(operator) == "polar"
    parts = _polar(first, second) if is_polar else Parts(*_broadcast(first, second))
    return remember(operator(first, second), parts)


def _broadcast(real: Tensor, imaginary: Any) -> tuple[Tensor, Tensor]:
    return real + torch.zeros_like(imaginary), imaginary + torch.zeros_like(real)


@operator_patch(
    "complex.reading",
    *named("abs angle imag numel real shape size view_as_real"),
    when=tracer,
    complex=True,
)
def reading(operator: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    """The tracer can't read the parts or the sizes of a complex tensor."""
    if (parts := parts_of(input)) is None:
        return NotImplemented
    match name_of(operator):
        case "abs":
            return parts.squared_length().sqrt()
        case "angle":
            return torch.atan2(parts.imaginary, parts.real)
        case "imag":
            return parts.imaginary
        case "real":
            return parts.real
        case "view_as_real":
            return torch.stack(parts, -1)
    return operator(parts.real, *args, **kwargs)


@operator_patch("complex.layout", *named(_LINEAR), when=tracer, complex=True)
def layout(operator: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    """The tracer can't move or add up the elements of a complex tensor."""
    if (parts := parts_of(input)) is None:
        return NotImplemented
    if any(isinstance(x, torch.dtype) for x in (*args, *kwargs.values())):
        return NotImplemented
    result = operator(input, *args, **kwargs)
    on_part = Tensor.reshape if operator is Tensor.view else operator  # a part has other strides
    real, imaginary = (on_part(part, *args, **kwargs) for part in parts)
    if isinstance(result, Tensor):
        return remember(result, Parts(real, imaginary))
    return tuple(map(remember, result, map(Parts, real, imaginary)))


@operator_patch("complex.joining", *named("cat concat concatenate stack", torch), when=tracer)
def joining(operator: Any, tensors: Any, dim: int = 0) -> Any:
    """The tracer can't join complex tensors."""
    found = [parts_of(z) for z in tensors] if isinstance(tensors, (list, tuple)) else []
    if not found or any(parts is None for parts in found):
        return NotImplemented
    joined = (operator(column, dim) for column in zip(*found, strict=True))
    return remember(operator(tensors, dim), Parts(*joined))


@operator_patch(
    "complex.functions", *named("conj cpu cuda exp resolve_conj to"), when=tracer, complex=True
)
def functions(operator: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    """The tracer can't conjugate a complex tensor, take its exponential or move it to a device."""
    if (parts := parts_of(input)) is None:
        return NotImplemented
    result = operator(input, *args, **kwargs)
    if name_of(operator) == "conj":
        return remember(result, parts.conjugate())
    if name_of(operator) == "exp":
        return remember(result, _polar(parts.real.exp(), parts.imaginary))
    if not is_complex(result):
        return result
    return remember(result, Parts(*(p.to(result.device, result.dtype.to_real()) for p in parts)))


@operator_patch("complex.arithmetic", *named("add div mul sub"), when=tracer, complex=True)
def arithmetic(operator: Any, input: Any, other: Any) -> Any:
    """The tracer has no arithmetic on complex tensors."""
    if not (is_complex(input) or is_complex(other)):
        return NotImplemented
    a, b = (parts_of(x) if is_complex(x) else Parts(x, 0.0) for x in (input, other))
    if a is None or b is None:
        return NotImplemented
    match name_of(operator):
        case "mul":
            parts = a.times(b)
        case "div":
            parts = Parts(*(part / b.squared_length() for part in a.times(b.conjugate())))
        case name:
            sign = 1 if name == "add" else -1
            real, imaginary = a.real + sign * b.real, a.imaginary + sign * b.imaginary
            parts = Parts(real, imaginary + torch.zeros_like(real))
    return remember(operator(input, other), parts)
