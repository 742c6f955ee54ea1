"""The element type of each value in a graph, without shape inference, which would copy it."""

import functools
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from exportable.passes import reading

Types = dict[ir.Value | None, ir.DataType | None]
_T = ir.DataType
#: The attributes that name the type of a node's result.
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_ONLY = {"tensor(bool)": _T.BOOL, "tensor(int64)": _T.INT64, "tensor(int32)": _T.INT32}


def element_types(model: ir.Model) -> Types:
    """None stands for a type that is not known. A sequence has the type of its tensors."""
    types: Types = {None: None}
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        _follow(graph, (), reading.opset(model) or 20, types)
    return types


def _follow(graph: ir.Graph, given: Sequence[ir.Value | None], opset: int, types: Types) -> None:
    for value, outer in zip(graph.inputs, [*given, *[None] * len(graph.inputs)], strict=False):
        types[value] = value.dtype or types.get(outer)
    types |= {value: value.dtype for value in graph.initializers.values()}
    for node in graph:
        for value in filter(None, node.inputs):
            types.setdefault(value, value.dtype)
        for body in reading.bodies(node):
            _follow(body, node.inputs, opset, types)
        for index, result in enumerate(node.outputs):
            types[result] = _stated(node) or result.dtype or _implied(node, index, opset, types)


def _stated(node: ir.Node) -> ir.DataType | None:
    if node.domain:
        return None
    if node.op_type in ("Constant", "ConstantOfShape"):
        names = "".join(node.attributes)
        usual = _T.INT64 if "int" in names else _T.FLOAT if "float" in names or not names else None
        return getattr(reading.attribute(node, "value"), "dtype", usual)
    named = (reading.attribute(node, name) for name in TYPE_ATTRIBUTES)
    return next((_T(number) for number in named if number), None)


def _implied(node: ir.Node, index: int, opset: int, types: Types) -> ir.DataType | None:
    if bodies := reading.bodies(node):
        results = bodies[0].outputs[int(node.op_type == "Loop") :]
        return types.get(results[index]) if index < len(results) else None
    first = types.get(reading.argument(node, 0))
    if (found := schema(node, opset)) is None:
        return first if node.domain == "com.microsoft" else None
    variable = formal(found.outputs, index)
    alike = (types.get(x) for i, x in enumerate(node.inputs) if formal(found.inputs, i) == variable)
    allowed = (c.allowed_type_strs for c in found.type_constraints if c.type_param_str == variable)
    only = _ONLY.get("".join(next(allowed, [variable])))
    is_container = "Sequence" in node.op_type or "Optional" in node.op_type
    return next(filter(None, alike), only or (first if is_container else None))


def formal(parameters: Sequence[onnx.defs.OpSchema.FormalParameter], index: int) -> str:
    """The type variable, such as `T`, of an operator's input or output."""
    return parameters[min(index, len(parameters) - 1)].type_str


def schema(node: ir.Node, opset: int) -> onnx.defs.OpSchema | None:
    return None if node.domain else _schema(node.op_type, opset)


@functools.cache
def _schema(operator: str, opset: int) -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(operator, opset) if onnx.defs.has(operator, opset) else None
