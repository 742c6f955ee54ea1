"""The functions in `exportable.ops`, against torchvision's and inside a head of one's own."""

import itertools
from collections import OrderedDict

import pytest
import torch
import torchvision
from torchvision.models.detection import anchor_utils, image_list, roi_heads, transform

from exportable import ops
from exportable.capture.export_call import ExportCall, during
from exportable.ops.detection import images
from support import IMAGE, Apply, assert_exports


def random_boxes(count, extent=100.0, largest=60.0):
    starts = torch.rand(count, 2) * extent
    return torch.cat([starts, starts + torch.rand(count, 2) * largest], 1)


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt"])
@pytest.mark.parametrize("limits", [(800, 1333), (320, 640), (512, 512)])
def test_resized_size_rounds_as_python_does(limits, target):
    sizes = [(n, n * 4 // 3) for n in range(3, 2400, 15)] + [(n, 37) for n in range(1, 120)]
    sizes += torch.randint(1, 8000, (60, 2)).tolist()
    short_of_exact = 0
    for height, width in sizes:
        scale = min(limits[0] / min(height, width), limits[1] / max(height, width))
        expected = (int(height * scale), int(width * scale))
        if min(expected) == 0:
            continue
        short_of_exact += not set(expected) & set(limits)
        with during(ExportCall(target=target)):
            traced = (torch.tensor(height), torch.tensor(width))
            assert images.resized_size(traced, *limits, torch.device("cpu")) == expected
    assert short_of_exact


@pytest.mark.parametrize("count", [0, 1, 300, 1500])
@pytest.mark.parametrize("origin", [0.0, -120.0])
def test_batched_nms(count, origin):
    boxes, scores = random_boxes(count) + origin, torch.rand(count)
    groups = torch.randint(20, (count,))
    expected = torchvision.ops.batched_nms(boxes, scores, groups, 0.3)
    assert torch.equal(ops.batched_nms(boxes, scores, groups, 0.3), expected)
    assert torch.equal(ops.batched_nms(boxes, scores, groups, 0.3, limit=7), expected[:7])


@pytest.mark.parametrize(("count", "padding"), [(0, 1), (40, 1), (40, 0), (40, 2)])
def test_paste_masks(count, padding):
    masks, boxes = torch.rand(count, 1, 14, 14), random_boxes(count, 50) - 0.9
    boxes[:3, 2:] = boxes[:3, :2]
    expected = roi_heads.paste_masks_in_image(masks, boxes, (70, 90), padding)
    torch.testing.assert_close(ops.paste_masks(masks, boxes, (70, 90), padding), expected)


@pytest.mark.parametrize("largest", [3, 60, 400])
@pytest.mark.parametrize("kind", ["noise", "blob"])
def test_heatmaps_to_keypoints(kind, largest):
    boxes = random_boxes(12, largest=largest)
    boxes[0, 2], boxes[1, 3] = boxes[0, 0], boxes[1, 1]
    heatmaps = torch.randn(12, 5, 56, 40)
    if kind == "blob":
        cells = torch.cartesian_prod(torch.arange(56.0), torch.arange(40.0)).reshape(56, 40, 2)
        distances = (cells - torch.rand(12, 5, 1, 1, 2) * 56).square().sum(-1)
        heatmaps = heatmaps / 100 - distances / 50
    torch.testing.assert_close(
        ops.heatmaps_to_keypoints(heatmaps, boxes),
        roi_heads.heatmaps_to_keypoints(heatmaps, boxes),
        atol=1e-4,
        rtol=1e-5,
    )


@pytest.mark.parametrize("strides", [(4,), (4, 8, 16), (4, 16)], ids=str)
def test_multiscale_roi_align(strides):
    maps = OrderedDict((str(s), torch.randn(2, 3, 256 // s, 320 // s)) for s in strides)
    boxes = [random_boxes(30, largest=220), random_boxes(9, largest=220)]
    pooler = torchvision.ops.MultiScaleRoIAlign(list(maps), (3, 2), 2, canonical_scale=112)
    scales = [1 / s for s in strides]
    got = ops.multiscale_roi_align(list(maps.values()), boxes, scales, (3, 2), canonical_scale=112)
    torch.testing.assert_close(got, pooler(maps, boxes, [(256, 320)] * 2))


def test_multiscale_roi_align_needs_a_scale_for_each_map():
    with pytest.raises(ValueError, match="1 feature maps and 2 scales"):
        ops.multiscale_roi_align([torch.zeros(1, 1, 4, 4)], [random_boxes(1)], [0.5, 0.25], 2)


def test_anchors():
    generator = anchor_utils.AnchorGenerator(((8, 12), (32,)), ((0.5, 1.0), (2.0,)))
    grids = [(13, 9), (4, 5)]
    batch = image_list.ImageList(torch.zeros(1, 3, 100, 75), [(100, 75)])
    (expected,) = generator(batch, [torch.zeros(1, 1, *grid) for grid in grids])
    got = ops.grid_anchors(generator.cell_anchors, grids, ops.anchor_strides((100, 75), grids))
    assert torch.equal(torch.cat(got), expected)


def test_rescaling_is_exact():
    boxes, keypoints, sizes = random_boxes(9), torch.rand(9, 4, 3) * 99, ((97, 131), (333, 201))
    assert torch.equal(ops.rescale_boxes(boxes, *sizes), transform.resize_boxes(boxes, *sizes))
    expected = transform.resize_keypoints(keypoints, *sizes)
    assert torch.equal(ops.rescale_keypoints(keypoints, *sizes), expected)


@pytest.mark.parametrize(
    ("dtype", "device"),
    [*itertools.product([torch.float16, torch.float64], ["cpu"]), (torch.float32, "meta")],
)
def test_dtype_and_device_are_kept(dtype, device):
    boxes = random_boxes(4).to(device, dtype)
    maps = torch.rand(4, 1, 8, 8).to(device, dtype)
    strides = ops.anchor_strides((8, 8), [(2, 2)], boxes.device)
    results = [
        ops.clip_boxes(boxes, (50, 60)),
        ops.rescale_boxes(boxes, (50, 60), (70, 80)),
        ops.rescale_keypoints(boxes[:, None, :3], (50, 60), (70, 80)),
        ops.topk(boxes, 9)[0],
        ops.paste_masks(maps, boxes, (50, 60)),
        *ops.grid_anchors([boxes], [(2, 2)], strides),
    ]
    if device == "cpu":  # these read values
        results += ops.heatmaps_to_keypoints(maps, boxes)
        results.append(ops.multiscale_roi_align([maps, maps], [boxes], [1 / 4, 1 / 8], 2))
        assert len(ops.batched_nms(boxes, boxes[:, 0], torch.arange(4), 0.5)) == 4
    assert {(x.dtype, x.device.type) for x in results} == {(dtype, device)}


def own_head(x):
    size, maps = x.shape[2:], [x[:, :, ::2, ::2], x[:, :, ::4, ::4]]
    grid = maps[1].shape[2:]
    cell = torch.tensor([[-3.0, -5, 3, 5]])
    (anchors,) = ops.grid_anchors([cell], [grid], ops.anchor_strides(size, [grid]))
    scores, where = ops.topk(maps[1][0, 0].reshape(-1), 12)
    boxes = ops.clip_boxes(anchors[where], size)
    likely = (scores > 0.5).nonzero()[:, 0]
    boxes, scores = boxes[likely], scores[likely]
    boxes = boxes[ops.batched_nms(boxes, scores, (scores > 1).long(), 0.2, limit=5)]
    pooled = ops.multiscale_roi_align(maps, [boxes], [1 / 2, 1 / 4], 2, canonical_scale=30)
    return ops.rescale_boxes(boxes, size, (100, 200)), pooled


@pytest.mark.parametrize("patch", [True, False])
def test_a_head_of_ones_own_exports_with_or_without_the_context(exporter, patch):
    axes = {axis: name for axis, name in IMAGE.items() if axis}
    others = [(1, 2, 7, 9), (1, 2, 50, 31), torch.zeros(1, 2, 12, 12)]
    assert_exports(Apply(own_head), (1, 2, 24, 32), exporter, axes, others, patch=patch)


def test_the_highest_of_many_rival_peaks_is_found():
    from torchvision.models.detection.roi_heads import heatmaps_to_keypoints

    stripes = torch.tensor([1.0, 1, -1, -1]).repeat(14)
    heatmaps = stripes[:, None] * stripes + 0.02 * torch.randn(3, 17, 56, 56)
    boxes = torch.tensor([[0, 0, 151.0, 97], [5, 5, 300, 420], [1, 1, 30, 60]])
    expected = heatmaps_to_keypoints(heatmaps, boxes)
    torch.testing.assert_close(ops.heatmaps_to_keypoints(heatmaps, boxes), expected)
