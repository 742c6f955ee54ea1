"""Reading an ONNX graph: its nodes, its constants, and where in the model each node came from."""

import ast
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from exportable.findings import ExportError, Finding, Severity
from exportable.passes import sources

#: A graph: its file, or the graph itself in either form.
Source = str | os.PathLike[str] | onnx.ModelProto | ir.Model


def read(source: Source) -> ir.Model:
    """The graph. Its external data stays on disk until a tensor's values are asked for."""
    if isinstance(source, ir.Model):
        return source
    try:
        if isinstance(source, onnx.ModelProto):
            return ir.from_proto(source)
        model = ir.load(source, format="protobuf")
    except (DecodeError, ir.serde.SerdeError) as error:
        name = "the graph" if isinstance(source, onnx.ModelProto) else source
        raise ExportError(f"{name} is not an ONNX file, or is cut short") from error
    if not model.graph.outputs:
        raise ExportError(f"{source} is not an ONNX file, or its graph has no outputs")
    return model


def opset(model: ir.Model) -> int | None:
    return model.opset_imports.get("", model.opset_imports.get("ai.onnx"))


def nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Every node, also those in branches, loop bodies and local functions."""
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        yield from function.all_nodes()


def bodies(node: ir.Node) -> list[ir.Graph]:
    """The branches of an If, or the body of a Loop or a Scan."""
    return [a.value for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def argument(node: ir.Node, index: int) -> ir.Value | None:
    """An input of `node`, or None if it is left out."""
    return node.inputs[index] if index < len(node.inputs) else None


def constant(value: ir.Value | None) -> ir.TensorProtocol | None:
    """The tensor of an initializer or of a Constant node."""
    return None if value is None else ir.convenience.get_const_tensor(value)


def array(tensor: ir.TensorProtocol, dtype: Any) -> np.ndarray:
    """A copy of its values. External data is let go, as each tensor holds the whole file open."""
    values = tensor.numpy().astype(dtype)
    if isinstance(tensor, ir.ExternalTensor):
        tensor.release()
    return values


def constants(model: ir.Model) -> dict[ir.Value, ir.TensorProtocol]:
    """Every initializer and Constant node's output, with its tensor."""
    values = [value for graph in model.graphs() for value in graph.initializers.values()]
    values += [node.outputs[0] for node in nodes(model) if node.op_type == "Constant"]
    return {value: tensor for value in values if (tensor := constant(value)) is not None}


def external_files(model: ir.Model) -> set[str]:
    """The files that hold the graph's external data, relative to its own folder."""
    tensors = constants(model).values()
    return {os.fspath(t.location) for t in tensors if isinstance(t, ir.ExternalTensor)}


def downstream(
    model: ir.Model,
    values: Iterable[ir.Value],
    stop: Callable[[ir.Node], bool] = lambda node: False,
) -> set[ir.Value]:
    """`values`, and every value computed from them other than through a `stop` node."""
    reached = set(values)

    def follow(graph: ir.Graph) -> None:
        for node in graph:
            inner = [node, *(n for body in bodies(node) for n in body.all_nodes())]
            if not stop(node) and any(v in reached for n in inner for v in (*n.inputs, *n.outputs)):
                reached.update(node.outputs)
                for body in bodies(node):
                    reached.update(body.inputs)
                    follow(body)

    if reached:
        follow(model.graph)
    return reached


def scope(node: ir.Node) -> tuple[str, ...]:
    """The modules that were running when `node` was made, outermost first, without the root."""
    try:
        names = ast.literal_eval(node.metadata_props.get(sources.SCOPES, ""))
        return tuple(name for name in names[:-1] if name)
    except (SyntaxError, ValueError, TypeError):
        return tuple((node.name or "").split("/")[1:-1])


def module_of(node: ir.Node) -> str:
    """The path of the module that made `node`, or "" for the root."""
    names = scope(node)
    if node.metadata_props.get(sources.SCOPES):
        return names[-1] if names else ""
    # The tracer repeats a container's name in its children's: /layer1/layer1.0/conv1/Conv.
    return ".".join(
        a for a, b in zip(names, (*names[1:], ""), strict=False) if not b.startswith(f"{a}.")
    )


def line_of(node: ir.Node) -> tuple[str | None, int | None]:
    """The innermost line of the user's code that made `node`, if the exporter recorded one."""
    place = sources.users_line(node)
    return (sources.located(place[0]), place[1]) if place else (None, None)


def finding_at(
    node: ir.Node, code: str, message: str, remedy: str | None, severity: Severity
) -> Finding:
    """A finding about `node` that names the module and the line that made it."""
    module = module_of(node)
    place = f"module {module}" if module else "the model's own forward"
    file, line = line_of(node)
    message = f"{message} (node {node.name or node.outputs[0].name}, from {place})"
    return Finding(code, message, file, line, remedy, severity)


def is_at_node(finding: Finding) -> bool:
    """Whether `finding_at` made `finding`."""
    return " (node " in finding.message
