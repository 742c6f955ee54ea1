"""What the pass must know of a graph before it changes anything."""

import onnx_ir as ir

from exportable.passes import reading
from exportable.passes.volumes import layers
from exportable.passes.volumes.kernels import layer_at
from exportable.passes.volumes.norms import norm_at

_COUNTING = ("Compress", "NonMaxSuppression", "NonZero", "Unique")
#: For these operators, the first input that sets the size of the result.
_SIZED_FROM = {"Range": 0, "Slice": 1, "TopK": 1}
_SAME_RANK = "AveragePool Concat Conv ConvTranspose GlobalAveragePool MaxPool Pad Resize Slice"


def maybe_empty(model: ir.Model) -> set[ir.Value]:
    """What follows from a size that depends on the inputs' values."""
    data = reading.downstream(model, model.graph.inputs, lambda node: node.op_type == "Shape")

    def counts(node: ir.Node) -> bool:
        sizes = node.inputs[_SIZED_FROM.get(node.op_type, len(node.inputs)) :]
        return node.op_type in _COUNTING or not data.isdisjoint(sizes)

    counting = filter(counts, reading.nodes(model))
    return reading.downstream(model, (value for node in counting for value in node.outputs))


class Survey:
    def __init__(self, graph: ir.Graph) -> None:
        #: By their first nodes.
        self.norms = {node: norm for node in graph if (norm := norm_at(node))}
        self.normalised = {norm.x for norm in self.norms.values()}
        #: The values known to be float32 volumes: they go into a convolution, or follow one.
        self.volumes: set[ir.Value | None] = set()
        #: For each value, where it is needed, itself or through layers that are done on slabs.
        self.readers: dict[ir.Value, set[object]] = {}
        for node in graph:
            self._follow(node)
        for node in reversed(graph):
            self.readers |= {value: self._readers_of(value) for value in node.outputs}

    def _follow(self, node: ir.Node) -> None:
        first, found = reading.argument(node, 0), self.volumes
        if layer_at(node):
            found |= {first, node.outputs[0]}
        elif first in found and node in self.norms:
            found.add(self.norms[node].nodes[-1].outputs[0])
        elif not node.domain and node.op_type in _SAME_RANK.split():
            found.update(node.outputs[:1] if first in found else ())
        elif layers.is_pointwise(node) and (operands := layers.varying_operands(node)):
            found.update(node.outputs if found.issuperset(operands) else ())

    def _readers_of(self, value: ir.Value) -> set[object]:
        found: set[object] = {value} if value.is_graph_output() else set()
        for reader in value.consumers():
            after = self.readers.get(reader.outputs[0], set())
            is_held = reader.outputs[0] in self.normalised or len(after) != 1
            if layers.is_concatenation(reader) or (layers.is_pointwise(reader) and not is_held):
                found |= after or {reader}
            elif reader.op_type != "Shape":
                found.add(reader)
        return found
