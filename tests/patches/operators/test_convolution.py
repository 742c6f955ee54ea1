import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support import BATCH, IMAGE, assert_exports


def per_sample(convolve, x, kernel, **options):
    b, c = x.shape[:2]
    kernels = (kernel * x.flatten(2).mean(2).reshape(b, 1, c, *[1] * (x.ndim - 2))).flatten(0, 1)
    return convolve(x.reshape(1, b * c, *x.shape[2:]), kernels, groups=b, **options)


def test_convolutions_shaped_by_sizes(check):
    kernel = torch.randn(4, 4, 3, 2)

    def odd(x):
        return x.shape[3] // 4 * 2 + 1

    variants = {
        "groups 2d": lambda x: per_sample(F.conv2d, x, kernel, padding=1, stride=(2, 1)),
        "groups 1d": lambda x: per_sample(F.conv1d, x[:, :, 0], kernel[..., 0], padding="same"),
        "groups 3d": lambda x: per_sample(F.conv3d, x[:, :, None], kernel[:, :, None], dilation=2),
        "transposed": lambda x: per_sample(
            F.conv_transpose2d, x, kernel, stride=2, padding=1, output_padding=(1, 0)
        ),
        "template": lambda x: F.conv2d(x, x[:1, :, 1:, 2:], x.mean()[None]),
        "box": lambda x: F.conv2d(x, x.new_ones(1, 4, 1, odd(x)), padding=(0, odd(x) // 2)),
        "stride": lambda x: F.conv2d(x[0], kernel, stride=x.shape[3] // 3),
    }
    check(variants, (2, 4, 8, 12), IMAGE, [(1, 4, 7, 9), (3, 4, 5, 4)])


@pytest.mark.parametrize("dynamic", [None, IMAGE])
def test_depthwise_groups_from_a_fixed_size_stay_a_conv(check, dynamic):
    kernel = torch.randn(1, 1, 3, 3)

    def blur(x):
        return F.conv2d(x, kernel.expand(x.shape[1], 1, 3, 3), padding=1, groups=x.shape[1])

    graph = check({"blur": blur}, (2, 4, 8, 12), dynamic, [(1, 4, 7, 9)] if dynamic else [])
    assert (graph.ops["Conv"], graph.ops["MatMul"]) == (1, 0)


def test_computed_kernel_needs_no_patch(assert_stock):
    def convolutions(x):
        kernel = x[:1, :, :3, :3].tanh().transpose(0, 1)
        y = F.conv_transpose2d(x, kernel, stride=2, output_padding=1)
        return F.conv2d(y, kernel, stride=2, padding=(1, 0))

    assert_stock(convolutions, (2, 4, 8, 12))


def test_layers_with_parameters_are_left_alone(exporter):
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.ConvTranspose2d(4, 2, 2), nn.AdaptiveAvgPool2d(1))
    assert assert_exports(model, (2, 4, 8, 12), exporter, BATCH).applied.patches == []
