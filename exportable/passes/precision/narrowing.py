"""Change the types of chosen nodes to float16, with a Cast wherever two types meet.

The result is strongly typed: every node's inputs agree, so a runtime has nothing to choose. What
a branch or a loop body hands on stays float32.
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
        self._scans = {
            row: node
            for node in self.nodes.values()
            if node.op_type == "Scan"
            for row in reading.bodies(node)[0].inputs[-reading.attribute(node, "num_scan_inputs") :]
        }
        self._given = {scan: tuple(scan.inputs) for scan in self._scans.values()}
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
            if tensor is not None:
                self._others[value] = self._rounded(value, tensor)
            elif value in self._scans:
                self._others[value] = self._scanned(value, self._scans[value])
            else:
                self._others[value] = self.cast(value, _HALF if half else _FLOAT)
        return self._others[value]

    def _scanned(self, row: ir.Value, scan: ir.Node) -> ir.Value:
        """A Scan's `row` in float16, as one more input. TensorRT-RTX fails on a Cast of a row."""
        (body,) = reading.bodies(scan)
        place, count = list(body.inputs).index(row), reading.attribute(scan, "num_scan_inputs")
        whole = self._given[scan][place]
        assert whole is not None
        for name in {"scan_input_axes", "scan_input_directions"} & scan.attributes.keys():
            given = list(reading.attribute(scan, name))
            scan.attributes[name] = ir.AttrInt64s(name, [*given, given[place - len(scan.inputs)]])
        scan.attributes["num_scan_inputs"] = ir.AttrInt64("num_scan_inputs", count + 1)
        scan.resize_inputs(len(scan.inputs) + 1)
        scan.replace_input_with(len(scan.inputs) - 1, self._as(whole, True))
        body.inputs.append(result := ir.Value(name=self.name(f"{row.name}_float16")))
        result.dtype, result.shape = _HALF, row.shape
        return result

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
