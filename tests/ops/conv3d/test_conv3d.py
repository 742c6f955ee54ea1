import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import exportable
from exportable.ops.conv3d.convolutions import Axis, Conv3d, conv3d_by_frames, conv3d_stacked
from support import BATCH, VOLUME, assert_exports, randomized

EXAMPLE = (2, 16, 6, 16, 7)


def random_layer(rng):
    """A convolution with its tensors, and torch's result."""
    groups = rng.choice([1, 1, 2, 4])
    axes = [
        Axis(
            rng.randint(1, 4),
            rng.choice([1, 1, 2, 3]),
            rng.choice([1, 1, 2]),
            *rng.choices(range(4), k=2),
        )
        for _ in range(3)
    ]
    conv = Conv3d(groups * rng.randint(1, 3), groups * rng.randint(1, 3), groups, *axes)
    sizes = [max(axis.reach - axis.before - axis.after, 0) + rng.randint(1, 6) for axis in axes]
    x = torch.randn(rng.randint(1, 2), conv.inputs, *sizes)
    x = x.contiguous(memory_format=rng.choice([torch.contiguous_format, torch.channels_last_3d]))
    weight = torch.randn(conv.outputs, conv.inputs // groups, *(axis.kernel for axis in axes))
    bias = rng.choice([None, torch.randn(conv.outputs)])
    padded = F.pad(x, [n for axis in reversed(axes) for n in (axis.before, axis.after)])
    strides, dilations = [axis.stride for axis in axes], [axis.dilation for axis in axes]
    return (x, weight, bias, conv), F.conv3d(padded, weight, bias, strides, 0, dilations, groups)


def test_every_form_equals_torch():
    rng, stacked = random.Random(0), 0
    for _ in range(400):
        layer, expected = random_layer(rng)
        x, conv = layer[0], layer[3]
        results = [conv3d_by_frames(*layer)]
        if conv.pitch(x.shape[3]):
            stacked += 1
            results.append(conv3d_stacked(*layer))
        for result in results:
            torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)
    assert stacked > 50


class Layers(nn.Module):
    """Layers with groups that are all worth rewriting, in each of the forms."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            [
                nn.Conv3d(16, 16, 3, padding=1, groups=16),
                nn.Conv3d(16, 16, 3, stride=2, padding=1, bias=False, groups=16),
                nn.Conv3d(16, 16, (2, 4, 3), padding="same", dilation=(1, 1, 2), groups=16),
                nn.Conv3d(16, 16, 3, padding=1, padding_mode="replicate", groups=16),
            ]
        )
        self.depthwise = nn.Conv3d(16, 16, 3, stride=(1, 2, 2), padding=1, groups=16)

    def forward(self, x):
        channels_last = x.permute(0, 2, 3, 4, 1).contiguous().permute(0, 4, 1, 2, 3)
        return [layer(x) for layer in self.layers], self.depthwise(channels_last)


def convolutions(graph):
    """The attributes of each Conv node."""
    nodes = [node for node in graph.proto.graph.node if node.op_type == "Conv"]
    return [{a.name: list(a.ints) for a in node.attribute} for node in nodes]


@pytest.mark.parametrize(
    ("dynamic", "others"),
    [
        (None, []),
        (BATCH, [(1, *EXAMPLE[1:]), (3, *EXAMPLE[1:])]),
        (VOLUME, [(1, 16, 1, 1, 1), (3, 16, 5, 9, 12), (1, 16, 17, 2, 3)]),
    ],
    ids=["static", "batch", "volume"],
)
def test_exports_with_2d_convolutions_only(dynamic, others, exporter):
    graph = assert_exports(Layers(), EXAMPLE, exporter, dynamic, others, target="cpu")
    found = convolutions(graph)
    assert {len(attributes["strides"]) for attributes in found} == {2}
    stacked = any(attributes["dilations"][0] > EXAMPLE[3] for attributes in found)
    assert stacked == (dynamic is not VOLUME)
    assert dynamic or "Shape" not in graph.ops


def test_opset_11_and_no_batch_axis():
    graph = assert_exports(Layers().layers[0], EXAMPLE[1:], "tracer", opset=11, target="cpu")
    assert "operators.conv3d" in graph.applied.patches


@pytest.mark.parametrize(
    ("layer", "target"),
    [
        (nn.Conv3d(16, 16, 3, padding=1), "onnxruntime"),
        (nn.Conv3d(16, 16, 3, padding=1), "tensorrt"),
        (nn.Conv3d(16, 16, 3, padding=1).double(), "cpu"),
        (nn.Conv3d(16, 16, 3, groups=2), "cpu"),
    ],
    ids=["default", "gpu", "float64", "narrow groups"],
)
def test_declines(layer, target):
    with exportable.patched(layer.eval(), target=target) as applied:
        layer(torch.randn(EXAMPLE, dtype=layer.weight.dtype))
    assert "operators.conv3d" not in applied.patches


@pytest.mark.parametrize(
    ("shape", "message"), [((1, 32, 4, 4, 4), "16 channels"), ((1, 16, 2, 4, 4), "Kernel size")]
)
def test_bad_input_gets_the_error_from_torch(shape, message):
    layer = nn.Conv3d(16, 16, 3, groups=16).eval()
    with exportable.patched(layer, target="cpu"), pytest.raises(RuntimeError, match=message):
        layer(torch.zeros(shape))


def test_prelu_on_volumes(exporter):
    layer = nn.PReLU(16)
    nn.init.normal_(layer.weight, std=2)
    graph = assert_exports(layer, EXAMPLE, exporter, VOLUME, [(1, 16, 1, 3, 2)], target="cpu")
    assert "PRelu" not in graph.ops


@pytest.mark.parametrize("groups", [16, 4])
def test_group_norm_on_volumes(groups, exporter):
    layer = randomized(nn.GroupNorm(groups, 16, eps=0.1))
    graph = assert_exports(layer, EXAMPLE, exporter, VOLUME, [(1, 16, 1, 3, 2)], target="cpu")
    assert (list(graph.ops) == ["InstanceNormalization"]) == (groups == 16)
