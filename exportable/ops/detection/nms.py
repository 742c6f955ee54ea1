"""Non-maximum suppression, and other selections whose length depends on values."""

import torch

from exportable.capture.computed_sizes import size_from
from exportable.capture.export_call import sizes_now_vary
from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.capture.recording import by_tracer
from exportable.capture.sizes import size_min, size_tensor
from exportable.ops.detection.padded import survivors

#: Groups are laid out in rows of this many, when there are many boxes.
_GROUPS_PER_ROW = 8


def batched_nms(
    boxes: torch.Tensor,
    scores: torch.Tensor,
    groups: torch.Tensor,
    iou_threshold: float,
    limit: int | None = None,
) -> torch.Tensor:
    """`torchvision.ops.batched_nms(...)[:limit]`, for any number of boxes, none included.

    `boxes` is `(N, 4)`, as `(x1, y1, x2, y2)`; `scores` and the integer `groups` are `(N,)`.
    Returns the int64 indices of the boxes kept, best first. With a `limit`, the runtime stops as
    soon as it has that many.
    """
    boxes = boxes.to(torch.promote_types(boxes.dtype, torch.float32))
    shifts = _group_shifts(boxes, groups.long())
    return nms(boxes + torch.cat([shifts, shifts], 1), scores, iou_threshold, limit)


def batched_nms_3d(
    boxes: torch.Tensor,
    scores: torch.Tensor,
    groups: torch.Tensor,
    iou_threshold: float,
    limit: int,
) -> torch.Tensor:
    """`batched_nms` of boxes `(N, 6)`, for which ONNX has no operator. It compares all pairs."""
    # One spare box, so that no runtime is asked for the maximum of nothing.
    boxes = torch.cat([boxes, boxes.new_zeros((1, 6))])
    scores, groups = (torch.cat([x, x.new_zeros(1)]) for x in (scores, groups))
    order = scores.topk(scores.shape[0])[1]
    present = order < size_tensor(scores.shape[0] - 1, order.device)
    boxes, groups = take(order, boxes, groups)
    kept = survivors(boxes[None], present[None], groups[None], iou_threshold, limit)[0]
    return order.index_select(0, indices_of(kept & (kept.float().cumsum(0) <= limit)))


def nms(
    boxes: torch.Tensor, scores: torch.Tensor, iou_threshold: float, limit: int | None = None
) -> torch.Tensor:
    """`torchvision.ops.nms(...)[:limit]`."""
    import torchvision  # noqa: F401  (registers the operator)

    # A box with its corners swapped overlaps nothing in torchvision. ONNX would put them in order.
    starts = boxes[:, :2]
    boxes = torch.cat([starts, torch.maximum(boxes[:, 2:], starts)], 1)
    if can_emit():
        boxes = boxes.float()  # all that ONNX takes
    scores = scores.to(boxes.dtype)
    sizes_now_vary()
    if limit is not None and limit > 0 and can_emit():
        return _stopping_early(boxes, scores, iou_threshold, limit)
    keep: torch.Tensor = torch.ops.torchvision.nms(boxes, scores, iou_threshold)
    if limit is None or limit < 0:
        return keep if limit is None else keep[:limit]
    return keep.narrow(0, 0, size_min(keep.shape[0], limit))


def indices_of(mask: torch.Tensor) -> torch.Tensor:
    """The positions at which a 1-d mask is true."""
    sizes_now_vary()
    return mask.nonzero().reshape(-1)


def take(indices: torch.Tensor, *tensors: torch.Tensor) -> list[torch.Tensor]:
    """The rows at `indices` of each tensor."""
    return [x.index_select(0, indices) for x in tensors]


def _group_shifts(boxes: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
    """`(N, 2)` steps in x and y that set the groups apart.

    torchvision shifts few boxes along the diagonal, and that rounding is reproduced. Many boxes it
    suppresses group by group, which a compact layout comes closest to.
    """
    lowest = torch.tensor([-1e9], dtype=boxes.dtype, device=boxes.device)  # if there are no boxes
    coordinates = boxes.reshape(-1)
    step = torch.cat([coordinates, lowest]).max() + 1
    below_zero = torch.cat([-coordinates, torch.zeros_like(lowest)]).max()
    groups = groups[:, None]
    row = torch.div(groups, _GROUPS_PER_ROW, rounding_mode="trunc")
    compact = torch.cat([groups - row * _GROUPS_PER_ROW, row], 1).to(boxes.dtype)
    few = 1000 if boxes.device.type == "cpu" else 25_000
    many = size_tensor(boxes.shape[0], boxes.device) > few
    return torch.where(many, compact * (step + below_zero), groups.to(boxes.dtype) * step)


def _stopping_early(
    boxes: torch.Tensor, scores: torch.Tensor, iou_threshold: float, limit: int
) -> torch.Tensor:
    device = boxes.device
    inputs = [
        boxes[None],
        scores[None, None],
        torch.tensor([limit], device=device),
        torch.tensor([iou_threshold], dtype=torch.float32, device=device),
    ]
    if by_tracer():

        def compute(*_: torch.Tensor) -> torch.Tensor:
            keep = torch.ops.torchvision.nms(boxes, scores, iou_threshold)[:limit]
            return torch.nn.functional.pad(keep[:, None], (2, 0))

        return onnx_node("NonMaxSuppression", inputs, compute=compute)[:, 2]

    # Dynamo wants the node's length beforehand. It gets a symbol that nothing reads, and the real
    # length is found by padding the result to `limit` and dropping the padding again.
    unread = size_from(scores.sum().long())
    rows = onnx_node("NonMaxSuppression", inputs, shape=(unread, 3), dtype=torch.int64)
    padded = torch.cat([rows[:, 2], torch.full((limit,), -1, device=device)])[:limit]
    return padded.index_select(0, indices_of(padded >= 0))
