"""Move the nodes between the markers of `capture/markers.py` into If and Loop nodes.

A subgraph takes what was computed from a value that entered its region. It reads the rest, such as
weights, from the graph around it.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from exportable.capture.export_call import ExportCall
from exportable.capture.markers import DOMAIN, LINE
from exportable.findings import ExportError
from exportable.passes.reading import attribute, constant

_BORDERS = ("Enter", "Turn", "Carry")
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_SEQUENCES = {
    "Empty": "SequenceEmpty",
    "Append": "SequenceInsert",
    "At": "SequenceAt",
    "Length": "SequenceLength",
    "Concat": "ConcatFromSequence",
}
#: Constants of up to this many elements are copied into a subgraph, for its shape inference.
_SMALL = 64


def carve(model: ir.Model, call: ExportCall) -> bool:
    """Make an If of each marked branch, and a Loop of each marked loop."""
    if model.opset_imports.pop(DOMAIN, None) is None:
        return False
    _Carver(model.graph).run()
    return True


def _kind(node: ir.Node | None) -> str:
    return node.op_type if node is not None and node.domain == DOMAIN else ""


def _inputs(node: ir.Node) -> list[ir.Value]:
    """What `node` reads, also from inside its subgraphs."""
    bodies = [a.value for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]
    inner = (n for body in bodies for n in body.all_nodes())
    return [value for n in (node, *inner) for value in n.inputs if value is not None]


def _first(node: ir.Node) -> ir.Value:
    value = node.inputs[0]
    assert value is not None
    return value


def _slot(hub: ir.Node, slot: int) -> range:
    """Where a slot's values stand among the inputs of a Branch or a Repeat."""
    start = 2 * slot + (1 if _kind(hub) == "Branch" else 3)
    return range(start, start + 2)


def _replace(old: ir.Value, new: ir.Value) -> None:
    for node, index in tuple(old.uses()):
        node.replace_input_with(index, new)


