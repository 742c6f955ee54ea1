"""The precision of a graph, beside its model's, and the error that suits it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch
from torch.overrides import TorchFunctionMode

from exportable.arguments.trees import leaves
from exportable.passes import reading
from exportable.passes.element_types import Types, element_types
from exportable.passes.precision import operators
from exportable.passes.precision.emulation import NARROW
from exportable.torch_internals import tree_leaves
from exportable.verification import numbers
from exportable.verification.reference import Reference

_QUANTISED = ("Quantize", "Dequantize", "QLinear", "Integer", "QGemm", "QAttention", "NBits")


@dataclasses.dataclass(frozen=True)
class Precision:
    #: The coarsest type that the graph computes in, and the model does not.
    name: str = "float32"
    tolerance: float = numbers.TOLERANCE
    #: How far one rounding moves a value at most, as a share of it. 0 if the model's does as much.
    rounding: float = 0
    #: Whether it only holds the range of values that it was calibrated on.
    is_calibrated: bool = False
    #: The positions of the outputs that follow from a decision on rounded values.
    decided: frozenset[int] = frozenset()

    @property
    def is_reduced(self) -> bool:
        return self.rounding > 0


FULL = Precision()
#: Coarsest first. docs/precision.md has the errors of right graphs, which the tolerances allow for.
_KINDS = (
    Precision("int8", 0.3, 2**-6, is_calibrated=True),
    Precision("bfloat16", 0.15, 2**-8),
    Precision("float16", 0.02, 2**-11),
)


def precision_of(graph: ir.Model, reference: Reference) -> Precision:
    """A model that computes in a narrow type itself, as under autocast, gives no more room."""
    types = element_types(graph)
    rounded = {kind.name: _rounded_to(kind.name, graph, types) for kind in _KINDS}
    if not any(rounded.values()):
        return FULL
    own = _Types()
    try:
        output = reference.call(reference.example.values, own)
    except Exception:  # the example's trial says so
        return FULL
    for kind in _KINDS:
        if rounded[kind.name] and kind.name not in own.names:
            return dataclasses.replace(kind, decided=_decided(graph, rounded[kind.name], types))
    if any(getattr(leaf.value, "dtype", None) == torch.bfloat16 for leaf in leaves(output)):
        # What `numbers.tolerance_for` gives a float16 output. Here the arrays are float32.
        return Precision(tolerance=8 * torch.finfo(torch.bfloat16).eps)
    return FULL


def narrow_type(graph: ir.Model) -> ir.DataType | None:
    """float16 or bfloat16, if the graph has values of it."""
    found = set(element_types(graph).values())
    return next((dtype for dtype in reversed(NARROW) if dtype in found), None)


def _rounded_to(name: str, graph: ir.Model, types: Types) -> list[ir.Value]:
    if name == "int8":
        nodes = (n for n in reading.nodes(graph) if any(part in n.op_type for part in _QUANTISED))
        return [node.outputs[0] for node in nodes]
    return [value for value, dtype in types.items() if value and dtype == ir.DataType[name.upper()]]


def _decided(graph: ir.Model, rounded: list[ir.Value], types: Types) -> frozenset[int]:
    reached = reading.downstream(graph, rounded, lambda node: node.op_type in ("Shape", "Size"))
    decisions = [
        node.outputs[0]
        for node in graph.graph.all_nodes()
        if operators.decides(node) and not reached.isdisjoint(node.inputs)
        if any((dtype := types.get(x)) and dtype.is_floating_point() for x in node.inputs)
    ]
    decided = reading.downstream(graph, decisions)
    return frozenset(i for i, y in enumerate(graph.graph.outputs) if y in decided)


class _Types(TorchFunctionMode):
    """Notes the types that a model computes in."""

    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not torch.compiler.is_dynamo_compiling():
            made = (y for y in tree_leaves((args, result)) if isinstance(y, torch.Tensor))
            self.names.update(str(y.dtype).removeprefix("torch.") for y in made)
            if "quantize" in getattr(func, "__name__", ""):
                self.names.add("int8")
        return result
