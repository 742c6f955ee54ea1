import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from exportable.ops.operators.norms import standardized
from support import IMAGE, Apply, assert_exports, randomized

OTHERS = [(1, 4, 7, 9), (3, 4, 2, 2)]


class InstanceNorms(nn.Module):
    """Every kind of instance norm, after a reshape that hides the channel count."""

    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(
            kind(4, affine=affine, track_running_stats=running)
            for kind in (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
            for affine in (False, True)
            for running in (False, True)
        )
        for buffer in self.buffers():
            if buffer.is_floating_point():
                buffer.uniform_(0.5, 2)

    def forward(self, x):
        b, _, h, w = x.shape
        forms = [x.reshape(b, -1, h * w), x.reshape(b, -1, h, w), x.reshape(b, -1, h, 1, w)]
        unbatched = self.norms[4](forms[1][0])
        return [norm(forms[i // 4]) for i, norm in enumerate(self.norms)], unbatched


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt"])
def test_instance_norm_at_100_widths(exporter, target):
    widths = np.random.default_rng(0).integers(1, 300, 100).tolist()
    others = [(1 + width % 3, 4, 3, width) for width in widths]
    model = randomized(InstanceNorms())
    graph = assert_exports(model, (2, 4, 3, 8), exporter, IMAGE, others, target=target)
    assert graph.ops["InstanceNormalization"] == (0 if target == "tensorrt" else 7)


@pytest.mark.parametrize("dynamic", [None, IMAGE])
def test_instance_norm_at_opset_11(dynamic):
    others = OTHERS if dynamic else ()
    assert_exports(randomized(InstanceNorms()), (2, 4, 3, 8), "tracer", dynamic, others, opset=11)


def test_half_instance_norm_for_tensorrt(check):
    x = (torch.randn(2, 4, 16, 16) * 900 + 3000).half()
    check({"half": F.instance_norm}, x, tolerance=2e-3, target="tensorrt")


def test_plain_reductions_survive_being_narrowed(monkeypatch):
    monkeypatch.setattr("exportable.ops.operators.norms.wide", lambda dtype: dtype)
    x = (torch.randn(2, 3, 500) * 900 + 3000).half()
    x[0, 0] = 7
    expected = F.instance_norm(x.float())
    torch.testing.assert_close(standardized(x, (2,), 1e-5).float(), expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("options", [{}, {"target": "tensorrt"}])
def test_norms_over_traced_shapes(check, options):
    weight, bias = torch.randn(2, 4)
    variants = {
        "layer, channels": lambda x: F.layer_norm(x.transpose(1, 3), [x.shape[1]], weight, bias),
        "layer, everything": lambda x: F.layer_norm(x, x.shape[1:]),
        "layer, weight": lambda x: F.layer_norm(x, x.shape[2:], x[0, 0], x[0, 1], 1e-3),
        "group": lambda x: F.group_norm(x, x.shape[1] // 2, weight, bias),
        "group, by height": lambda x: F.group_norm(x.transpose(1, 2), x.shape[2]),
        "group, constant": lambda x: F.group_norm(x, 2),
        "rms": lambda x: F.rms_norm(x.transpose(1, 3), [4], weight, 1e-2),
        "rms, default eps": lambda x: F.rms_norm(x / 3000, x.shape[2:]),
    }
    graph = check(variants, (2, 4, 6, 8), IMAGE, OTHERS, **options)
    assert not (options and graph.ops["InstanceNormalization"])


def test_layer_norm_before_opset_17():
    model = Apply(lambda x: F.layer_norm(x, x.shape[1:]))
    assert_exports(model, (2, 4, 6, 8), "tracer", IMAGE, OTHERS, opset=13)


def test_norms_that_need_no_patch(assert_stock):
    def norms(x):
        return F.instance_norm(x), F.group_norm(x, 2), F.layer_norm(x.transpose(1, 3), [4])

    assert_stock(norms, (2, 4, 6, 8), IMAGE)
