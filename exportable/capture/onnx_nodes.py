"""Put ONNX operators into the graph directly, under either exporter."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from exportable.capture.export_call import ExportCall, current_export, during
from exportable.capture.recording import by_tracer, is_tracing
from exportable.capture.sizes import Size, is_static
from exportable.torch_internals import paused, untraced

Attribute = int | float | str | Sequence[int] | Sequence[float] | Sequence[str]
Compute = Callable[..., torch.Tensor]

_ARITHMETIC = ("Constant", "Cast", "Add", "Sub", "Mul", "Div", "Mod", "Neg")


def onnx_node(
    operator: str,
    inputs: Sequence[torch.Tensor | None],
    attributes: Mapping[str, Attribute] | None = None,
    *,
    shape: Sequence[Size] | None = None,
    dtype: torch.dtype | None = None,
    compute: Compute | None = None,
) -> torch.Tensor:
    """The output of one ONNX operator: `"Gather"`, or `"com.microsoft::Inverse"` (version 1).

    `None` in `inputs` is an optional input left out. Write a standard operator as the export's
    opset defines it; dynamo builds its graph at opset 18 or later and converts it afterwards.
    `shape` and `dtype` (by default that of the first input) describe the result.

    `compute(*inputs)` is the same result from torch operators. Unless `can_emit()`, it is all that
    runs. The tracer takes the example's values from it, and has zeros without it. Without
    `shape`, dynamo runs it to learn the shape, and must then be able to translate its operators.
    """
    if compute is None and shape is None:
        raise ValueError(f"onnx_node({operator!r}) needs shape= or compute=")
    if not can_emit():
        if compute is None:
            raise RuntimeError(f"outside torch.onnx.export, onnx_node({operator!r}) needs compute=")
        return compute(*inputs)

    attributes = dict(attributes or {})
    first = next(x for x in inputs if x is not None)
    dtype = dtype or first.dtype
    # onnxruntime crashes on some operators whose last input is present but empty.
    given = inputs[: max(i for i, x in enumerate(inputs) if x is not None) + 1]
    if not by_tracer():
        if shape is None:
            assert compute is not None
            with during(ExportCall()):
                result = compute(*inputs)
            shape, dtype = result.shape, result.dtype
        version = 1 if "::" in operator else None
        result = torch.onnx.ops.symbolic(
            operator, given, attributes, dtype=dtype, shape=shape, version=version
        )
        return result if result.device == first.device else result.to(first.device)

    with untraced():
        result = compute(*inputs) if compute else first.new_zeros(tuple(shape or ()), dtype=dtype)
        known = [n if is_static(n) else None for n in shape] if shape else [None] * result.ndim
        if not current_export().dynamic:
            known = [*result.shape]
    typed = {f"{name}_{_kind(value)}": value for name, value in attributes.items()}

    def symbolic(g: Any, *values: Any) -> Any:
        output = g.op(operator, *(_absent(g) if v is None else v for v in values), **typed)
        if "::" in operator:  # ONNX's shape inference knows only the standard operators
            like = next(v for v in values if v is not None).type()
            output.setType(like.with_dtype(result.dtype).with_sizes(known))
        return output

    return lowered(symbolic, given, result)


def can_emit(since: int = 0) -> bool:
    """Whether `torch.onnx.export` is capturing this call, at opset `since` or later."""
    call = current_export()
    return call.exporter is not None and is_tracing() and (call.opset or since) >= since


def lowered(
    symbolic: Callable[..., Any], inputs: Sequence[torch.Tensor | None], result: torch.Tensor
) -> torch.Tensor:
    """For the tracer: `result`, as the value that `symbolic(g, *inputs)` builds in the graph.

    `symbolic` runs after the trace, when ONNX's shape inference has seen the nodes before it.
    """
    return _Lowered.apply(_Lowering(symbolic, result), *inputs)


def inferred_sizes(value: Any) -> list[int | None] | None:
    """Inside a `symbolic`: the sizes of a graph value, with `None` for what is not known."""
    return value.type().varyingSizes()


def if_fixed(sizes: Sequence[Size], fixed: torch.Tensor, general: torch.Tensor) -> torch.Tensor:
    """For the tracer: `fixed` if all of `sizes` turn out to be constants, else `general`.

    While tracing, every size looks as if it may vary. This leaves the choice between two equal
    results to the exporter's shape inference, and the other one is dropped from the graph.
    """
    if not can_emit():
        return general

    def symbolic(g: Any, fixed: Any, general: Any, *sizes: Any) -> Any:
        return fixed if all(map(is_constant, sizes)) else general

    return lowered(symbolic, (fixed, general, *(n for n in sizes if not is_static(n))), fixed)


def if_sizes_fixed(
    x: torch.Tensor, axes: Sequence[int], fixed: torch.Tensor, general: torch.Tensor
) -> torch.Tensor:
    """`if_fixed` for the sizes of `x` along `axes`."""
    return if_fixed([x.size(axis) for axis in axes], fixed, general)


def is_constant(value: Any) -> bool:
    """Whether a value of the ONNX graph is simple arithmetic on constants and known sizes."""
    node = value.node()
    inputs = list(node.inputs())
    if node.kind() == "onnx::Gather" and inputs[0].node().kind() == "onnx::Shape":
        sizes, axis = inferred_sizes(inputs[0].node().input()), inputs[1].node()
        if sizes is None or axis.kind() != "onnx::Constant":
            return False
        return all(sizes[i] is not None for i in axis.t("value").flatten().tolist())
    return node.kind().removeprefix("onnx::") in _ARITHMETIC and all(map(is_constant, inputs))


@dataclasses.dataclass(eq=False, repr=False)
class _Lowering:
    symbolic: Callable[..., Any]
    result: torch.Tensor | None


class _Lowered(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, lowering: _Lowering, *inputs: torch.Tensor | None) -> torch.Tensor:
        # The trace keeps `lowering` alive, and must not keep every result with it.
        result, lowering.result = lowering.result, None
        assert result is not None
        with untraced():
            fresh = result.detach().clone()
        # The tracer wants a recorded operator behind the output. One that is given a tensor from
        # outside the trace would store it as a constant, so the values go in unseen.
        output = torch.empty(0, dtype=fresh.dtype, device=fresh.device)
        with paused():  # diagnosis follows which tensors come from the model's inputs
            for x in inputs:
                if x is not None:
                    output.copy_(torch.cat([output, x[None][:0].flatten().to(output)]))
        with untraced():
            output.set_(fresh)  # type: ignore[call-overload]
        return output

    @staticmethod
    def symbolic(g: Any, lowering: _Lowering, *inputs: Any) -> Any:
        return lowering.symbolic(g, *inputs)


def _kind(value: Attribute) -> str:
    """The suffix by which the tracer is told an attribute's type."""
    items = [value] if isinstance(value, (int, float, str)) else value
    if any(isinstance(item, str) for item in items):
        return "s"
    return "f" if any(isinstance(item, float) for item in items) else "i"


def _absent(g: Any) -> Any:
    value = g.op("prim::Constant")
    value.setType(torch.OptionalType.ofTensor())
    return value
