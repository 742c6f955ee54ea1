"""The blocks in which no shape depends on values, against torchvision's."""

from collections import OrderedDict

import pytest
import torch
import torchvision
from torchvision.models.detection import roi_heads

from exportable import ops
from exportable.ops.detection.keypoints import keypoints_in
from support import BATCH, IMAGE, Apply, assert_exports


def random_boxes(*shape, extent=100.0, largest=60.0):
    starts = torch.rand(*shape, 2) * extent - 10
    return torch.cat([starts, starts + torch.rand(*shape, 2) * largest], -1)


@pytest.mark.parametrize(("limit", "candidates"), [(5, 300), (400, 300), (40, 30), (3, 30)])
def test_padded_nms_gives_the_first_boxes_that_torchvision_keeps(limit, candidates):
    boxes, scores, groups = random_boxes(3, 200), torch.randn(3, 200), torch.randint(3, (3, 200))
    boxes[:, :5, 2:] = boxes[:, :5, :2] - torch.rand(3, 5, 2).round()  # no area, or swapped corners
    scores[1, 20:], scores[2] = -torch.inf, -torch.inf
    indices, count, capped = ops.padded_nms(boxes, scores, groups, 0.3, limit, candidates)
    assert indices.shape == (3, limit) and count[2] == 0
    assert capped.tolist() == [(limit, candidates) == (40, 30), False, False]
    for image, n in enumerate((200, 20, 0)):
        own = (x[image, :n] for x in (boxes, scores, groups))
        expected = torchvision.ops.batched_nms(*own, 0.3)[:limit].tolist()
        expected = expected[: count[image]] if capped[image] else expected
        assert count[image] == len(expected)
        assert indices[image].tolist() == expected + [0] * (limit - len(expected))


def chain(length):
    """Each box overlaps only its neighbours, which takes the most turns."""
    starts = torch.stack([torch.arange(length) * 6.0, torch.zeros(length)], 1)
    return [torch.cat([starts, starts + 10], 1)[None], -torch.arange(float(length))[None]]


@pytest.mark.parametrize("exporter", ["tracer", pytest.param("dynamo", marks=pytest.mark.slow)])
def test_padded_nms_is_one_loop_that_settles_a_chain(exporter):
    model = Apply(lambda boxes, scores: ops.padded_nms(boxes, scores, None, 0.2, 10, 30))
    others = [chain(40), chain(1), [random_boxes(3, 50), torch.randn(3, 50)]]
    example, axes = [random_boxes(2, 9), torch.rand(2, 9)], {0: "batch", 1: "boxes"}
    graph = assert_exports(model, example, exporter, axes, others, diagnose=False)
    assert graph(*chain(40))[0].tolist() == [list(range(0, 20, 2))]
    assert graph.ops["Loop"] == 1 and not {"NonZero", "NonMaxSuppression"} & set(graph.ops)


@pytest.mark.parametrize("strides", [(4,), (4, 8, 16), (4, 16)], ids=str)
@pytest.mark.parametrize("samples", [1, 2, 3])
def test_sampled_roi_align(strides, samples):
    maps = OrderedDict((str(s), torch.randn(2, 3, 128 // s, 160 // s)) for s in strides)
    boxes = random_boxes(2, 40, extent=150, largest=220)
    boxes[:, :3, 2:] = boxes[:, :3, :2] + torch.tensor([[0.0], [0.5], [3]])
    pooler = torchvision.ops.MultiScaleRoIAlign(list(maps), (3, 2), samples, canonical_scale=112)
    scales = [1 / s for s in strides]
    got = ops.sampled_roi_align(
        [*maps.values()], boxes, scales, (3, 2), samples, canonical_scale=112
    )
    torch.testing.assert_close(got, pooler(maps, list(boxes), [(128, 160)] * 2), atol=1e-4, rtol=0)


def test_sampled_roi_align_exports_with_no_context():
    model = Apply(lambda x, b: ops.sampled_roi_align([x, x[:, :, ::2, ::2]], b, [1 / 8, 1 / 16], 3))
    example, other = (
        [torch.randn(n, 2, *size), random_boxes(n, 7, largest=400)]
        for n, size in ((2, (9, 8)), (3, (5, 20)))
    )
    graph = assert_exports(model, example, "tracer", [IMAGE, BATCH], [other], patch=False)
    assert "RoiAlign" not in graph.ops


def test_what_has_no_fixed_form_is_refused():
    boxes = random_boxes(1, 2)
    with pytest.raises(ValueError, match="sampling_ratio must be at least 1"):
        ops.sampled_roi_align([torch.zeros(1, 1, 4, 4)], boxes, [0.5], 2, 0)
    with pytest.raises(ValueError, match="at least 1, not 0"):
        ops.padded_nms(boxes, torch.rand(1, 2), None, 0.5, 0)


def test_the_search_in_turns_finds_the_highest_of_many_rival_peaks():
    stripes = torch.tensor([1.0, 1, -1, -1]).repeat(7)
    heatmaps = stripes[:, None] * stripes + 0.02 * torch.randn(3, 4, 28, 28)
    boxes = torch.tensor([[0, 0, 151.0, 97], [5, 5, 300, 420], [1, 1, 3, 60]])
    expected = roi_heads.heatmaps_to_keypoints(heatmaps, boxes)
    torch.testing.assert_close(keypoints_in(heatmaps, boxes, 420), expected)
