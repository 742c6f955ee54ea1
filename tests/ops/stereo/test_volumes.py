import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from exportable import ops
from support import IMAGE, Apply, export

DISPARITIES = 7


def by_columns(left, right, combine, fill=0.0):
    """A volume built one pair of columns at a time."""
    batch, _, height, width = left.shape
    channels = combine(left[..., 0], right[..., 0]).shape[1]
    volume = left.new_full((batch, channels, DISPARITIES, height, width), fill)
    for d, x in itertools.product(range(DISPARITIES), range(width)):
        if x >= d:
            volume[:, :, d, :, x] = combine(left[..., x], right[..., x - d])
    return volume


def distances(left, right, disparities, stride=1, offset=0):
    volume = left.new_zeros(len(left), disparities, *left.shape[2:])
    for d, x in itertools.product(range(disparities), range(left.shape[3])):
        column = min(max(stride * x + offset - d, 0), right.shape[3] - 1)
        volume[:, d, :, x] = (left[..., x] - right[..., column]).abs().sum(1)
    return volume


def sampled(image, disparity, padding):
    height, width = image.shape[2:]
    x = (2 * (torch.arange(width) - disparity[:, 0]) + 1) / width - 1
    y = ((2 * torch.arange(height) + 1) / height - 1).view(-1, 1).expand_as(x)
    return F.grid_sample(image, torch.stack([x, y], 3), padding_mode=padding, align_corners=False)


def blocks(left, right):
    return [
        ops.difference_volume(left, right, DISPARITIES, fill=3.0),
        ops.concatenation_volume(left, right, DISPARITIES),
        ops.correlation_volume(left, right, DISPARITIES, groups=2),
        ops.distance_volume(left, right, DISPARITIES, chunk=3),
        ops.distance_volume(left[..., ::2], right, 17, stride=2, offset=1),
        ops.warp_by_disparity(right, 4 * left[:, :1]),
        ops.warp_by_disparity(right, 4 * left[:, :1], "zeros"),
    ]


def definitions(left, right):
    return [
        by_columns(left, right, torch.sub, 3.0),
        by_columns(left, right, lambda a, b: torch.cat([a, b], 1)),
        by_columns(left, right, lambda a, b: (a * b).unflatten(1, (2, -1)).mean(2)),
        distances(left, right, DISPARITIES),
        distances(left[..., ::2], right, 17, 2, 1),
        sampled(right, 4 * left[:, :1], "border"),
        sampled(right, 4 * left[:, :1], "zeros"),
    ]


@pytest.mark.parametrize("width", [1, 4, 13])
def test_eager_results_follow_the_definitions(width):
    left, right = torch.randn(2, 2, 4, 3, width)
    torch.testing.assert_close(blocks(left, right), definitions(left, right))


def test_distances_with_any_geometry():
    cases = itertools.product((1, 5, 20), (1, 3), (0, 1, 6), (1, 4, 32), (2, 9, 30))
    for disparities, stride, offset, chunk, right_width in cases:
        left, right = torch.randn(2, 3, 2, 5), torch.randn(2, 3, 2, right_width)
        got = ops.distance_volume(
            left, right, disparities, stride=stride, offset=offset, chunk=chunk
        )
        torch.testing.assert_close(got, distances(left, right, disparities, stride, offset))


@pytest.mark.parametrize(
    ("exporter", "opset", "target"),
    [("tracer", 11, "cpu"), ("tracer", None, "tensorrt"), ("dynamo", None, "cpu")],
)
@pytest.mark.parametrize("dynamic", [None, IMAGE], ids=["static", "dynamic"])
def test_graphs_are_right_with_no_repeats_or_writes(exporter, opset, target, dynamic):
    example = [(2, 4, 3, 12)] * 2
    graph = export(Apply(blocks), example, exporter, dynamic, opset=opset, target=target)
    assert not {"Tile", "ScatterND", "ScatterElements"} & set(graph.ops)
    assert ("MatMul" in graph.ops) == (target == "cpu")
    graph.assert_matches(definitions, example)
    for shape in [(1, 4, 5, 21), (3, 4, 1, 2)] if dynamic else []:
        graph.assert_matches(definitions, [shape] * 2)


@pytest.mark.parametrize("dynamic", [None, IMAGE], ids=["static", "dynamic"])
def test_costs_beyond_the_border_tie_exactly(dynamic):
    pair = list(torch.randn(2, 1, 19, 7, 5))
    model = Apply(lambda left, right: ops.distance_volume(left, right, 21, chunk=3))
    (costs,) = export(model, pair, "tracer", dynamic, target="cpu")(*pair)
    for x in range(5):
        assert np.all(costs[:, x:, :, x] == costs[:, x : x + 1, :, x])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_results_keep_the_device_and_type(dtype):
    left = torch.empty(1, 4, 3, 8, device="meta", dtype=dtype)
    assert {(y.device.type, y.dtype) for y in blocks(left, left)} == {("meta", dtype)}


def test_half_precision_warps_wide_images():
    image = (torch.arange(3000) % 2).half().view(1, 1, 1, -1)
    warped = ops.warp_by_disparity(image, torch.ones_like(image))
    assert torch.equal(warped[..., 1:], image[..., :-1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.difference_volume(x[0], x, 2), "got 3 and 4 axes"),
        (lambda x: ops.concatenation_volume(x, x, 0), "disparities must be at least 1"),
        (lambda x: ops.correlation_volume(x, x, 2, groups=3), "4 channels .* 3 groups"),
        (lambda x: ops.distance_volume(x, x, 2, offset=-1), "offset must not be negative"),
        (lambda x: ops.warp_by_disparity(x, x[:, :1], "wrap"), "padding must be"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.ones(1, 4, 2, 3))
