"""Change the types of chosen nodes to float16, with a Cast wherever two types meet.

The result is strongly typed: every node's inputs agree, so a runtime has nothing to choose. What
enters and leaves a branch or a loop body stays float32, so state does not drift from turn to turn.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from exportable.passes import reading
from exportable.passes.precision import operators
from exportable.passes.precision.editing import Copy, hand_over

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16


def narrowed(model: ir.Model, half: Collection[ir.Node], ports: Collection[ir.Value]) -> ir.Model:
    """A copy of `model` with the nodes `half`, and the inputs and outputs `ports`, in float16."""
    return _Narrowing(model).run(half, {value.name for value in ports})


class _Narrowing(Copy):
    def run(self, half: Collection[ir.Node], ports: Collection[str | None]) -> ir.Model:
        main, graphs = self.model.graph, list(self.model.graphs())
        self._others: dict[ir.Value, ir.Value] = {}
        self._narrow = {value for value in main.inputs if value.name in ports}
        for node in half:
            self._narrow.update(y for y in self.nodes[node].outputs if self.types[y] == _FLOAT)
        for value in self._narrow:
            value.dtype = _HALF
        for original, node in self.nodes.items():
            places = operators.operands(node) if original in half else ()
            for index, given in enumerate(node.inputs):
                if given is not None and node.op_type not in operators.ANY_TYPE:
                    node.replace_input_with(index, self._as(given, index in places))
        for graph in graphs:
            for index, (value, name) in enumerate([(y, y.name) for y in graph.outputs]):
                if (result := self._as(value, graph is main and name in ports)) is not value:
                    hand_over(graph, index, result)
        for value in self._others:
            _remove_if_unread(value)
        return self.model

    def _as(self, value: ir.Value, half: bool) -> ir.Value:
        if self.types.get(value) != _FLOAT or half == (value in self._narrow):
            return value
        if value not in self._others:
            tensor = None if value.is_graph_input() or not half else reading.constant(value)
            self._others[value] = (
                self.cast(value, _HALF if half else _FLOAT)
                if tensor is None
                else self._rounded(value, tensor)
            )
        return self._others[value]

    def _rounded(self, value: ir.Value, tensor: ir.TensorProtocol) -> ir.Value:
        """A constant in float16, beside the original."""
        graph, maker = value.graph, value.producer()
        assert isinstance(graph, ir.Graph)
        rounded = ir.tensor(reading.array(tensor, np.float16))
        if maker is None:
            result = ir.Value(name=self.name(f"{value.name}_float16"), const_value=rounded)
            graph.register_initializer(result)
        else:
            node = self.node(f"{value.name}_float16", "Constant", value=rounded)
            graph.insert_after(maker, node)
            result = node.outputs[0]
        result.dtype, result.shape = _HALF, ir.Shape(tensor.shape.numpy())
        return result


def _remove_if_unread(value: ir.Value) -> None:
    graph, maker = value.graph, value.producer()
    if graph is None or value.uses() or value.is_graph_output() or value.is_graph_input():
        return
    if maker is not None:
        graph.remove(maker, safe=True)
    elif isinstance(graph, ir.Graph):
        del graph.initializers[value.name or ""]
