"""Library models that need a small patch, or only the operator patches and the source fixes."""

import pytest
import torch

from support import IMAGE, VOLUME, assert_exports, randomized


@pytest.mark.filterwarnings("ignore:monai.networks.blocks.Warp")
@pytest.mark.parametrize(
    ("axes", "example", "other"),
    [(IMAGE, (2, 2, 6, 8), (3, 2, 1, 5)), (VOLUME, (2, 3, 4, 6, 8), (1, 3, 7, 3, 5))],
)
def test_monai_warp(exporter, axes, example, other):
    model = pytest.importorskip("monai.networks.blocks").Warp()
    model(torch.randn(example), torch.randn(example))  # fills its cache
    graph = assert_exports(model, [example] * 2, exporter, axes, [[other] * 2])
    assert "monai.warp" in graph.applied.patches and not graph.ops["ScatterND"]


def test_timm_vit_resizes_its_position_table(exporter):
    sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 12, "depth": 1}
    timm = pytest.importorskip("timm")
    model = timm.create_model("vit_tiny_patch16_224", dynamic_img_size=True, **sizes)
    model.pos_embed.data.normal_()
    others = [(1, 3, 64, 40), (3, 3, 16, 24)]
    assert_exports(randomized(model), (2, 3, 32, 32), exporter, IMAGE, others)


def test_timm_same_padding(exporter):
    layers = pytest.importorskip("timm.layers")
    model = torch.nn.Sequential(layers.Conv2dSame(3, 4, 3, 2), layers.Conv2dSame(4, 4, 5, 2))
    graph = assert_exports(model, (2, 3, 16, 16), exporter, IMAGE, [(1, 3, 13, 22), (1, 3, 1, 7)])
    assert graph.ops == {"Conv": 2}


def test_a_unet_that_takes_one_row_by_broadcasting_gets_no_warning():
    nets = pytest.importorskip("monai.networks.nets")
    model = nets.AttentionUnet(2, 1, 2, (4, 8, 16), (2, 2))
    graph = assert_exports(model, (2, 1, 64, 64), "dynamo", IMAGE, [(1, 1, 32, 48)])
    assert {finding.severity for finding in graph.applied.findings} <= {"note"}
