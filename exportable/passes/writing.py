"""Write new nodes into a graph, in the place and under the name of an old one."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from exportable.passes import sources


class Writer:
    """Adds nodes after `node`, each after the last. They keep its module and its line."""

    def __init__(self, node: ir.Node, label: str, opset: int = 20) -> None:
        self._opset = opset
        self._node = self._last = node
        self._stem, self._numbers = f"{node.outputs[0].name}_{label}", itertools.count(1)
        self._origin = sources.origin(node)
        self._body: ir.Graph | None = None
        self._constants: dict[object, ir.Value] = {}

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """The output of a new node. An input that is no value of the graph becomes a constant."""
        return self.several(operator, 1, *inputs, **attributes)[0]

    def several(
        self, operator: str, outputs: int, *inputs: Any, **attributes: Any
    ) -> Sequence[ir.Value]:
        values = [x if x is None or isinstance(x, ir.Value) else self._constant(x) for x in inputs]
        results = [ir.Value(name=self.new_name()) for _ in range(outputs)]
        node = ir.node(operator, values, attributes, outputs=results)
        node.name = f"{self._node.name or ''}_{str(results[0].name).rpartition('/')[2]}"
        node.metadata_props.update(self._origin)
        if self._body is not None:
            self._body.append(node)
        else:
            assert self._last.graph is not None
            self._last.graph.insert_after(self._last, node)
            self._last = node
        return results

    def new_name(self) -> str:
        return f"{self._stem}_{next(self._numbers)}"

    def inside(self, body: ir.Graph) -> "Writer":
        """A writer that adds its nodes at the end of `body`."""
        writer = copy.copy(self)
        writer._body, writer._constants = body, {}
        return writer

    def along(self, operator: str, x: ir.Value, axes: list[int], since: int = 13) -> ir.Value:
        """An operator whose `axes` were an attribute before the opset `since`."""
        return self(operator, x, axes) if self._opset >= since else self(operator, x, axes=axes)

    def replace(self, result: ir.Value) -> None:
        """Remove the old node, whose output is now `result`."""
        old, graph = self._node.outputs[0], self._node.graph
        assert graph is not None
        old.replace_all_uses_with(result, replace_graph_outputs=True)
        graph.remove(self._node, safe=True)
        result.name, result.type, result.shape = old.name, old.type, old.shape

    def _constant(self, numbers: Any) -> ir.Value:
        dtype = getattr(numbers, "dtype", np.int64)
        array = np.asarray(numbers, dtype)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self("Constant", value=ir.tensor(array))
        return self._constants[key]
