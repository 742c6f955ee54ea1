"""Give each NonMaxSuppression a score threshold that drops nothing.

ONNX documents a default of 0, which TensorRT applies: it drops scores of 0 or less, such as logits.
onnxruntime and torchvision keep them.
"""

import numpy as np
import onnx_ir as ir

from exportable.capture.export_call import ExportCall
from exportable.passes import reading

_THRESHOLD = np.finfo(np.float32).min
#: A box is kept if its score is above the threshold, so `-inf` is raised to this.
_LEAST_SCORE = np.nextafter(_THRESHOLD, np.float32(0))


def keep_every_score(model: ir.Model, call: ExportCall) -> bool:
    nodes = [
        node
        for node in reading.nodes(model)
        if (node.domain, node.op_type) == ("", "NonMaxSuppression")
        and reading.argument(node, 4) is None
    ]
    for node in nodes:
        assert node.graph is not None
        threshold, least = (
            ir.node("Constant", [], {"value": ir.tensor(np.array([value], np.float32))})
            for value in (_THRESHOLD, _LEAST_SCORE)
        )
        scores = ir.node("Max", [node.inputs[1], least.outputs[0]])
        for word, new in {"threshold": threshold, "least": least, "scores": scores}.items():
            new.name = new.outputs[0].name = f"{node.outputs[0].name}_{word}"
            node.graph.insert_before(node, new)
        node.resize_inputs(5)
        node.replace_input_with(1, scores.outputs[0])
        node.replace_input_with(4, threshold.outputs[0])
    return bool(nodes)
