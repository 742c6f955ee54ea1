"""A small drop-in of each family, given to a bare exporter, the tracer and `torch.export`."""

import pytest
import torch
from torch import nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.video.mvit import MSBlockConfig

import exportable.models
from support import BATCH, assert_exports, leaves, randomized


class OneImage(nn.Module):
    def __init__(self, detector):
        super().__init__()
        self.detector = detector

    def forward(self, image):
        return tuple(self.detector([image])[0].values())


def mvit():
    block = MSBlockConfig(1, 8, 8, [3, 3, 3], [3, 3, 3], [1, 2, 2], [1, 2, 2])
    return exportable.models.MViT((32, 32), 4, [block] * 2, True, False, True, True, num_classes=3)


def swin_unetr():
    pytest.importorskip("monai")
    return exportable.models.SwinUNETR(1, 2, feature_size=12, depths=(2, 1, 1, 1), spatial_dims=2)


def fcos():
    backbone = nn.Conv2d(3, 32, 8, 8)
    backbone.out_channels = 32
    anchors = AnchorGenerator(((8,),), ((1.0,),))
    options = {"anchor_generator": anchors, "score_thresh": 0.0, "detections_per_img": 4}
    return OneImage(exportable.models.FCOS(backbone, 3, 48, 64, **options))


FAMILIES = {
    "mvit": (mvit, (2, 3, 4, 32, 32), BATCH, (3, 3, 4, 32, 32)),
    "swin_unetr": (swin_unetr, (1, 1, 64, 64), None, (1, 1, 64, 64)),
    "fcos": (fcos, (3, 40, 56), {1: "height", 2: "width"}, (3, 90, 33)),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_bare_export(name, exporter):
    build, example, axes, other = FAMILIES[name]
    model = randomized(build())
    graph = assert_exports(model, example, exporter, axes, [other], 1e-3, patch=False)
    assert not graph.ops["ScatterND"]


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", FAMILIES)
def test_torchs_own_captures(name):
    build, example, _, other = FAMILIES[name]
    model, x = randomized(build()), torch.randn(example)
    program = torch.export.export(model, (x,), strict=False).module()
    traced = torch.jit.trace(model, x, check_trace=False)
    for captured, y in ((program, torch.randn(example)), (traced, torch.randn(other))):
        torch.testing.assert_close(leaves(captured(y)), leaves(model(y)), rtol=0, atol=1e-3)
