"""Find instance and group norms in a graph."""

import dataclasses

import onnx_ir as ir

from exportable.passes import reading
from exportable.passes.volumes.layers import is_per_channel


@dataclasses.dataclass
class Norm:
    x: ir.Value
    groups: int
    epsilon: float
    #: Mul and Add, with a number for each channel, that follow in this order.
    affine: list[tuple[str, ir.Value]]
    #: Each feeds only the next, and the last gives the result.
    nodes: list[ir.Node]


def norm_at(node: ir.Node) -> Norm | None:
    """The norm that starts at `node`, if its input is a volume."""
    norm = _instance_norm(node) or _group_norm(node)
    while norm and (after := _only_reader(norm.nodes[-1], "Mul", "Add")):
        numbers = after.inputs[1]
        if numbers is None or not is_per_channel(numbers):
            break
        if norm.groups == 1 and _size(numbers) > 1:  # it may broadcast a single channel
            break
        norm.affine.append((after.op_type, numbers))
        norm.nodes.append(after)
    return norm


def _size(value: ir.Value | None) -> int:
    tensor = reading.constant(value)
    return 0 if tensor is None else tensor.size


def _instance_norm(node: ir.Node) -> Norm | None:
    if (node.domain, node.op_type) != ("", "InstanceNormalization"):
        return None
    x, scale, bias = node.inputs
    if x is None or scale is None or bias is None or not _size(scale):
        return None
    epsilon = reading.attribute(node, "epsilon", 1e-5)
    return Norm(x, _size(scale), epsilon, [("Mul", scale), ("Add", bias)], [node])


def _group_norm(node: ir.Node) -> Norm | None:
    """Both exporters write it as a plain instance norm of `(batch, groups, -1)`."""
    middle = _only_reader(node, "InstanceNormalization") if node.op_type == "Reshape" else None
    if middle is None:
        return None
    norm, last = _instance_norm(middle), _only_reader(middle, "Reshape")
    if norm is None or last is None or (x := node.inputs[0]) is None:
        return None
    if set(_numbers(middle.inputs[1])) != {1} or set(_numbers(middle.inputs[2])) != {0}:
        return None
    known = tuple(x.shape or ())
    grouped, source = _numbers(node.inputs[1]), last.inputs[1] and last.inputs[1].producer()
    is_grouped = len(grouped) == 3 and grouped[0] in (0, *known[:1]) and grouped[1] == norm.groups
    is_restored = bool(known) and _numbers(last.inputs[1]) == known
    if source and source.op_type == "Shape" and reading.attribute(source, "start", 0) == 0:
        is_restored = source.inputs[0] is x and "end" not in source.attributes
    if not (is_grouped and is_restored):
        return None
    return Norm(x, norm.groups, norm.epsilon, [], [node, middle, last])


def _numbers(value: ir.Value | None) -> tuple[float, ...]:
    tensor = reading.constant(value)
    return () if tensor is None else tuple(tensor.numpy().ravel().tolist())


def _only_reader(node: ir.Node, *operators: str) -> ir.Node | None:
    """The node that alone reads the result of `node`, as its first input, if it is one of these."""
    result = node.outputs[0]
    if len(result.uses()) != 1 or result.is_graph_output():
        return None
    ((reader, index),) = result.uses()
    is_wanted = not reader.domain and reader.op_type in operators
    return reader if is_wanted and index == 0 and reader.graph is node.graph else None
