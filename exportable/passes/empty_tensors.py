"""Let a graph reshape a tensor that has turned out empty."""

import math

import onnx_ir as ir

from exportable.capture.export_call import ExportCall
from exportable.passes import reading

_MAY_EMPTY = ("Compress", "NonMaxSuppression", "NonZero", "Slice")


def reshape_empty_tensors(model: ir.Model, call: ExportCall) -> bool:
    """To torch a size of 0 is 0. To the tracer's Reshape it means "as in the input".

    Only shapes that are put together from sizes are changed: the tracer itself writes constant
    zeros that mean the other thing.
    """
    if call.exporter != "tracer" or (reading.opset(model) or 0) < 14:
        return False
    sources = [
        node.outputs[0]
        for node in model.graph
        if node.op_type in _MAY_EMPTY and _operator(node.inputs[0]) != "Shape"
    ]
    maybe_empty = reading.downstream(model, sources)
    reshapes = [
        node
        for node in model.graph
        if node.op_type == "Reshape" and node.inputs[0] in maybe_empty and _of_sizes(node.inputs[1])
    ]
    for node in reshapes:
        node.attributes["allowzero"] = ir.AttrInt64("allowzero", 1)
    return bool(reshapes)


def keep_leading_axes(model: ir.Model, call: ExportCall) -> bool:
    """Where only fixed last axes are joined, let the others be as they are in the tensor itself.

    Dynamo computes them from the inputs' sizes, by what it assumed of the example. That takes more
    nodes, and fails where a size of 1 was broadcast against another.
    """
    changed = False
    for node in model.graph if call.exporter == "dynamo" else ():
        source = node.inputs[0] if node.op_type == "Reshape" else None
        if source is None or source.shape is None or (new := node.outputs[0].shape) is None:
            continue
        leading, last = list(new)[:-1], list(source.shape)[len(new) - 1 :]
        varying = [size for size in leading if not isinstance(size, int)]
        if (
            len(new) < len(source.shape)
            and len(varying) > 1  # the optimiser writes a single one as -1
            and all(size.value is not None for size in varying)
            and leading == list(source.shape)[: len(leading)]
            and all(isinstance(size, int) and size > 0 for size in last)
        ):
            sizes = [0] * len(leading) + [math.prod(n for n in last if isinstance(n, int))]
            shape = ir.node("Constant", [], {"value": ir.tensor(sizes, ir.DataType.INT64)})
            shape.outputs[0].name = f"{node.outputs[0].name}_sizes"
            model.graph.insert_before(node, shape)
            node.replace_input_with(1, shape.outputs[0])
            node.attributes.pop("allowzero", None)
            changed = True
    return changed


def _operator(value: ir.Value | None) -> str | None:
    node = None if value is None else value.producer()
    return None if node is None else node.op_type


def _of_sizes(shape: ir.Value | None) -> bool:
    """Whether `shape` is joined from computed sizes and positive constants."""
    node = None if shape is None else shape.producer()
    if node is None or node.op_type != "Concat":
        return False
    tensors = (reading.constant(_unwrapped(piece)) for piece in node.inputs)
    return all(tensor is None or (tensor.numpy() > 0).all() for tensor in tensors)


def _unwrapped(piece: ir.Value | None) -> ir.Value | None:
    node = None if piece is None else piece.producer()
    return node.inputs[0] if node is not None and node.op_type == "Unsqueeze" else piece
