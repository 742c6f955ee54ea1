"""A float32 graph that rounds, and overflows, wherever a float16 or bfloat16 graph does.

On a CPU, onnxruntime and OpenVINO compute such nodes in float32 and round nothing between them.
Here each result is cast down and up again. Inside a node the arithmetic stays float32, as the sums
of a GPU's kernels mostly do.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from exportable.passes import reading
from exportable.passes.element_types import TYPE_ATTRIBUTES
from exportable.passes.precision import operators
from exportable.passes.precision.editing import Copy, hand_over

_FLOAT = ir.DataType.FLOAT
NARROW = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_EXACT = operators.MOVES | {"Abs", "Constant", "Max", "MaxPool", "Min", "Neg", "Relu"}


class Emulation(Copy):
    """`model` takes and gives float32 in place of the narrow types. Its inputs come rounded.

    With `roundings`, only so many results are rounded, from the first on.
    """

    def __init__(self, original: ir.Model, roundings: int | None = None) -> None:
        if original.functions:
            original = InlinePass()(original.clone()).model
        super().__init__(original)
        #: Each result as it is before it is rounded, with the original node and the narrow type.
        self.unrounded: dict[ir.Value, tuple[ir.Node, ir.DataType]] = {}
        for graph in self.model.graphs():
            for value in (*graph.inputs, *graph.initializers.values()):
                if value.const_value is not None and value.const_value.dtype in NARROW:
                    value.const_value = _widened(value.const_value)
                if value.dtype in NARROW:
                    value.dtype = _FLOAT
        for source, node in self.nodes.items():
            _widen_attributes(node)
            for value in node.outputs:
                if (narrow := self.types[value]) in NARROW and narrow is not None:
                    if value.type is not None:
                        value.dtype = _FLOAT
                    if _rounds(node) and value.name and len(self.unrounded) != roundings:
                        self._round(value, narrow)
                        self.unrounded[value] = source, narrow

    def _round(self, value: ir.Value, narrow: ir.DataType) -> None:
        readers, graph = list(value.uses()), value.graph
        rounded = self.cast(self.cast(value, narrow), _FLOAT)
        for reader, index in readers:
            reader.replace_input_with(index, rounded)
        if value.is_graph_output() and isinstance(graph, ir.Graph):
            for index in [i for i, y in enumerate(graph.outputs) if y is value]:
                hand_over(graph, index, rounded)


def _rounds(node: ir.Node) -> bool:
    is_container = "Sequence" in node.op_type or "Optional" in node.op_type
    return node.op_type not in _EXACT and not is_container and not reading.bodies(node)


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.tensor(reading.array(tensor, np.float32), name=tensor.name)


def _widen_attributes(node: ir.Node) -> None:
    for name, attribute in list(node.attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in NARROW:
            node.attributes[name] = ir.AttrTensor(name, _widened(attribute.value))
        elif name in TYPE_ATTRIBUTES and attribute.value in NARROW:
            node.attributes[name] = ir.AttrInt64(name, int(_FLOAT))
