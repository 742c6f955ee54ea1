"""onnxscript's optimiser, as dynamo's exporter runs it after the passes."""

import onnx_ir as ir
import onnxscript.optimizer
import onnxscript.rewriter.onnx_fusions


def optimise(model: ir.Model) -> None:
    onnxscript.optimizer.optimize_ir(model)
    onnxscript.rewriter.onnx_fusions.fuse(model)
