"""A graph that gives the largest magnitude in each of its tensors, in branches and loops too.

Each tensor is reduced as soon as it is made, so the run takes no more memory than a usual one.
All the numbers leave in one vector. A branch or a body hands its part on as one more output.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx_ir as ir

from exportable.passes import reading
from exportable.passes.precision import operators
from exportable.passes.precision.editing import Copy

#: The most axes that a shape may have.
_RANK = 8


@dataclasses.dataclass
class Readings:
    """What one run showed. Nodes that did not run, and empty tensors, are absent."""

    peaks: dict[ir.Value, float] = dataclasses.field(default_factory=dict)
    #: For each product and sum: how many sums it made in all, and the terms in each.
    terms: dict[ir.Node, tuple[int, int]] = dataclasses.field(default_factory=dict)


class _Slot(NamedTuple):
    """One number of the vector. It is -1 if it was not measured, but a count of runs is 0."""

    kind: Literal["peak", "size", "runs"]
    of: Any


class Probes:
    """`model` has one output, which `read` explains in the nodes and values of `original`."""

    def __init__(self, original: ir.Model) -> None:
        self._original, self._copy = original, Copy(original)
        self.model = self._copy.model
        self._opset = reading.opset(original) or 20
        self._sources = {copy: node for node, copy in self._copy.nodes.items()}
        inputs = zip(original.graph.inputs, self.model.graph.inputs, strict=True)
        self._inputs = {copy: value for value, copy in inputs}
        self._slots, vector = self._probe(self.model.graph)
        self.model.graph.outputs[:] = [vector]

    def read(self, vector: np.ndarray) -> Readings:
        readings = Readings()
        sizes: dict[ir.Node, list[int]] = {}
        for (kind, of), number in zip(self._slots, vector.tolist(), strict=True):
            if kind == "peak" and number >= 0:
                readings.peaks[of] = number
            elif kind == "size":
                sizes.setdefault(of, []).append(int(number))
            elif kind == "runs" and of is not None and number:
                rows = np.reshape(sizes[of], (-1, _RANK)).tolist()
                sums, each = operators.terms(of, [[n for n in row if n >= 0] for row in rows])
                readings.terms[of] = sums * int(number), each
        for node in self._original.graph.all_nodes():
            if self._is_view(node) and (x := node.inputs[0]) in readings.peaks:
                readings.peaks[node.outputs[0]] = readings.peaks[x]
        return readings

    @staticmethod
    def _is_view(node: ir.Node) -> bool:
        """Whether its result needs no probe, as its input has one."""
        source = reading.argument(node, 0)
        maker = source.producer() if source is not None else None
        return node.op_type in operators.VIEWS and maker is not None and maker.op_type != "Constant"

    def _probe(self, graph: ir.Graph) -> tuple[list[_Slot], ir.Value]:
        """Add the probes to `graph`, and give the vector of them."""
        nodes, add = list(graph), _Adding(self._copy, graph)
        slots, parts = [_Slot("runs", None)], [add.constant([1.0])]
        for value in graph.inputs if graph is self.model.graph else ():
            if self._is_measured(value):
                slots.append(_Slot("peak", self._inputs[value]))
                parts.append(add.peak(value))
        for node in nodes:
            source, add.after = self._sources[node], node
            results = list(zip(source.outputs, node.outputs, strict=True))
            if reading.bodies(node) and not node.domain:
                inner, part = self._from_bodies(node, add)
                slots += inner
                parts.append(part)
            skipped = node.op_type == "Constant" or self._is_view(node)
            for ours, value in () if skipped else results:
                if self._is_measured(value):
                    slots.append(_Slot("peak", ours))
                    parts.append(add.peak(value))
            if node.op_type in operators.PRODUCTS | operators.SUMS:
                shaped = [*(reading.argument(node, i) for i in range(3)), node.outputs[0]]
                slots += [_Slot("size", source)] * (4 * _RANK) + [_Slot("runs", source)]
                parts += [*map(add.shape, shaped), parts[0]]
        vector = add("Concat", *parts, axis=0)
        vector.dtype, vector.shape = ir.DataType.FLOAT, ir.Shape([len(slots)])
        return slots, vector

    def _is_measured(self, value: ir.Value) -> bool:
        is_float = self._copy.types.get(value) == ir.DataType.FLOAT
        return is_float and bool(value.name) and _is_tensor(value)

    def _from_bodies(self, node: ir.Node, add: "_Adding") -> tuple[list[_Slot], ir.Value]:
        bodies = reading.bodies(node)
        probed = [self._probe(body) for body in bodies]
        slots = [slot for own, _ in probed for slot in own]
        for body in bodies:
            inside = _Adding(self._copy, body, last=True)
            parts = [
                vector if other is body else inside.constant(_unmeasured(own))
                for other, (own, vector) in zip(bodies, probed, strict=True)
            ]
            body.outputs.append(whole := inside("Concat", *parts, axis=0))
            whole.dtype, whole.shape = ir.DataType.FLOAT, ir.Shape([len(slots)])
        node.resize_outputs(len(node.outputs) + 1)
        result = node.outputs[-1]
        result.name = self._copy.name("probe")
        if node.op_type == "If":
            return slots, result
        for name in {"scan_output_axes", "scan_output_directions"} & node.attributes.keys():
            node.attributes[name] = ir.AttrInt64s(name, [*reading.attribute(node, name), 0])
        # A loop may make no turn at all.
        flat = add("Reshape", result, add.constant([-1]))
        rows = add("Concat", flat, add.constant(_unmeasured(slots)), axis=0)
        rows = add("Reshape", rows, add.constant([-1, len(slots)]))
        is_count = add.constant([slot.kind == "runs" for slot in slots])
        total = add.over_rows("ReduceSum", rows, self._opset >= 13)
        return slots, add(
            "Where", is_count, total, add.over_rows("ReduceMax", rows, self._opset >= 18)
        )


def _unmeasured(slots: Iterable[_Slot]) -> list[float]:
    return [0.0 if slot.kind == "runs" else -1.0 for slot in slots]


def _is_tensor(value: ir.Value) -> bool:
    """Whether it is no sequence, as far as its own type or the nodes around it tell."""
    if value.type is not None:
        return isinstance(value.type, ir.TensorType)
    maker = value.producer()
    if maker is None or maker.op_type in ("SequenceAt", "ConcatFromSequence"):
        return True
    if bodies := reading.bodies(maker):
        return _is_tensor(bodies[0].outputs[(value.index() or 0) + (maker.op_type == "Loop")])
    if maker.op_type == "Identity" and (source := maker.inputs[0]) is not None:
        return _is_tensor(source)
    return "Sequence" not in maker.op_type and "Optional" not in maker.op_type


class _Adding:
    """Adds nodes to a graph, one `after` the other: at first, at its start or its end."""

    def __init__(self, copy: Copy, graph: ir.Graph, last: bool = False) -> None:
        self._copy, self._graph = copy, graph
        self.after = graph[-1] if last else None
        self._constants: dict[str, ir.Value] = {}

    def __call__(self, operator: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        node = self._copy.node("probe", operator, *inputs, **attributes)
        if self.after is not None:
            self._graph.insert_after(self.after, node)
        elif len(self._graph):
            self._graph.insert_before(self._graph[0], node)
        else:
            self._graph.append(node)
        self.after = node
        return node.outputs[0]

    def constant(self, numbers: list[Any]) -> ir.Value:
        if (key := repr(numbers)) not in self._constants:
            array = np.array(numbers, {float: np.float32, int: np.int64}.get(type(numbers[0])))
            self._constants[key] = self("Constant", value=ir.tensor(array))
        return self._constants[key]

    def peak(self, value: ir.Value) -> ir.Value:
        flat = self("Reshape", self("Abs", value), self.constant([-1]))
        return self("ReduceMax", flat, keepdims=1)

    def shape(self, value: ir.Value | None) -> ir.Value:
        padding = self.constant([-1.0] * _RANK)
        if value is None or not value.name:
            return padding
        sizes = self("Cast", self("Shape", value), to=int(ir.DataType.FLOAT))
        return self(
            "Gather", self("Concat", sizes, padding, axis=0), self.constant([*range(_RANK)])
        )

    def over_rows(self, operator: str, rows: ir.Value, takes_axes: bool) -> ir.Value:
        if takes_axes:
            return self(operator, rows, self.constant([0]), keepdims=0)
        return self(operator, rows, axes=[0], keepdims=0)
