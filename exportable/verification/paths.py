"""Which sides of its Ifs, and how many turns of its Loops, a graph takes on given inputs."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from exportable.capture.markers import LINE
from exportable.passes import reading, sources
from exportable.verification import runtimes

_WAYS = {"If": ("true", "false"), "Loop": ("one turn", "two turns", "more than two turns")}
_INT64 = ir.TensorType(ir.DataType.INT64)


class Way(NamedTuple):
    """One way through the branches or loops that one line has become."""

    operator: str
    file: str
    line: int
    name: str


def _place(node: ir.Node) -> tuple[str, int] | None:
    file, _, line = node.metadata_props.get(LINE, "").rpartition(":")
    is_placed = node.op_type in _WAYS and line.isdecimal()
    return (sources.located(file), int(line)) if is_placed else None


def ways_in(model: ir.Model) -> list[Way]:
    """Only of the nodes that stand for a line of Python: the exporters make Ifs of their own."""
    placed = ((node.op_type, place) for node in reading.nodes(model) if (place := _place(node)))
    return list(dict.fromkeys(Way(op, *place, name) for op, place in placed for name in _WAYS[op]))


class Counter:
    """Runs `model`, which it changes so that its one output counts how often each way is taken."""

    def __init__(self, model: ir.Model) -> None:
        self.ways = ways_in(model)
        self._names = (f"counted_{number}" for number in itertools.count())
        ir.external_data.load_to_model(model)
        total = self._count(model.graph)
        model.graph.outputs.clear()
        model.graph.outputs.append(total)
        self._runtime = runtimes.load_onnxruntime(model)

    def taken(self, feed: runtimes.Feed, seconds: float) -> set[Way]:
        (counts,) = self._runtime.bounded(feed, seconds)
        return {way for way, count in zip(self.ways, counts, strict=True) if count}

    def _count(self, graph: ir.Graph) -> ir.Value:
        """Add a value to `graph` with the counts of one run of it."""
        total = self._constant(graph, [0] * len(self.ways))
        for node in [node for node in graph if node.op_type in _WAYS]:
            for part in (self._of_branch if node.op_type == "If" else self._of_loop)(graph, node):
                total = self._add(graph, "Add", total, part)
        total = self._add(graph, "Identity", total)
        total.type = _INT64
        return total

    def _of_branch(self, graph: ir.Graph, node: ir.Node) -> Iterator[ir.Value]:
        for name, side in zip(_WAYS["If"], ("then_branch", "else_branch"), strict=True):
            arm = reading.attribute(node, side)
            result = self._add(arm, "Add", self._count(arm), self._one(arm, node, name))
            result.type = _INT64
            arm.outputs.append(result)
        node.resize_outputs(len(node.outputs) + 1)
        node.outputs[-1].name = next(self._names)
        yield node.outputs[-1]

    def _of_loop(self, graph: ir.Graph, node: ir.Node) -> Iterator[ir.Value]:
        """The counts of each turn come out as rows, which are as many as the turns."""
        body = reading.attribute(node, "body")
        body.outputs.append(self._count(body))
        node.resize_outputs(len(node.outputs) + 1)
        rows = node.outputs[-1]
        rows.name = next(self._names)
        table = self._add(graph, "Reshape", rows, self._constant(graph, [-1, len(self.ways)]))
        yield self._add(graph, "ReduceSum", table, self._constant(graph, [0]), keepdims=0)
        turns = self._add(graph, "Size", rows)
        tests = (("Equal", 1), ("Equal", 2), ("Greater", 2))
        for name, (test, count) in zip(_WAYS["Loop"], tests, strict=True):
            holds = self._add(graph, test, turns, self._constant(graph, [count * len(self.ways)]))
            flag = self._add(graph, "Cast", holds, to=int(ir.DataType.INT64))
            yield self._add(graph, "Mul", flag, self._one(graph, node, name))

    def _one(self, graph: ir.Graph, node: ir.Node, name: str) -> ir.Value:
        own = (node.op_type, *(_place(node) or ()), name)
        return self._constant(graph, [int(way == own) for way in self.ways])

    def _constant(self, graph: ir.Graph, values: list[int]) -> ir.Value:
        return self._add(graph, "Constant", value=ir.tensor(np.array(values, np.int64)))

    def _add(self, graph: ir.Graph, operator: str, *inputs: ir.Value, **more: object) -> ir.Value:
        output = ir.Value(name=next(self._names))
        graph.append(ir.node(operator, inputs, more, outputs=[output]))  # type: ignore[arg-type]
        return output
