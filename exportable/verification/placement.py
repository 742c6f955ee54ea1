"""The nodes of a graph that a GPU provider of onnxruntime leaves to the CPU."""

import collections
import dataclasses
from collections.abc import Callable, Iterator

import onnx_ir as ir

from exportable.findings import Finding
from exportable.passes import reading
from exportable.targets import NOT_ON_A_GPU, Target
from exportable.verification import graphs, runtimes

LineOf = Callable[[ir.Node], tuple[str | None, int | None]]

_REMEDY = "compute this with other operators, or in another type"
_OTHER_FORM = 'export with target="cuda", which writes most uses of it in another form'


def findings(
    source: reading.Source, runtime: runtimes.Runtime, target: Target, line_of: LineOf
) -> Iterator[Finding]:
    """What onnxruntime says it did. For the target `cuda` with no GPU, what it is known to do."""
    if runtime.on_cpu:
        yield from _assigned(reading.read(source), runtime.on_cpu, target, line_of)
    elif runtime.on_gpu and runtime.on_cpu is None:
        message = f"some nodes may have run on the CPU: {runtime.name} does not say which"
        yield Finding("cpu-node", message, remedy="upgrade onnxruntime-gpu", severity="note")
    elif target.gpu_only and not runtime.on_gpu:
        nodes = [n for n in reading.nodes(reading.read(source)) if n.op_type in NOT_ON_A_GPU]
        yield from _by_line(nodes, "the CUDA provider will leave {} to the CPU", target, line_of)
        message = "the CUDA provider has not run this graph, and may leave more of it to the CPU"
        remedy = "verify again on a machine with a GPU and onnxruntime-gpu"
        yield Finding("cuda-scope", message, remedy=remedy, severity="note")


def _assigned(
    graph: ir.Model, on_cpu: tuple[tuple[str, str], ...], target: Target, line_of: LineOf
) -> Iterator[Finding]:
    named, left = collections.defaultdict(list), dict.fromkeys(on_cpu)
    for node in reading.nodes(graph):
        named[node.name or "", node.op_type].append(node)
    # onnxruntime keeps arithmetic on sizes on the CPU on purpose, as its results are needed there.
    data = _data_nodes(graph)
    nodes = [n for key in named if key in left for n in named[key]]
    nodes = [n for n in nodes if n in data or n.op_type in NOT_ON_A_GPU]
    yield from _by_line(nodes, "{} ran on the CPU, not on the GPU", target, line_of)
    if made := sorted({operator for name, operator in left if (name, operator) not in named}):
        message = f"nodes that onnxruntime made itself ran on the CPU: {', '.join(made)}"
        yield Finding("cpu-node", message, severity="note")


def _data_nodes(graph: ir.Model) -> set[ir.Node]:
    """The nodes that work on more than sizes and constants."""
    data = {*graphs.fed(graph), *(x for body in graph.graph.subgraphs() for x in body.inputs)}
    found = set()
    for node in reading.nodes(graph):
        has_body = any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values())
        if has_body or (node.op_type not in ("Shape", "Size") and data.intersection(node.inputs)):
            found.add(node)
            data.update(node.outputs)
    return found


def _by_line(nodes: list[ir.Node], what: str, target: Target, line_of: LineOf) -> Iterator[Finding]:
    """One finding for each line. Where the lines are not known, one for each operator."""
    places = collections.defaultdict(list)
    for node in nodes:
        file, line = line_of(node)
        places[file, line or node.op_type].append(node)
    for first, *others in places.values():
        operators = dict.fromkeys(node.op_type for node in (first, *others))
        has_form = any(name in NOT_ON_A_GPU and target.has(name) for name in operators)
        message, remedy = what.format(", ".join(operators)), _OTHER_FORM if has_form else _REMEDY
        finding = reading.finding_at(first, "cpu-node", message, remedy, "warning")
        file, line = line_of(first)
        more = f"; {len(others)} more like it" if others else ""
        yield dataclasses.replace(finding, message=finding.message + more, file=file, line=line)
