"""A copy of a graph to add nodes to."""

import copy
import itertools
from typing import Any

import onnx_ir as ir

from exportable.passes.element_types import element_types


class Copy:
    """`model` is the copy. It shares its weights with the original, which stays as it is."""

    def __init__(self, original: ir.Model) -> None:
        self.model = original.clone()
        #: Each node of the original with its copy, in the order in which they run.
        self.nodes = dict(
            zip(original.graph.all_nodes(), self.model.graph.all_nodes(), strict=True)
        )
        self.types = element_types(self.model)
        for value in filter(None, self.types):  # a clone shares these, and they can be changed
            value.type = copy.deepcopy(value.type)
        self._names = {node.name for node in self.nodes} | {x.name for x in self.types if x}
        self._names |= {name for graph in self.model.graphs() for name in graph.initializers}
        self._numbers = itertools.count()

    def name(self, wanted: str) -> str:
        """`wanted`, or the like of it that no node or value has."""
        name = wanted
        while name in self._names:
            name = f"{wanted}_{next(self._numbers)}"
        self._names.add(name)
        return name

    def node(
        self, name: str, operator: str, *inputs: ir.Value | None, **attributes: Any
    ) -> ir.Node:
        """A node that is in no graph yet."""
        name = self.name(name)
        node = ir.node(operator, inputs, attributes, name=self.name(f"{name}_{operator}"))
        node.outputs[0].name = name
        return node

    def cast(self, value: ir.Value, to: ir.DataType) -> ir.Value:
        """`value` in another type. It is cast where it is made, where all its readers see it."""
        node = self.node(f"{value.name}_{to.numpy().name}", "Cast", value, to=int(to))
        result = node.outputs[0]
        result.dtype, result.shape = to, value.shape
        graph, maker = value.graph, value.producer()
        assert graph is not None
        if maker is not None:
            node.metadata_props.update(maker.metadata_props)
            graph.insert_after(maker, node)
        elif len(graph):
            graph.insert_before(graph[0], node)
        else:
            graph.append(node)
        return result


def hand_over(graph: ir.Graph, index: int, value: ir.Value) -> None:
    """Make `value` an output of `graph` in place of another, and under the other's name."""
    old = graph.outputs[index]
    if old.producer() is not None and not value.is_graph_output():
        old.name, value.name = f"{value.name}_source", old.name
    graph.outputs[index] = value