class _Carver:
    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self.names = (f"flow_{number}" for number in itertools.count())

    def run(self) -> None:
        self._prune()
        for node in self._marked("Same"):
            source, output = _first(node), node.outputs[0]
            source.shape = output.shape
            self._become(node, source)
        for node in self._marked("SizeOf"):
            axis = self._constant(np.array(attribute(node, "axis"), np.int64))
            shape = self._node("Shape", [_first(node)])
            size = self._node("Gather", [shape.outputs[0], axis.outputs[0]])
            self.graph.insert_before(node, [axis, shape, size])
            self._become(node, size.outputs[0])
        for hub in self._marked("Branch", "Repeat"):  # inner ones come first
            (self._branch if _kind(hub) == "Branch" else self._loop)(hub)
        self._prune()
        for node in self.graph.all_nodes():
            if _kind(node) in _SEQUENCES:
                _make_standard(node)
            elif _kind(node):
                raise ExportError("a value made in a branch or a loop is used outside it")
        self.graph.sort()

    def _marked(self, *kinds: str) -> list[ir.Node]:
        return [node for node in self.graph if _kind(node) in kinds]

    def _prune(self) -> None:
        """Drop the nodes, and the slots, that no output needs."""
        loops = {attribute(hub, "regions")[0]: hub for hub in self._marked("Repeat")}
        needed: set[ir.Node] = set()
        slots: set[tuple[ir.Node, int]] = set()
        pending: list[ir.Value | None] = list(self.graph.outputs)
        while pending:
            value = pending.pop()
            node = value.producer() if value is not None else None
            if node is None or node in needed:
                continue
            needed.add(node)
            kind = _kind(node)
            if kind in ("Branch", "Repeat"):
                pending += node.inputs[: _slot(node, 0).start]
                continue
            pending += _inputs(node)
            hub = _first(node).producer() if kind == "Exit" else None
            if hub := loops.get(attribute(node, "region")) if kind == "Carry" else hub:
                slot = attribute(node, "slot")
                slots.update((hub, place) for place in _slot(hub, slot))
                pending += [hub.inputs[place] for place in _slot(hub, slot)]
        for hub in self._marked("Branch", "Repeat"):
            for place in range(_slot(hub, 0).start, len(hub.inputs)):
                if (hub, place) not in slots:
                    hub.replace_input_with(place, None)
        dead = [node for node in self.graph if node not in needed]
        for node in dead:
            for index in range(len(node.inputs)):
                node.replace_input_with(index, None)
        self.graph.remove(dead)

    def _branch(self, hub: ir.Node) -> None:
        exits = [use.node for use in hub.outputs[0].uses()]
        arms = []
        for side, region in enumerate(attribute(hub, "regions")):
            results = [hub.inputs[_slot(hub, attribute(n, "slot"))[side]] for n in exits]
            arms.append(self._subgraph(region, hub, [], results, [_type(n) for n in exits]))
        branches = {"then_branch": arms[0], "else_branch": arms[1]}
        node = self._node("If", [hub.inputs[0]], len(exits), **branches)
        self._finish(hub, node, dict(zip(exits, node.outputs, strict=True)))

    def _loop(self, hub: ir.Node) -> None:
        (region,) = attribute(hub, "regions")
        exits = {attribute(use.node, "slot"): use.node for use in hub.outputs[0].uses()}
        own = [n for n in self._marked("Turn", "Carry") if attribute(n, "region") == region]
        carries = {attribute(n, "slot"): n for n in own if _kind(n) == "Carry"}
        markers = exits | carries
        firsts, nexts = ({s: hub.inputs[_slot(hub, s)[i]] for s in markers} for i in (0, 1))
        stacked = [s for s in carries if _is_only_stacked(carries[s], nexts[s], exits.get(s))]
        carried = [slot for slot in markers if slot not in stacked]

        turn = self._value(ir.TensorType(ir.DataType.INT64), ir.Shape([]))
        going = self._value(ir.TensorType(ir.DataType.BOOL), ir.Shape([]))
        bound = [(node, turn) for node in own if _kind(node) == "Turn"]
        inputs = [turn, going]
        for slot in carried:
            shape = None if attribute(markers[slot], "sequence") else markers[slot].outputs[0].shape
            inputs.append(self._value(_type(markers[slot]), shape))
            bound += [(carries[slot], inputs[-1])] if slot in carries else []
        rows = [nexts[slot].producer().inputs[1] for slot in stacked]  # type: ignore[union-attr]
        results = [hub.inputs[2], *(nexts[slot] for slot in carried), *rows]
        types = [value.type for value in inputs[1:]]
        types += [ir.TensorType(ir.DataType(attribute(carries[s], "dtype"))) for s in stacked]
        body = self._subgraph(region, hub, inputs, results, types, bound)

        count = hub.inputs[0] if attribute(hub, "counted") else None
        given = [count, hub.inputs[1], *(firsts[slot] for slot in carried)]
        node = self._node("Loop", given, len(markers), body=body)
        outputs = dict(zip([*carried, *stacked], node.outputs, strict=True))
        for slot in stacked:
            for stack, _ in tuple(exits.pop(slot).outputs[0].uses()):
                order = list(range(1, attribute(stack, "rank")))
                order.insert(attribute(stack, "axis"), 0)
                moved = self._node("Transpose", [outputs[slot]], perm=order)
                self.graph.insert_before(stack, moved)
                self._become(stack, moved.outputs[0])
        self._finish(hub, node, {marker: outputs[slot] for slot, marker in exits.items()})

    def _finish(self, hub: ir.Node, node: ir.Node, results: dict[ir.Node, ir.Value]) -> None:
        node.metadata_props.update(hub.metadata_props)
        if line := attribute(hub, "line"):
            node.metadata_props[LINE] = line
        node.doc_string = hub.doc_string
        self.graph.insert_before(hub, node)
        for index in range(len(hub.inputs)):
            hub.replace_input_with(index, None)
        for marker, value in results.items():
            self._become(marker, value)
            if attribute(marker, "sequence"):
                value.type, value.shape = _type(marker), None

    def _subgraph(
        self,
        region: int,
        hub: ir.Node,
        inputs: Sequence[ir.Value],
        results: Sequence[ir.Value | None],
        types: Sequence[ir.TypeProtocol | None],
        bound: Iterable[tuple[ir.Node, ir.Value]] = (),
    ) -> ir.Graph:
        members = self._members(region, hub, results)
        last = [self._node("Identity", [value]) for value in results]
        for node, kind in zip(last, types, strict=True):
            node.outputs[0].type = kind
        self.graph.remove(members)
        body = [*members, *last]
        for marker, value in bound:
            _replace(marker.outputs[0], value)
        for marker in self._marked("Enter"):
            if attribute(marker, "region") == region:
                self._become(marker, _first(marker))
        outputs = [node.outputs[0] for node in last]
        nodes = [*self._own_constants(body), *body]
        return ir.Graph(inputs, outputs, nodes=nodes, name=next(self.names))

    def _members(
        self, region: int, hub: ir.Node, results: Sequence[ir.Value | None]
    ) -> list[ir.Node]:
        """The nodes behind `results` that have to run in the region, in order."""
        behind: set[ir.Node] = set()
        inside: set[ir.Value] = set()
        pending = list(results)
        while pending:
            value = pending.pop()
            node = value.producer() if value is not None else None
            if node is None or node in behind or node.graph is not self.graph:
                continue
            if _kind(node) in _BORDERS and attribute(node, "region") == region:
                inside.add(node.outputs[0])
            else:
                behind.add(node)
                pending += _inputs(node)
        members = []
        for node in self.graph:
            if node in behind:
                drawn = _kind(hub) == "Repeat" and node.op_type.startswith(_RANDOM)
                if drawn or not inside.isdisjoint(_inputs(node)):
                    members.append(node)
                    inside.update(node.outputs)
        return members

    def _own_constants(self, body: Sequence[ir.Node]) -> Iterator[ir.Node]:
        copies: dict[ir.Value, ir.Value] = {}
        own = set(body)
        for node in body:
            for index, value in enumerate(node.inputs):
                source = value.producer() if value is not None else None
                if source is not None and source.op_type == "Identity" and source not in own:
                    # The tracer's second name for a weight. onnxruntime warns that it must keep it.
                    node.replace_input_with(index, source.inputs[0])
                if value is None or source is None or source.op_type != "Constant":
                    continue
                if (tensor := constant(value)) is not None and tensor.size <= _SMALL:
                    if value not in copies:
                        yield (copy := self._constant(tensor.numpy()))
                        copies[value] = copy.outputs[0]
                    node.replace_input_with(index, copies[value])

    def _become(self, marker: ir.Node, value: ir.Value) -> None:
        """Put `value` in the place of a marker's output."""
        old = marker.outputs[0]
        if value.type is None:
            value.type, value.shape = old.type, old.shape
        _replace(old, value)
        if old.is_graph_output():
            marker.domain, marker.op_type, marker.version = "", "Identity", None
            marker.attributes.clear()
            marker.replace_input_with(0, value)
        else:
            marker.replace_input_with(0, None)
            self.graph.remove(marker)

    def _value(
        self, kind: ir.TypeProtocol | None = None, shape: ir.Shape | None = None
    ) -> ir.Value:
        return ir.Value(name=next(self.names), type=kind, shape=shape)

    def _node(
        self, operator: str, inputs: Sequence[ir.Value | None], count: int = 1, **attributes: object
    ) -> ir.Node:
        outputs = [self._value() for _ in range(count)]
        return ir.node(operator, inputs, attributes, outputs=outputs, name=next(self.names))  # type: ignore[arg-type]

    def _constant(self, values: np.ndarray) -> ir.Node:
        return self._node("Constant", [], value=ir.tensor(values))


