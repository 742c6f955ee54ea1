import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from exportable import ops
from support import BATCH, IMAGE, Apply, export

#: Kernel, stride and dilation: each way in which the amounts can or can't be constants.
WINDOWS = [(3, 1, 1), (4, 1, 2), (4, 2, 1), (3, 2, 1), (1, 2, 1), (4, 4, 1)]
AWKWARD = [(3, 4, 1), (3, 2, 2)]
SHAPES = [(1, 2, 9, 12), (3, 2, 10, 7), (2, 2, 1, 2)]


def padded_by_definition(x, kernel, stride, dilation, value=0.0):
    amounts = []
    for size, k in zip(reversed(x.shape), reversed(kernel), strict=False):
        total = max((math.ceil(size / stride) - 1) * stride + (k - 1) * dilation + 1 - size, 0)
        amounts += [total // 2, total - total // 2]
    return F.pad(x, amounts, value=value)


class Convolutions(torch.nn.Module):
    def __init__(self, windows):
        super().__init__()
        self.layers = torch.nn.ModuleList(
            torch.nn.Conv2d(2, 4, k, s, dilation=d, groups=1 + i % 2, bias=i % 3 > 0)
            for i, (k, s, d) in enumerate(windows)
        )
        self.eval()

    def forward(self, x):
        return [
            ops.conv_same(x, c.weight, c.bias, c.stride, c.dilation, c.groups) for c in self.layers
        ]

    def by_definition(self, x):
        return [
            c(padded_by_definition(x, c.kernel_size, c.stride[0], c.dilation[0]))
            for c in self.layers
        ]


def pads(function):
    return lambda x: [function(x, (k, k), s, d, -2.0) for k, s, d in [*WINDOWS[1:4], *AWKWARD]]


def test_amounts_follow_the_definition():
    for size, k, s, d in itertools.product(range(1, 10), range(1, 6), range(1, 6), (1, 2, 3)):
        x = torch.arange(1.0, size + 1)
        assert torch.equal(ops.pad_same(x, [k], s, d, -1), padded_by_definition(x, [k], s, d, -1))


@pytest.mark.parametrize(("axes", "convolve"), [(1, F.conv1d), (3, F.conv3d)])
def test_convolution_in_other_dimensions(axes, convolve):
    x, weight = torch.randn(2, 2, *(5, 6, 7)[:axes]), torch.randn(3, 2, *(4, 3, 2)[:axes])
    expected = convolve(padded_by_definition(x, weight.shape[2:], 2, 1), weight, stride=2)
    torch.testing.assert_close(ops.conv_same(x, weight, stride=2), expected)


@pytest.mark.parametrize("dynamic", [None, IMAGE], ids=["static", "dynamic"])
def test_a_convolution_is_one_node(exporter, dynamic):
    model = Convolutions(WINDOWS if dynamic else WINDOWS + AWKWARD)
    graph = export(model, (2, 2, 8, 11), exporter, dynamic)
    assert graph.ops == {"Conv": len(model.layers)}
    for shape in SHAPES if dynamic else [(2, 2, 8, 11)]:
        graph.assert_matches(model.by_definition, shape)


def test_awkward_convolutions_at_any_size(exporter):
    model = Convolutions(AWKWARD)
    graph = export(model, (2, 2, 8, 11), exporter, IMAGE)
    for shape in SHAPES:
        graph.assert_matches(model.by_definition, shape)


def test_padding_at_any_size(exporter):
    graph = export(Apply(pads(ops.pad_same)), (2, 2, 8, 11), exporter, IMAGE)
    for shape in SHAPES:
        graph.assert_matches(pads(padded_by_definition), shape)


@pytest.mark.parametrize("dynamic", [None, BATCH], ids=["static", "batch"])
def test_padding_is_constant_when_the_padded_sizes_are(exporter, dynamic):
    opset = 11 if exporter == "tracer" else None
    graph = export(Apply(pads(ops.pad_same)), (2, 2, 8, 11), exporter, dynamic, opset=opset)
    assert set(graph.ops) <= {"Pad", "Constant", "Identity"}
    graph.assert_matches(pads(padded_by_definition), (3 if dynamic else 2, 2, 8, 11))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.pad_same(x, (3,) * 5), "5 axes"),
        (lambda x: ops.pad_same(x, (3, 3), stride=0), "stride must be positive"),
        (lambda x: ops.pad_same(x, (3, 3), dilation=(1, 1, 1)), "dilation .* 2 axes"),
        (lambda x: ops.conv_same(x[0], x), "batched input"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.ones(1, 1, 4, 4))
