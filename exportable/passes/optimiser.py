"""onnxscript's optimiser, as dynamo's exporter runs it after the passes."""

import onnx_ir as ir
import onnxscript.optimizer
import onnxscript.rewriter.onnx_fusions

from exportable.passes import reading

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def optimise(model: ir.Model) -> None:
    # Its rules take 1e-10 for 0 and 1.000001 for 1, and delete such steps. They pass over a node
    # of another domain. Folding comes first, since it makes the constants.
    onnxscript.optimizer.inline(model)
    onnxscript.optimizer.fold_constants(model)
    delicate = [node for node in reading.nodes(model) if _is_nearly_neutral(node)]
    for node in delicate:
        node.domain = "exportable"
    onnxscript.optimizer.optimize_ir(model)
    for node in delicate:
        node.domain = ""
    onnxscript.rewriter.onnx_fusions.fuse(model)


def _is_nearly_neutral(node: ir.Node) -> bool:
    if node.domain or node.op_type not in _NEUTRAL:
        return False
    neutral = _NEUTRAL[node.op_type]
    tensors = [tensor for value in node.inputs if (tensor := reading.constant(value)) is not None]
    numbers = [float(tensor.numpy().item()) for tensor in tensors if tensor.size == 1]
    return any(0 < abs(number - neutral) <= (2e-5 if neutral else 2e-8) for number in numbers)
