import onnx_ir as ir
import torch
import torchvision

from exportable import ops
from exportable.passes import reading
from support import Apply, assert_exports


def suppress(boxes, scores):
    groups = torch.zeros_like(scores).long()
    return (
        torchvision.ops.nms(boxes, scores, 0.5),
        torch.ops.torchvision.nms(boxes, scores * 2, 0.4),
        ops.batched_nms(boxes, scores, groups, 0.3, limit=5),
    )


def test_no_score_is_at_or_below_the_threshold(exporter):
    starts = torch.arange(5.0)[:, None].expand(5, 2) * 10
    boxes = torch.cat([starts, starts + 5], 1)
    scores = torch.tensor([0.0, -3.0, -torch.inf, 2.0, -1e30])
    graph = assert_exports(
        Apply(suppress), [boxes, torch.rand(5)], exporter, None, [[boxes, scores]]
    )
    assert [len(kept) for kept in graph(boxes, scores)] == [5, 5, 5]
    nodes = [n for n in ir.from_proto(graph.proto).graph if n.op_type == "NonMaxSuppression"]
    assert [reading.constant(node.inputs[4]).numpy().item() < -3e38 for node in nodes] == [True] * 3
