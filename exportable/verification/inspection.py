"""What can be said about a graph and a model without running either."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
import torch

from exportable.arguments.example import Example
from exportable.findings import Finding
from exportable.passes import reading
from exportable.verification import graphs

_MEGABYTE = 2**20


def require_weights(
    graph: ir.Model, source: reading.Source, model: torch.nn.Module, example: Example
) -> None:
    """Raise `UnusableGraph` if the graph lacks its weights."""
    if isinstance(source, (str, os.PathLike)):
        folder = Path(source).parent
        if lost := sorted(f for f in reading.external_files(graph) if not (folder / f).is_file()):
            raise graphs.UnusableGraph.because(
                "missing-weights",
                f"the graph keeps its weights in {graphs.some(lost)}, which is not in {folder}",
                "keep the data file next to the graph, under that name",
            )
    missing = [
        value.name or ""
        for node in graph.graph
        for value in node.inputs
        if value is not None
        and not (value.producer() or value.is_graph_input() or value.is_initializer())
    ]
    if missing and not isinstance(source, ir.Model):  # onnx_ir does not read sparse tensors
        proto = source if isinstance(source, onnx.ModelProto) else onnx.load(source, "protobuf")
        sparse = {tensor.values.name for tensor in proto.graph.sparse_initializer}
        missing = [name for name in missing if name not in sparse]
    weights = {name for name, _ in (*model.named_parameters(), *model.named_buffers())}
    missing += [
        port.name
        for port in graphs.inputs(graph)
        if port.name not in example.names and {port.name, port.name.partition(".")[2]} & weights
    ]
    if missing:
        raise graphs.UnusableGraph.because(
            "missing-weights",
            f"the file does not hold the weights {graphs.some(list(dict.fromkeys(missing)))}",
            "export without export_params=False",
        )


def inspect_graph(
    graph: ir.Model, model: torch.nn.Module, opset_version: int | None
) -> Iterator[Finding]:
    if opset_version is not None and reading.opset(graph) != opset_version:
        yield Finding(
            "opset",
            f"the graph has opset {reading.opset(graph)}, not the {opset_version} asked for",
            remedy="the dynamo exporter keeps its own opset when it cannot convert the graph: "
            "ask for that one, or use the tracer (dynamo=False)",
            severity="error",
        )
    if drawing := graphs.random_nodes(graph):
        yield reading.finding_at(
            drawing[0],
            "random-operator",
            f"the graph draws random numbers in {drawing[0].op_type}, so the outputs that are "
            "random in the model too were compared by shape only",
            "pass the noise in as an input to have the values compared",
            "warning",
        )
    yield from _large_constants(graph, model)
    yield from _fresh_weights(model)


def _large_constants(graph: ir.Model, model: torch.nn.Module) -> Iterator[Finding]:
    sizes = {value: tensor.nbytes for value, tensor in reading.constants(graph).items()}
    weights = sum(t.numel() * t.element_size() for t in (*model.parameters(), *model.buffers()))
    total = sum(sizes.values())
    if total - weights > max(3 * weights, _MEGABYTE):
        largest = max(sizes, key=sizes.__getitem__)
        message = (
            f"the graph holds {total / _MEGABYTE:.1f} MB of constants, and the model "
            f"{weights / _MEGABYTE:.1f} MB of weights; the largest constant has "
            f"{sizes[largest] / _MEGABYTE:.1f} MB"
        )
        remedy = "a grid or a repeated tensor was folded into the file: broadcast it instead"
        user = largest.producer() or next(iter(largest.consumers()), None)
        if user is None:
            yield Finding("large-constants", message, remedy=remedy)
        else:
            yield reading.finding_at(user, "large-constants", message, remedy, "warning")


def _fresh_weights(model: torch.nn.Module) -> Iterator[Finding]:
    """Training leaves no tensor at exactly 0 or exactly 1 throughout."""
    tensors: list[tuple[str, torch.Tensor]] = [*model.named_parameters()]
    tensors += [(name, b) for name, b in model.named_buffers() if name.endswith("running_var")]
    untouched = [
        name
        for name, tensor in tensors
        if tensor.numel() > 1
        and tensor.is_floating_point()
        and (first := tensor.detach().flatten()[0].item()) in (0, 1)
        and bool((tensor == first).all())
    ]
    if untouched and len(untouched) >= len(tensors) / 10:
        yield Finding(
            "fresh-weights",
            f"the weights look untrained ({len(untouched)} of {len(tensors)} tensors are all 0 or "
            f"all 1, such as {untouched[0]}), and a fault in a part that they silence cannot show",
            remedy="verify again with trained weights",
            severity="note",
        )
