"""A graph as a runtime sees it: what it takes, what it returns, and whether it draws at random."""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from exportable.findings import ExportError, Finding
from exportable.passes import reading

_RANDOM = {"Bernoulli", "Multinomial"} | {
    f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")
}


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


def holds(in_graph: str, in_model: str) -> bool:
    """Whether a port of one type stands for a tensor of the other, by their names."""
    return in_graph == in_model or (in_model == "float32" and in_graph in ("float16", "bfloat16"))


def port(value: ir.Value) -> Port:
    if not isinstance(value.type, ir.TensorType):
        return Port(value.name or "", None, None)
    dtype = value.type.dtype.numpy() if value.type.dtype else None
    shape = [n if isinstance(n, int) else n.value or "" for n in value.shape or ()]
    return Port(value.name or "", dtype, None if value.shape is None else shape)


def fed(model: ir.Model) -> list[ir.Value]:
    """The inputs that a caller must feed."""
    return [value for value in model.graph.inputs if not value.is_initializer()]


def inputs(model: ir.Model) -> list[Port]:
    return [port(value) for value in fed(model)]


def outputs(model: ir.Model) -> list[Port]:
    return [port(value) for value in model.graph.outputs]


def made_up_names(model: ir.Model) -> set[str]:
    """The outputs that dynamo named after their operator, or after the input that they hand on."""
    return {
        y.name or ""
        for y in model.graph.outputs
        if (node := y.producer()) is None or node.name == f"node_{y.name}"
    }


def random_nodes(model: ir.Model) -> list[ir.Node]:
    def drops(node: ir.Node) -> bool:
        if node.op_type != "Dropout" or (switch := reading.argument(node, 2)) is None:
            return False
        training = reading.constant(switch)
        if training is None or isinstance(training, ir.ExternalTensor):
            return True
        return bool(training.numpy().any())

    return [node for node in reading.nodes(model) if node.op_type in _RANDOM or drops(node)]


def some(names: list[str], separator: str = ", ") -> str:
    """The first few of `names`, for a message."""
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return separator.join(names[:3]) + more
