"""Operators that the tracer lacks, from torch's own decompositions of them.

Torch decomposes the call for symbolic sizes, and the result is replayed under the tracer, where
each symbolic size becomes a traced one, and the other patches apply to each step.
"""

import itertools
from typing import Any

import torch
from torch import Tensor

from exportable.capture.export_call import ExportCall, current_export
from exportable.capture.onnx_nodes import can_emit
from exportable.capture.sizes import settle, size_max, size_min
from exportable.capture.traced_float import is_traced_size
from exportable.ops.operators import views
from exportable.ops.operators.indices import cast, sliced
from exportable.torch_internals import (
    decomposed,
    returns_tensors,
    tracer_translates,
    tree_flatten,
    tree_leaves,
    tree_unflatten,
    untraced,
)

from ._support import REPLACED, bindings, name_of, operator_patch, tracer

#: The steps that Python can't call by their own names.
_STEPS: dict[Any, Any] = {
    "_to_copy": lambda x, dtype=None, **_: cast(x, dtype or x.dtype),
    "_unsafe_view": torch.reshape,
    "alias": lambda x: x,
    "clone": lambda x, **_: x.clone(),
    "convert_element_type": cast,
    "copy_": lambda x, y, *_: _written(x, y.expand_as(x)),
    "index": lambda x, key: x[tuple(slice(None) if i is None else i for i in key)],
    "scalar_tensor": lambda x, dtype=None, device=None, **_: torch.full((), x, dtype=dtype).to(
        device
    ),
    "slice": lambda x, dim=0, start=None, end=None, step=1: sliced(x, dim, start, end, step),
    "sym_float": lambda n: n.float() if isinstance(n, Tensor) else float(n),
    "sym_max": size_max,
    "sym_min": size_min,
    "sym_numel": Tensor.numel,
    "sym_size": Tensor.size,
    "view": torch.reshape,
    "view_of": lambda x: x,
}


def _exports(call: ExportCall) -> bool:
    return tracer() and can_emit()


@operator_patch("decomposition", torch.ops.aten, when=_exports)
def decomposition(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """The tracer has no translation of about a third of torch's operators.

    Where torch can write one in terms of others, at any size, those are exported.
    """
    name = name_of(operator) if hasattr(operator, "__name__") else ""
    name = "matrix_H" if name == "H" else name
    plain = name.removesuffix("_")
    if _translates(f"aten::{plain}") or name.startswith("__") or not returns_tensors(name):
        return NotImplemented
    if plain == name:
        return replayed(operator, args, kwargs)
    if not (forms := [form for form in bindings(plain) if form is getattr(Tensor, plain, None)]):
        return NotImplemented
    result = replayed(forms[0], args, kwargs)
    return result if result is NotImplemented else _written(args[0], result)


def _written(x: Tensor, value: Tensor) -> Tensor:
    views.write(x, value.to(x.dtype))
    return x


def _translates(name: str) -> bool:
    return tracer_translates(name, current_export().opset or 20)


def _kept(name: str) -> bool:
    return _translates(name.removesuffix("_")) or name.removeprefix("aten::") in REPLACED


def replayed(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The call, from its decomposition. `NotImplemented` unless that gives the example's result."""
    leaves, spec = tree_flatten((args, kwargs))
    leaves[1:] = [settle(x) if is_traced_size(x) else x for x in leaves[1:]]
    tensors = [x for x in leaves if isinstance(x, Tensor)]
    if not tensors or "out" in kwargs or any(x.is_complex() for x in tensors):
        return NotImplemented

    def call(*given: Tensor) -> Any:
        rest = iter(given)
        positional, keywords = tree_unflatten(
            [next(rest) if isinstance(x, Tensor) else x for x in leaves], spec
        )
        return operator(*positional, **keywords)

    with untraced():
        expected, structure = tree_flatten(call(*tensors))
        shapes = [list(x.shape) for x in tensors]
    # For an empty result, a decomposition may take a short cut that holds at no other size.
    if not all(isinstance(y, Tensor) and y.numel() and not y.is_complex() for y in expected):
        return NotImplemented
    # Torch takes a size of 1 for a constant. It may be a batch, so wider shapes are tried first.
    attempts = ([[max(n, least) for n in shape] for shape in shapes] for least in (2, 3, 0))
    for attempt, _ in itertools.groupby(attempts):
        try:
            graph = decomposed(lambda *xs: tree_leaves(call(*xs)), tensors, attempt, _kept)
            results = [] if graph is None else _Replay(graph).run(*tensors)
        except Exception:  # not every operator works on symbolic sizes, nor on wider ones
            continue
        with untraced():
            if len(results) == len(expected) and all(map(_agree, results, expected)):
                return tree_unflatten(results, structure)
    return NotImplemented


def _agree(a: Tensor, b: Tensor) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if not a.is_floating_point() or not a.numel():
        return torch.equal(a, b)
    scale = b.nan_to_num(0, 0, 0).abs().max().item()
    tolerance = max(1e-3, 8 * torch.finfo(a.dtype).eps)
    return torch.allclose(a, b, tolerance, tolerance * scale, equal_nan=True)


class _Replay(torch.fx.Interpreter):
    """Runs each step through its Python binding, the only way in for a traced size."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        name = name_of(target)
        if name in _STEPS:
            return _STEPS[name](*args, **kwargs)
        if getattr(target, "__module__", None) == "_operator":  # arithmetic on sizes
            return target(*args)
        kwargs = {k: v for k, v in kwargs.items() if k not in ("layout", "pin_memory")}
        return (bindings(name) or [target])[0](*args, **kwargs)
