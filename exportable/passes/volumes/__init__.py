"""Run 3-D networks a slab of frames at a time, on the CPU provider's blocked 2-D kernels.

Each convolution becomes a Scan, whose result keeps the depth before the channels. The norms,
activations, sums and concatenations before it are done on each slab as it is read, so that their
results are never held whole. Any other node gets its input back in ONNX's layout.
"""

import functools

import onnx_ir as ir

from exportable.passes import reading
from exportable.passes.volumes import choice, convolutions, layers, slabs
from exportable.passes.volumes.kernels import Layer, layer_at
from exportable.passes.volumes.slabs import Volume
from exportable.passes.volumes.survey import Survey, maybe_empty
from exportable.passes.writing import Writer

#: The pass runs only where this patch has, so that `skip=` and the safety net can name it.
PATCH = "operators.conv3d"


def in_slabs(model: ir.Model) -> bool:
    """Says whether the graph changed."""
    if (opset := reading.opset(model) or 20) < 13:
        return False
    left = maybe_empty(model)  # a Scan must take at least one turn
    weights = sum(tensor.size for tensor in reading.constants(model).values())
    graphs = list(model.graphs())
    changes = [_Conversion(graph, opset, left, weights).run() for graph in graphs]
    for graph in reversed(graphs) if any(changes) else ():
        _remove_unused(graph)
    return any(changes)


class _Conversion:
    def __init__(self, graph: ir.Graph, opset: int, left: set[ir.Value], all_weights: int) -> None:
        self._opset, self._all_weights = opset, all_weights
        self._graph, self._left, self._survey = graph, left, Survey(graph)
        self._volumes: dict[ir.Value | None, Volume] = {}

    def run(self) -> bool:
        done: list[tuple[list[ir.Node], Writer]] = []
        for node in list(self._graph):
            if node.op_type == "Shape" and node.inputs[0] in self._volumes:
                self._read_shape(node)
            elif node.outputs[0] not in self._volumes and node.outputs[0] not in self._left:
                nodes = self._survey.norms[node].nodes if self._is_norm(node) else [node]
                write, result = Writer(nodes[-1], "slabs", self._opset), nodes[-1].outputs[0]
                if volume := self._converted(write, node):
                    self._volumes[result] = self._kept(write, volume, result)
                    done.append((nodes, write))
        for nodes, write in reversed(done):
            self._hand_back(nodes, write)
        return bool(done)

    def _is_norm(self, node: ir.Node) -> bool:
        return node in self._survey.norms and self._survey.norms[node].x in self._survey.volumes

    def _volume(self, write: Writer, x: ir.Value) -> Volume:
        return self._volumes.get(x) or slabs.given(write, x)

    def _converted(self, write: Writer, node: ir.Node) -> Volume | None:
        if layer := layer_at(node):
            return self._convolution(write, node, layer)
        if self._is_norm(node):
            norm = self._survey.norms[node]
            x = slabs.stored(write, self._volume(write, norm.x), with_moments=True)
            return layers.normalised(write, x, norm.groups, norm.epsilon, norm.affine)
        if layers.is_plain_resize(node) and node.inputs[0] in self._volumes:
            return layers.resized(write, node, self._volumes[node.inputs[0]])
        if not any(x in self._volumes for x in node.inputs):
            return None
        if layers.is_concatenation(node):
            return layers.concatenated(write, [self._volume(write, x) for x in node.inputs if x])
        varying = layers.varying_operands(node)
        if not layers.is_pointwise(node) or not self._survey.volumes.issuperset(varying):
            return None
        operands = [self._volume(write, x) if x and x in varying else x for x in node.inputs]
        return layers.pointwise(write, node, operands)

    def _convolution(self, write: Writer, node: ir.Node, layer: Layer) -> Volume | None:
        x, y = node.inputs[0], node.outputs[0]
        assert x is not None
        with_moments = y in self._survey.normalised
        if layer.is_pointwise:
            source = self._volumes.get(x)
            return source and convolutions.projected(write, source, layer, with_moments)
        depth = y.shape[2] if y.shape else None
        form = choice.fastest(layer, depth if isinstance(depth, int) else None, self._all_weights)
        if form is None:
            return None
        return convolutions.convolved(write, self._volume(write, x), form, with_moments)

    def _kept(self, write: Writer, volume: Volume, value: ir.Value) -> Volume:
        """`volume`, held in memory if it would otherwise be computed twice."""
        is_shared = len(self._survey.readers[value]) > 1 and not layers.is_concatenation(
            value.producer()
        )
        if volume.whole is None and (is_shared or value in self._survey.normalised):
            return slabs.stored(write, volume, value in self._survey.normalised)
        return volume

    def _read_shape(self, node: ir.Node) -> None:
        write, read = Writer(node, "slabs"), functools.partial(reading.attribute, node)
        axes = range(5)[read("start") : read("end")]
        write.replace(write("Gather", self._volumes[node.inputs[0]].sizes.all, axes))

    def _hand_back(self, nodes: list[ir.Node], write: Writer) -> None:
        """Remove `nodes`. If one that was left as it is reads their result, make that anew."""
        value = nodes[-1].outputs[0]
        if value.uses() or value.is_graph_output():
            volume = self._volumes[value]
            whole = volume.whole or slabs.stored(write, volume).whole
            assert whole is not None
            write.replace(whole(write))
            nodes = nodes[:-1]
        self._graph.remove(nodes, safe=True)


def _remove_unused(graph: ir.Graph) -> None:
    """onnx_ir's own pass would also take a batch norm out of training mode."""
    for node in reversed(graph):
        if not any(value.uses() or value.is_graph_output() for value in node.outputs):
            graph.remove(node, safe=True)
    for name, value in list(graph.initializers.items()):
        if not (value.uses() or value.is_graph_input() or value.is_graph_output()):
            del graph.initializers[name]
