"""Write nodes that the target lacks with ones that it has. What has no other form stays."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from exportable.capture.export_call import ExportCall
from exportable.passes import reading
from exportable.passes.element_types import element_types
from exportable.passes.writing import Writer
from exportable.targets import TARGETS

_T = ir.DataType
_INTEGERS = (_T.UINT8, _T.INT8, _T.INT16, _T.INT32, _T.INT64)


def substitute_nodes(model: ir.Model, call: ExportCall) -> bool:
    if not TARGETS[call.target].builds_engine:
        return False
    nodes = [n for n in reading.nodes(model) if not n.domain and n.op_type in _FORMS]
    types, changed = element_types(model) if nodes else {}, False
    kinds = [types.get(node.inputs[0]) or _T.UNDEFINED for node in nodes]
    for node, kind in zip(nodes, kinds, strict=True):
        new = Writer(node, "as", reading.opset(model) or 20)
        if (result := _FORMS[node.op_type](new, node, kind)) is not None:
            new.replace(result)
            changed = True
    return changed


def _scatter_rows(new: Writer, node: ir.Node, _: ir.DataType) -> ir.Value | None:
    """ScatterND with a reduction, as ScatterElements with the indexed axes joined into one."""
    data, indices, updates = node.inputs
    reduction = reading.attribute(node, "reduction", "none")
    if reduction == "none":
        return None
    sizes, axes = new("Shape", data), new("Shape", indices, start=-1)
    indexed, others = new("Slice", sizes, [0], axes), new("Slice", sizes, axes, [2**62])
    count, width = new("ReduceProd", indexed), new("ReduceProd", new("Concat", others, [1], axis=0))
    numbers = new("Reshape", new("Range", 0, new("Squeeze", count), 1), indexed, allowzero=1)
    rows = new("Flatten", new("Unsqueeze", new("GatherND", numbers, indices), [-1]), axis=-1)
    shape = new("Concat", new("Shape", rows, end=1), width, axis=0)
    table = new(
        "ScatterElements",
        new("Reshape", data, new("Concat", count, width, axis=0), allowzero=1),
        new("Expand", rows, shape),
        new("Reshape", updates, shape, allowzero=1),
        reduction=reduction,
    )
    return new("Reshape", table, sizes, allowzero=1)


def _with_another_axis(new: Writer, node: ir.Node, _: ir.DataType) -> ir.Value | None:
    """TensorRT's ArgMax and ArgMin take no vector. The tracer's graph does not say what is one."""
    x = node.inputs[0]
    if x is None or (x.shape is not None and len(x.shape) > 1):
        return None
    far = [0 if reading.attribute(node, "axis", 0) < 0 else -1]
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    return new.along(
        "Squeeze", new(node.op_type, new.along("Unsqueeze", x, far), **attributes), far
    )


def _resize_to_chosen_sizes(new: Writer, node: ir.Node, _: ir.DataType) -> ir.Value | None:
    """Under dynamo, a choice between two sizes is `a + (b - a) * flag`.

    TensorRT-RTX takes such a size for negative, and refuses the Resize. It does not reason through
    a Where, so the sizes pass through one that changes nothing.
    """
    sizes = reading.argument(node, 3)
    if sizes is None or "axes" in node.attributes or not any(map(_multiplies, _arithmetic(sizes))):
        return None
    given = new("Shape", node.inputs[0])
    sizes = new("Where", new("Equal", sizes, given), given, sizes)
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    return new("Resize", *node.inputs[:3], sizes, **attributes)


def _arithmetic(size: ir.Value | None) -> set[ir.Node]:
    """The nodes that compute `size`, back to the shapes that it is read from."""
    found: set[ir.Node] = set()
    waiting = [size]
    while waiting:
        value = waiting.pop()
        if value is not None and (node := value.producer()) is not None and node not in found:
            found.add(node)
            waiting += () if node.op_type == "Shape" else node.inputs
    return found


def _multiplies(node: ir.Node) -> bool:
    """Whether `node` is a product of two numbers that both follow from sizes."""
    factors = (_arithmetic(value) for value in node.inputs)
    return node.op_type == "Mul" and all(any(n.op_type == "Shape" for n in f) for f in factors)


def _bitwise_not(new: Writer, node: ir.Node, kind: ir.DataType) -> ir.Value | None:
    if kind not in _INTEGERS:
        return None
    ones = np.array(-1).astype(kind.numpy())
    return _in_type(new, new("Sub", ones.astype(np.int64), _wide(new, node.inputs[0])), kind)


def _bitwise(new: Writer, node: ir.Node, kind: ir.DataType) -> ir.Value | None:
    """A mask of low bits is a remainder. Other masks go bit by bit, and only for bytes."""
    if kind not in _INTEGERS:
        return None
    for x, other in (node.inputs, node.inputs[::-1]) if node.op_type == "BitwiseAnd" else ():
        mask = _number(other)
        if mask is not None and 0 <= mask < 2**62 and mask & (mask + 1) == 0:
            return _in_type(new, new("Mod", _wide(new, x), mask + 1), kind)
    if kind != _T.UINT8:
        return None
    a, b = (_wide(new, x) for x in node.inputs)
    powers = 2 ** np.arange(8, dtype=np.int64)
    bits = (new("Mod", new("Div", new("Unsqueeze", x, [-1]), powers), 2) for x in (a, b))
    both = new("ReduceSum", new("Mul", new("Mul", *bits), powers), [-1], keepdims=0)
    if node.op_type != "BitwiseAnd":
        twice = 1 + (node.op_type == "BitwiseXor")
        both = new("Sub", new("Add", a, b), new("Mul", both, twice))
    return _in_type(new, both, kind)


def _number(value: ir.Value | None) -> int | None:
    """The value of a constant with no axes, before or after a Cast that keeps it."""
    node = None if value is None else value.producer()
    if node is not None and node.op_type in ("Cast", "CastLike"):
        number = _number(node.inputs[0])
        kind = node.outputs[0].dtype
        return number if number and kind and kind.is_integer() and number <= kind.max else None
    tensor = reading.constant(value)
    return None if tensor is None or len(tensor.shape) else int(tensor.numpy())


def _wide(new: Writer, x: ir.Value | None) -> ir.Value:
    return new("Cast", x, to=int(_T.INT64))


def _in_type(new: Writer, x: ir.Value, kind: ir.DataType) -> ir.Value:
    return new("Cast", x, to=int(kind))


_FORMS: dict[str, Callable[[Writer, ir.Node, ir.DataType], ir.Value | None]] = {
    "ScatterND": _scatter_rows,
    **dict.fromkeys(("ArgMax", "ArgMin"), _with_another_axis),
    "Resize": _resize_to_chosen_sizes,
    "BitwiseNot": _bitwise_not,
    **dict.fromkeys(("BitwiseAnd", "BitwiseOr", "BitwiseXor"), _bitwise),
}