def _type(marker: ir.Node) -> ir.TypeProtocol:
    tensor = ir.TensorType(ir.DataType(attribute(marker, "dtype")))
    return ir.SequenceType(tensor) if attribute(marker, "sequence") else tensor


def _is_only_stacked(carry: ir.Node, after: ir.Value | None, result: ir.Node | None) -> bool:
    """Whether a list gets one item a turn and is then stacked, which a Loop can do by itself."""
    append = after.producer() if after is not None else None
    return (
        _kind(_first(carry).producer()) == "Empty"
        and append is not None
        and (_kind(append), len(append.inputs)) == ("Append", 2)
        and [use.node for use in carry.outputs[0].uses()] == [append]
        and after is not None
        and len(after.uses()) == 1
        and result is not None
        and all(
            _kind(use.node) == "Concat" and attribute(use.node, "new_axis")
            for use in result.outputs[0].uses()
        )
    )


def _make_standard(node: ir.Node) -> None:
    kind, output = node.op_type, node.outputs[0]
    if kind in ("Empty", "Append"):
        output.type, output.shape = _type(node), None
    if kind == "Empty":
        node.resize_inputs(0)
    kept = {"Empty": ("dtype",), "Concat": ("axis", "new_axis")}.get(kind, ())
    for name in [name for name in node.attributes if name not in kept]:
        del node.attributes[name]
    node.domain, node.op_type, node.version = "", _SEQUENCES[kind], None
