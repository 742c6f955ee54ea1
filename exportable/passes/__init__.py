"""Changes to the finished graph, on `onnx_ir`."""

from collections.abc import Callable

import onnx_ir as ir

from exportable.capture.export_call import ExportCall
from exportable.passes.control_flow import carve
from exportable.passes.empty_tensors import keep_leading_axes, reshape_empty_tensors
from exportable.passes.kernels import supply_kernels
from exportable.passes.narrow_integers import widen_integers
from exportable.passes.substitutes import substitute_nodes
from exportable.passes.suppression import keep_every_score

#: Changes a graph in place, and says whether it did.
Pass = Callable[[ir.Model, ExportCall], bool]

#: In order. They run under both exporters, and under dynamo before its optimiser.
PASSES: list[Pass] = [
    reshape_empty_tensors,
    keep_leading_axes,
    carve,
    keep_every_score,
    substitute_nodes,
    supply_kernels,
    widen_integers,
]


def run(model: ir.Model, call: ExportCall) -> bool:
    """Run every pass. Says whether any changed the graph."""
    changes = [change(model, call) for change in PASSES]
    return any(changes)
