"""Reading an ONNX graph: its interface, its nodes, and where in the model each came from."""

import ast
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError

from exportable.findings import ExportError, Finding, Severity

Source = str | os.PathLike[str] | onnx.ModelProto

_RANDOM = {"Bernoulli", "Multinomial"} | {
    f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")
}
_FRAME = re.compile(r'File "(.+?)", line (\d+)|^(.+?)\((\d+)\): ', re.MULTILINE)
_PACKAGE = Path(__file__).parents[1]
_NOT_THE_USERS = tuple(
    f"{folder}{os.sep}"
    for folder in (Path(torch.__file__).parent, _PACKAGE, (_PACKAGE / "patches").resolve())
)


class UnusableGraph(ExportError):
    """The graph cannot be run at all. That is a verdict on the graph, not a mistake in the call."""

    @classmethod
    def because(cls, code: str, message: str, remedy: str | None = None) -> "UnusableGraph":
        return cls(message, [Finding(code, message, remedy=remedy, severity="error")])


class Port(NamedTuple):
    """A graph input or output. A dynamic axis is its name, or "" if it has none."""

    name: str
    dtype: np.dtype[Any] | None
    shape: list[int | str] | None

    def __str__(self) -> str:
        return f"{self.name} ({self.dtype} {self.shape})"


def read(source: Source) -> onnx.ModelProto:
    """The graph, without its external data."""
    if isinstance(source, onnx.ModelProto):
        return source
    try:
        proto = onnx.load(source, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise ExportError(f"{source} is not an ONNX file, or is cut short") from error
    if not proto.graph.output:
        raise ExportError(f"{source} is not an ONNX file, or its graph has no outputs")
    return proto


def port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    shape = [d.dim_value if d.HasField("dim_value") else d.dim_param for d in tensor.shape.dim]
    return Port(value.name, dtype, shape if tensor.HasField("shape") else None)


def inputs(proto: onnx.ModelProto) -> list[Port]:
    """The inputs that a caller must feed."""
    given = {tensor.name for tensor in proto.graph.initializer}
    return [port(value) for value in proto.graph.input if value.name not in given]


def opset(proto: onnx.ModelProto) -> int | None:
    return next((o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")), None)


def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """`nodes`, and the nodes in their branches and loop bodies."""
    for node in nodes:
        yield node
        for item in node.attribute:
            if item.HasField("g"):
                yield from walk(item.g.node)


def nodes(proto: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Every node, also those in subgraphs and local functions."""
    for owner in (proto.graph, *proto.functions):
        yield from walk(owner.node)


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    for item in node.attribute:
        if item.name == name:
            value = onnx.helper.get_attribute_value(item)
            return value.decode() if isinstance(value, bytes) else value
    return default


def constants(proto: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    """Initializers and the tensors of Constant nodes, by name."""
    found = {tensor.name: tensor for tensor in proto.graph.initializer}
    for node in nodes(proto):
        for item in node.attribute:
            if node.op_type == "Constant" and item.HasField("t"):
                found[node.output[0]] = item.t
            elif item.HasField("g"):
                found.update((tensor.name, tensor) for tensor in item.g.initializer)
    return found


def external_files(proto: onnx.ModelProto) -> set[str]:
    """The files that hold the graph's external data, relative to its own folder."""
    return {
        entry.value
        for tensor in constants(proto).values()
        for entry in tensor.external_data
        if entry.key == "location"
    }


def downstream(
    proto: onnx.ModelProto,
    names: Iterable[str],
    stop: Callable[[onnx.NodeProto], bool] = lambda node: False,
) -> set[str]:
    """`names`, and every value computed from them other than through a `stop` node."""
    reached = set(names)
    for node in proto.graph.node:
        inner = list(walk([node]))
        if not stop(node) and any(name in reached for n in inner for name in (*n.input, *n.output)):
            reached.update(name for n in inner for name in n.output if name)
    return reached


def random_nodes(proto: onnx.ModelProto) -> list[onnx.NodeProto]:
    known = constants(proto)

    def drops(node: onnx.NodeProto) -> bool:
        if node.op_type != "Dropout" or len(node.input) < 3 or not node.input[2]:
            return False
        training = known.get(node.input[2])
        return training is None or bool(training.external_data) or array(training).any().item()

    return [node for node in nodes(proto) if node.op_type in _RANDOM or drops(node)]


def array(tensor: onnx.TensorProto) -> np.ndarray:
    return onnx.numpy_helper.to_array(tensor)


def _metadata(node: onnx.NodeProto, key: str) -> str:
    return next((p.value for p in node.metadata_props if p.key == f"pkg.torch.onnx.{key}"), "")


def scope(node: onnx.NodeProto) -> tuple[str, ...]:
    """The modules that were running when `node` was made, outermost first, without the root."""
    try:
        return tuple(name for name in ast.literal_eval(_metadata(node, "name_scopes"))[:-1] if name)
    except (SyntaxError, ValueError, TypeError):
        return tuple(node.name.split("/")[1:-1])


def module_of(node: onnx.NodeProto) -> str:
    """The path of the module that made `node`, or "" for the root."""
    names = scope(node)
    if _metadata(node, "name_scopes"):
        return names[-1] if names else ""
    # The tracer repeats a container's name in its children's: /layer1/layer1.0/conv1/Conv.
    return ".".join(
        a for a, b in zip(names, (*names[1:], ""), strict=False) if not b.startswith(f"{a}.")
    )


def line_of(node: onnx.NodeProto) -> tuple[str | None, int | None]:
    """The innermost line of the user's code that made `node`, if the exporter recorded one."""
    frames = _FRAME.findall(_metadata(node, "stack_trace"))[::-1] or _FRAME.findall(node.doc_string)
    for file, line, traced_file, traced_line in frames:
        if is_users(file or traced_file):
            return file or traced_file, int(line or traced_line)
    return None, None


def finding_at(
    node: onnx.NodeProto, code: str, message: str, remedy: str | None, severity: Severity
) -> Finding:
    """A finding about `node` that names the module and the line that made it."""
    module = module_of(node)
    place = f"module {module}" if module else "the model's own forward"
    file, line = line_of(node)
    message = f"{message} (node {node.name or node.output[0]}, from {place})"
    return Finding(code, message, file, line, remedy, severity)


def is_users(file: str) -> bool:
    return not file.startswith((*_NOT_THE_USERS, "<eval_with_key>"))


def some(names: list[str], separator: str = ", ") -> str:
    """The first few of `names`, for a message."""
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return separator.join(names[:3]) + more
