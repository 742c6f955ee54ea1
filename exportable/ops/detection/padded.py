"""Selection and non-maximum suppression in which no shape depends on values."""

import functools
import operator

import torch

from exportable.capture.sizes import fixed, is_static, shape_of, size_tensor
from exportable.ops.detection.iteration import iterated

#: The boxes that NMS looks at in each image, unless the caller says otherwise.
CANDIDATES = 2000


def padded_nms(
    boxes: torch.Tensor,
    scores: torch.Tensor,
    groups: torch.Tensor | None,
    iou_threshold: float,
    limit: int,
    candidates: int = CANDIDATES,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """NMS within `groups` for a batch of images, with results of fixed shapes.

    `boxes` is `(B, N, 4)`, or `(B, N, 6)` in 3-D: the low corner, then the high one. `scores` and
    the integer `groups` are `(B, N)`, and `N` is at least 1. Give a box the score `-inf` to leave
    it out. Only the best `candidates` boxes of an image are looked at, which takes memory for
    several times `B * candidates ** 2` numbers.

    Returns:
        indices: int64 `(B, limit)`. The boxes kept, best first, and then zeros.
        count: int64 `(B,)`. How many were kept.
        capped: bool `(B,)`. Whether the candidates ran out before `limit` boxes were kept, though
            there were more. The rows are right even so, but later ones may be missing.
    """
    if limit < 1 or candidates < 1:
        raise ValueError(f"limit and candidates must be at least 1, not {limit} and {candidates}")
    if is_static(length := shape_of(scores)[1]):
        candidates = min(candidates, length)
    best, order = padded_topk(scores, candidates)
    kinds = None if groups is None else groups.gather(1, order)
    kept = survivors(rows_at(boxes, order), best > -torch.inf, kinds, iou_threshold, limit)
    # Ranking by place, and not by score, keeps tied boxes in the order in which NMS took them.
    earliness = torch.arange(candidates, 0, -1, device=scores.device).float()
    ranks, places = padded_topk(only(kept, earliness), limit)
    filled = ranks > 0
    count = filled.float().sum(1).long()
    capped = ((scores > -torch.inf).float().sum(1) > candidates) & (count < limit)
    return order.gather(1, places) * filled.long(), count, capped


def survivors(
    boxes: torch.Tensor,
    present: torch.Tensor,
    groups: torch.Tensor | None,
    iou_threshold: float,
    limit: int,
) -> torch.Tensor:
    """Which of the `present` boxes `(B, N, 4 or 6)`, best first, greedy NMS keeps: bool `(B, N)`.

    A box is kept if no kept box before it overlaps it. Applying that rule to all boxes at once,
    again and again, settles one more kept box in two turns at worst, and most in a few. Past the
    first `limit` boxes kept, the result may be unsettled.
    """
    boxes = boxes.to(torch.promote_types(boxes.dtype, torch.float32))
    rank = fixed(boxes.shape[2]) // 2
    sides, shared = [], []
    for axis in range(rank):
        low, high = boxes[:, :, axis], boxes[:, :, axis + rank]
        sides.append(high - low)
        end = torch.minimum(high[:, :, None], high[:, None])
        shared.append((end - torch.maximum(low[:, :, None], low[:, None])).relu())
    area, common = (functools.reduce(operator.mul, lengths) for lengths in (sides, shared))
    # Boxes with no area give 0 / 0, which is above no threshold, as in torchvision.
    overlaps = common / (area[:, :, None] + area[:, None] - common) > iou_threshold
    places = torch.arange(boxes.shape[1], device=boxes.device)
    overlaps = overlaps & (places[:, None] < places)
    if groups is not None:
        overlaps = overlaps & (groups[:, :, None] == groups[:, None])
    threats, start = overlaps.float(), present.float()[:, None]

    def turn(kept: torch.Tensor) -> tuple[list[torch.Tensor], torch.Tensor]:
        now = start * (torch.bmm(kept, threats) < 0.5).float()
        return [now], (now - kept).abs().max() > 0.5

    return iterated(turn, [start], 2 * limit)[0][:, 0] > 0.5


def padded_topk(x: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The `k` largest along the last axis. If that is too short, `-inf` at a valid index follows.

    TensorRT takes a computed `k` to be as large as the axis, and refuses more than 3,840.
    """
    *others, length = shape_of(x)
    if not (is_static(length) and length >= k):
        x = torch.cat([x, x.new_full((*others, k), -torch.inf)], x.ndim - 1)
    values, indices = x.topk(k, x.ndim - 1)
    return values, indices * (indices < size_tensor(length, x.device)).long()


def only(eligible: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """`scores`, with `-inf` for those that are to be left out."""
    return torch.where(eligible, scores, scores.new_full((), -torch.inf))


def rows_at(x: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """From `x` `(B, N, C)`, each image's rows at `indices` `(B, K)`: `(B, K, C)`."""
    return x.gather(1, indices[:, :, None].expand(-1, -1, fixed(x.shape[2])))
