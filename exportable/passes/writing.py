"""Write new nodes into a graph, in the place and under the name of an old one."""

from typing import Any

import numpy as np
import onnx_ir as ir


class Writer:
    """Adds nodes after `node`, each after the last. They keep its module and its line."""

    def __init__(self, node: ir.Node, label: str, opset: int = 20) -> None:
        self._opset = opset
        self._node = self._last = node
        self._stem, self._count = f"{node.outputs[0].name}_{label}", 0

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """The output of a new node. An input that is no value of the graph becomes a constant."""
        values = [x if x is None or isinstance(x, ir.Value) else self._constant(x) for x in inputs]
        self._count += 1
        node = ir.node(operator, values, attributes, doc_string=self._node.doc_string)
        node.name = f"{self._node.name or ''}_{self._stem.rpartition('/')[2]}_{self._count}"
        node.outputs[0].name = f"{self._stem}_{self._count}"
        node.metadata_props.update(self._node.metadata_props)
        assert self._last.graph is not None
        self._last.graph.insert_after(self._last, node)
        self._last = node
        return node.outputs[0]

    def along(self, operator: str, x: ir.Value, axes: list[int]) -> ir.Value:
        """An operator whose `axes` were an attribute before opset 13."""
        return self(operator, x, axes) if self._opset >= 13 else self(operator, x, axes=axes)

    def replace(self, result: ir.Value) -> None:
        """Remove the old node, whose output is now `result`."""
        old, graph = self._node.outputs[0], self._node.graph
        assert graph is not None
        old.replace_all_uses_with(result, replace_graph_outputs=True)
        graph.remove(self._node, safe=True)
        result.name, result.type, result.shape = old.name, old.type, old.shape

    def _constant(self, numbers: Any) -> ir.Value:
        dtype = getattr(numbers, "dtype", np.int64)
        return self("Constant", value=ir.tensor(np.asarray(numbers, dtype)))
