"""The sizes that a graph claims, kept in its file as the `dynamic_axes` that declare them."""

import json

import onnx_ir as ir

from exportable.findings import ExportError
from exportable.verification.binding import Binding

KEY = "exportable.dynamic_axes"


def stated(binding: Binding) -> str:
    """The value for `KEY`: `{"image": {"2": "height=224..1024/14"}}`."""
    axes: dict[str, dict[int, str]] = {}
    for leaf, dim in sorted(binding.space.formulas):
        axes.setdefault(binding.ports[leaf].name, {})[dim] = binding.space.label((leaf, dim))
    return json.dumps(axes)


def read(graph: ir.Model) -> dict[str, dict[int, str]]:
    """What `graph` claims for the inputs that it still has. Other tools may have edited it."""
    inputs = {value.name: len(value.shape or ()) for value in graph.graph.inputs}
    try:
        return {
            name: {int(dim): str(label) for dim, label in axes.items() if int(dim) < inputs[name]}
            for name, axes in json.loads(graph.metadata_props.get(KEY, "{}")).items()
            if name in inputs
        }
    except (AttributeError, ValueError) as error:
        raise ExportError(f"the graph's metadata entry {KEY} is damaged: {error}") from error
