"""Hold uint8 and int16 values in int32, for TensorRT. They wrap round as they do in torch.

The graph's inputs and outputs keep their types. TensorRT takes uint8 there, but not int16.
"""

import numpy as np
import onnx_ir as ir

from exportable.capture.export_call import ExportCall
from exportable.passes import reading
from exportable.passes.element_types import Types, element_types
from exportable.passes.writing import Writer
from exportable.targets import TARGETS

_T = ir.DataType
_NARROW = (_T.UINT8, _T.INT16)
#: Their results are among their inputs' values, so nothing wraps round.
_SELECTING = (
    "Clip Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Max Min Pad"
    " ReduceMax ReduceMin Reshape Slice SpaceToDepth Split Squeeze Tile TopK Transpose Trilu"
    " Unsqueeze Where"
)
#: These work alike on int32, but for the wrapping.
_COMPUTING = (
    "Abs Add ArgMax ArgMin BitwiseAnd BitwiseOr BitwiseXor Cast CastLike Constant ConstantOfShape"
    " Div Equal Greater GreaterOrEqual Less LessOrEqual Mod Mul Neg NonZero Pow Range"
    " ScatterElements ScatterND Shape Sign Size Sub"
)
#: These take no int32, and float32 holds every narrow value.
_IN_FLOAT = ("MaxPool", "Resize")


def widen_integers(model: ir.Model, call: ExportCall) -> bool:
    """Does nothing if any other operator has such a value, as in a quantized graph."""
    if not TARGETS[call.target].builds_engine:
        return False
    types = element_types(model)
    narrow = {v: t for v, t in types.items() if v and t in _NARROW and not _is_only_cast(v)}
    known = {*_SELECTING.split(), *_COMPUTING.split(), *_IN_FLOAT}
    nodes = [n for n in reading.nodes(model) if narrow.keys() & {*n.inputs, *n.outputs}]
    ports = {x for body in model.graph.subgraphs() for x in (*body.inputs, *body.outputs)}
    if not nodes or ports & narrow.keys() or any(n.domain or n.op_type not in known for n in nodes):
        return False
    for value, kind in narrow.items():
        assert kind is not None
        if (tensor := value.const_value) is not None and value.is_initializer():
            value.const_value, value.type = _widened(tensor), ir.TensorType(_T.INT32)
        elif (node := value.producer()) is None:
            _after_input(model.graph, value)
        else:
            _compute_wide(node, value, kind, types)
    return True


def _is_only_cast(value: ir.Value) -> bool:
    """Whether `value` is an input that is only cast to a float, or an output of a last Cast."""
    if (node := value.producer()) is not None:
        return value.is_graph_output() and node.op_type == "Cast" and not value.uses()
    is_fed = value.is_graph_input() and not value.is_initializer()
    casts = (
        n.op_type == "Shape"
        or (n.op_type == "Cast" and _T(reading.attribute(n, "to")).is_floating_point())
        for n in value.consumers()
    )
    return is_fed and all(casts)


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.tensor(tensor.numpy().astype(np.int32), name=tensor.name)


def _after_input(graph: ir.Graph, value: ir.Value) -> None:
    """By way of float32, the only type to which TensorRT 10 is documented to cast uint8."""
    uses = value.uses()
    first = ir.node("Cast", [value], {"to": int(_T.FLOAT)})
    first.outputs[0].name = f"{value.name}_FLOAT"
    graph.insert_before(graph[0], first)
    wide = Writer(first, "wide")("Cast", first.outputs[0], to=int(_T.INT32))
    for node, index in uses:
        node.replace_input_with(index, wide)


def _compute_wide(node: ir.Node, value: ir.Value, kind: ir.DataType, types: Types) -> None:
    uses, new, wide = value.uses(), Writer(node, f"wide{value.index()}"), value
    name, held = value.name, _T.INT32
    if node.op_type in ("Constant", "ConstantOfShape"):
        node.attributes["value"] = ir.AttrTensor(
            "value", _widened(reading.attribute(node, "value"))
        )
    elif node.op_type in _IN_FLOAT:
        cast = ir.node("Cast", node.inputs[:1], {"to": int(held := _T.FLOAT)})
        cast.outputs[0].name = f"{name}_FLOAT"
        node.prepend(cast)
        node.replace_input_with(0, cast.outputs[0])
        wide = new("Cast", value, to=int(_T.INT32))
    elif node.op_type in ("Cast", "CastLike"):
        source = types.get(node.inputs[0])
        held = _T.INT64 if source == _T.INT64 else _T.INT32
        node.op_type, node.attributes["to"] = "Cast", ir.AttrInt64("to", int(held))
        node.resize_inputs(1)
        if source not in (_T.BOOL, _T.UINT8, kind):
            wide = new("Cast", _wrapped(new, value, kind, held), to=int(_T.INT32))
    elif node.op_type not in _SELECTING.split():
        wide = _wrapped(new, value, kind, held)
    for user, index in uses:
        user.replace_input_with(index, wide)
    if value.is_graph_output():
        back = new("Cast", new("Cast", wide, to=int(_T.FLOAT)), to=int(kind))
        assert node.graph is not None
        node.graph.outputs[:] = [back if y is value else y for y in node.graph.outputs]
        value.name = f"{name}_{held.name}"
        back.name, back.dtype, back.shape = name, kind, value.shape
    value.type = ir.TensorType(held)


def _wrapped(new: Writer, x: ir.Value, kind: ir.DataType, held: ir.DataType) -> ir.Value:
    least, count = (np.array(n, held.numpy()) for n in (kind.min, 2**kind.bitwidth))
    if not least:
        return new("Mod", x, count)
    return new("Add", new("Mod", new("Sub", x, least), count), least)
