"""Which nodes compute in float16, and why each other stays in float32.

Products go to float16, and what reads their results follows, until a reason stops it. So whatever
is computed before the first product, or from sizes alone, keeps float32 with no reason needed.
"""

import collections
import functools
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from exportable.passes import reading
from exportable.passes.element_types import element_types
from exportable.passes.precision import operators
from exportable.passes.precision.probes import Readings

#: Each reason, in the words that follow "kept in float32", the most particular first.
REASONS = {
    "accuracy": "as the outputs would lose too much",
    "overflow": "as values are too large",
    "underflow": "as values are too small",
    "untried": "as no trial gave it values",
    "coordinates": "for sizes and coordinates",
    "ranking": "for values that are ranked",
    "sums": "for sums and powers",
    "operator": "for an operator that we leave in it",
}
#: Real inputs may give values this many times as large, or as small, as the trials did.
HEADROOM = 4
#: The same for a sum along an axis that may be far longer than in any trial.
_OPEN_HEADROOM = 1024
_LARGEST, _SMALLEST = float(np.finfo(np.float16).max), float(np.finfo(np.float16).smallest_normal)
#: A product with no more terms than this, which gives coordinates, is a geometric transform.
_FEW_TERMS = 4
#: A table of at least so many weights is worth storing in float16.
_TABLE = 4096
#: Whole numbers that count this far are taken for positions.
_POSITIONS = 16
_PLUMBING = ("Cast", "Dropout", "Sequence")


