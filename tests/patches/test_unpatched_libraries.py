import pytest

from support import IMAGE, assert_exports, randomized


def test_timm_vit_resizes_its_position_table(exporter):
    sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 12, "depth": 1}
    timm = pytest.importorskip("timm")
    model = timm.create_model("vit_tiny_patch16_224", dynamic_img_size=True, **sizes)
    model.pos_embed.data.normal_()
    others = [(1, 3, 64, 40), (3, 3, 16, 24)]
    assert_exports(randomized(model), (2, 3, 32, 32), exporter, IMAGE, others)


def test_a_unet_that_takes_one_row_by_broadcasting_gets_no_warning():
    nets = pytest.importorskip("monai.networks.nets")
    model = nets.AttentionUnet(2, 1, 2, (4, 8, 16), (2, 2))
    graph = assert_exports(model, (2, 1, 64, 64), "dynamo", IMAGE, [(1, 1, 32, 48)])
    assert {finding.severity for finding in graph.applied.findings} <= {"note"}