class Plan:
    """`runs` are the readings of the trials, with the example's first.

    `is_open` says that the graph claims larger sizes than any that was tried.
    """

    def __init__(self, model: ir.Model, runs: Sequence[Readings], is_open: bool) -> None:
        self._model, self._nodes = model, list(model.graph.all_nodes())
        self._types = element_types(model)
        self._peaks: dict[ir.Value, float] = {}
        self._terms: dict[ir.Node, tuple[int, int]] = {}
        for run in runs:
            for value, peak in run.peaks.items():
                self._peaks[value] = max(peak, self._peaks.get(value, 0))
            self._terms = run.terms | self._terms
        #: Constants, and what is only picked from them.
        self._fixed = {x for graph in model.graphs() for x in graph.initializers.values()}
        for node in self._nodes:
            floats = set(self._floats(node))
            is_folded = node.op_type in operators.MOVES and floats and self._fixed >= floats
            if node.op_type == "Constant" or is_folded:
                self._fixed.update(node.outputs)
        self._growing = self._grown_from(runs) if is_open else set()
        placing = self._feeding(self._coordinates())
        #: The values that are coordinates, or that those are computed from.
        self._exact = set(placing)
        self.reasons: dict[ir.Node, str] = {}
        for reason, nodes in (
            ("overflow", filter(self._overflows, self._nodes)),
            ("underflow", filter(self._underflows, self._nodes)),
            ("untried", filter(self._is_untried, self._nodes)),
            ("coordinates", self._makers(placing)),
            ("coordinates", self._from_positions()),
            ("ranking", self._makers(self._feeding(self._ranked()))),
            ("sums", self._around_sums()),
            ("operator", filter(self._lacks_half, self._nodes)),
        ):
            for node in nodes:
                if node.op_type != "Constant" and any(map(self._is_float, node.outputs)):
                    self.reasons.setdefault(node, reason)

    def half(self, kept: Collection[ir.Node] = ()) -> set[ir.Node]:
        """The nodes that compute in float16, if those `kept` do not."""
        chosen: set[ir.Node] = set()
        free = [
            node
            for node in self._nodes
            if operators.may_be_half(node) and node not in self.reasons and node not in kept
            if self._floats(node)
        ]
        for node in free:
            follows = any(value.producer() in chosen for value in self._floats(node))
            if follows or node.op_type in operators.PRODUCTS or self._looks_up(node):
                chosen.add(node)
        for node in reversed(free):  # round before weights are arranged, or anything is reshaped
            readers = [reader for value in node.outputs for reader in value.consumers()]
            is_handed_on = any(value.is_graph_output() for value in node.outputs)
            is_early = node.outputs[0] in self._fixed or node.op_type in operators.VIEWS
            if is_early and chosen >= set(readers) and not is_handed_on:
                chosen.add(node)
        return chosen

    def multiply_adds(self, node: ir.Node) -> int:
        """At the example, or else in the first trial that reached the node."""
        sums, each = self._terms.get(node, (0, 0))
        return sums * each if node.op_type in operators.PRODUCTS else 0

    def share(self, half: Collection[ir.Node]) -> float:
        """The part of all multiply-adds that `half` makes."""
        return sum(map(self.multiply_adds, half)) / (sum(map(self.multiply_adds, self._terms)) or 1)

    def before_decisions(self) -> Iterator[set[ir.Node]]:
        """The nodes that lead to a ranking, or else to any decision: one more product each time."""
        ranked = list(self._ranked())
        values = ranked or [x for n in self._nodes if operators.decides(n) for x in n.inputs]
        nodes: set[ir.Node] = set()
        while new := {node for x in self._feeding(values) if (node := x.producer())} - nodes:
            nodes = nodes | new
            values = [value for node in new for value in self._floats(node)]
            yield nodes

    def port_fits(self, value: ir.Value) -> bool:
        """Whether an input or output of the graph can be float16 with no harm."""
        if (peak := self._peak(value)) is None or value in self._exact:
            return False
        return not self._is_too_large(value) and not 0 < peak < HEADROOM * _SMALLEST

    def _is_float(self, value: ir.Value | None) -> bool:
        return value is not None and bool(value.name) and self._types[value] == ir.DataType.FLOAT

    def _floats(self, node: ir.Node) -> list[ir.Value]:
        given = (node.inputs[i] for i in operators.operands(node))
        return [value for value in given if value is not None and self._is_float(value)]

    def _touched(self, node: ir.Node) -> list[ir.Value]:
        if not operators.may_be_half(node) and not operators.is_wide(node):
            return []
        return [*self._floats(node), *filter(self._is_float, node.outputs)]

    def _peak(self, value: ir.Value) -> float | None:
        if value not in self._peaks and (tensor := reading.constant(value)) is not None:
            # An infinity that was written down is meant, and float16 has it.
            array = reading.array(tensor, np.float32)
            self._peaks[value] = float(np.max(np.abs(array), where=np.isfinite(array), initial=0))
        return self._peaks.get(value)

    def _overflows(self, node: ir.Node) -> bool:
        return any(map(self._is_too_large, self._touched(node)))

    def _is_too_large(self, value: ir.Value) -> bool:
        room = _OPEN_HEADROOM if value in self._growing else 1 if value in self._fixed else HEADROOM
        return (self._peak(value) or 0) * room > _LARGEST

    def _grown_from(self, runs: Sequence[Readings]) -> set[ir.Value]:
        """Sums whose length varied, and what is made of them until it is divided or bounded."""
        growing: set[ir.Value] = set()
        for node in self._nodes:
            lengths = {run.terms[node][1] for run in runs if node in run.terms}
            is_divided = node.op_type == "Div" and node.inputs[1] not in self._fixed
            goes_on = not is_divided and node.op_type not in operators.BOUNDED
            if (len(lengths) > 1 and not operators.is_average(node)) or (
                goes_on and growing.intersection(self._floats(node))
            ):
                growing.update(node.outputs)
        return growing

    def _underflows(self, node: ir.Node) -> bool:
        has_bias = node.op_type in operators.PRODUCTS or node.op_type.endswith("Normalization")
        minor = node.inputs[2:4] if has_bias else ()
        peaks = (self._peak(value) for value in self._touched(node) if value not in minor)
        return any(0 < (peak or 0) < HEADROOM * _SMALLEST for peak in peaks)

    def _is_untried(self, node: ir.Node) -> bool:
        results = [value for value in self._touched(node) if value.producer() is node]
        return bool(results) and all(self._peak(value) is None for value in results)

    def _lacks_half(self, node: ir.Node) -> bool:
        is_plumbing = reading.bodies(node) or any(x in node.op_type for x in _PLUMBING)
        varies = set(self._floats(node)) - self._fixed
        return bool(varies) and not is_plumbing and not operators.may_be_half(node)

    def _looks_up(self, node: ir.Node) -> bool:
        table = reading.constant(node.inputs[0]) if node.op_type == "Gather" else None
        return table is not None and table.size >= _TABLE

    def _coordinates(self) -> Iterator[ir.Value | None]:
        for node in self._nodes:
            whole = (0,) if operators.is_cast_to_whole(node) else ()
            places = operators.COORDINATES.get(node.op_type, whole)
            yield from (reading.argument(node, place) for place in places)

    def _ranked(self) -> Iterator[ir.Value | None]:
        ranking = (node for node in self._nodes if node.op_type in operators.RANKED)
        return (node.inputs[operators.RANKED[node.op_type]] for node in ranking)

    def _feeding(self, values: Iterable[ir.Value | None]) -> set[ir.Value]:
        """`values` and what they are computed from, back to the results of products."""
        waiting, seen = list(values), set()
        while waiting:
            value = waiting.pop()
            if value is None or value in seen or not self._is_float(value):
                continue
            seen.add(value)
            waiting += self._handed_to.get(value, ())
            node = value.producer()
            if node is not None and not reading.bodies(node) and self._is_arithmetic(node):
                waiting += self._floats(node)
        return seen

    def _makers(self, values: Iterable[ir.Value]) -> Iterator[ir.Node]:
        nodes = filter(None, (value.producer() for value in values))
        return (node for node in nodes if not reading.bodies(node) and self._is_arithmetic(node))

    def _is_arithmetic(self, node: ir.Node) -> bool:
        if node.op_type not in operators.PRODUCTS:
            return not node.op_type.endswith("Normalization")
        return "Conv" not in node.op_type and self._terms.get(node, (0, 0))[1] <= _FEW_TERMS

    @functools.cached_property
    def _handed_to(self) -> dict[ir.Value, list[ir.Value | None]]:
        """Where the results of an If, a Loop or a Scan come from, and the inputs of its body."""
        sources = collections.defaultdict(list)
        for node in self._nodes:
            for body in reading.bodies(node):
                first = int(node.op_type == "Loop")
                carried = len(body.inputs) - reading.attribute(node, "num_scan_inputs", 0)
                for pairs in (
                    zip(node.outputs, body.outputs[first:], strict=False),
                    zip(body.inputs, node.inputs, strict=False),
                    zip(body.inputs[first:carried], body.outputs, strict=False),
                ):
                    for value, source in pairs:
                        sources[value].append(source)
        return dict(sources)

    def _from_positions(self) -> Iterator[ir.Node]:
        """What comes from a size, an index or a grid, up to a product or a bounded function."""
        constants = (x for node in self._nodes for x in self._floats(node) if x in self._fixed)
        placed = set(filter(self._is_grid, set(constants)))
        for node in self._nodes:
            source = self._types.get(reading.argument(node, 0))
            counts = node.op_type in ("Cast", "CastLike") and source and source.is_integer()
            if counts or node.op_type == "Range":
                placed.update(node.outputs)
            elif node.op_type in operators.BOUNDED | operators.PRODUCTS | operators.SAMPLERS:
                continue
            elif placed.intersection(self._floats(node)):
                # Features that are scaled by a size are still features.
                is_small = (self._peak(node.outputs[0]) or 0) < _POSITIONS
                if not is_small or placed | self._fixed >= set(self._floats(node)):
                    placed.update(node.outputs)
                yield node
        self._exact |= placed

    def _is_grid(self, value: ir.Value) -> bool:
        """Whether it is a constant that an exporter has folded from positions or anchors."""
        tensor = reading.constant(value)
        if tensor is None or (self._peak(value) or 0) < _POSITIONS:
            return False
        array = reading.array(tensor, np.float32)
        return bool((array * 2 == np.round(array * 2)).all()) and len(np.unique(array)) > 3

    def _around_sums(self) -> Iterator[ir.Node]:
        """Sums and powers, what is computed from them alone, and the node that then uses that."""
        wide: set[ir.Value] = set()
        for node in self._nodes:
            varying = set(self._floats(node)) - self._fixed
            if operators.is_wide(node) or (varying & wide and self._is_arithmetic(node)):
                if operators.is_wide(node) or varying <= wide:
                    wide.update(node.outputs)
                if varying:
                    yield node
