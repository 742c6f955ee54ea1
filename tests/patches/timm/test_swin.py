import pytest

from support_models import (
    PLANES,
    assert_one_graph_serves_every_size,
)


def timm_swin(name, **options):
    timm = pytest.importorskip("timm")
    sizes = {"img_size": 32, "patch_size": 2, "window_size": 4, "embed_dim": 8}
    stages = {"depths": (2, 1), "num_heads": (2, 2)}
    return timm.create_model(name, **sizes, **stages, strict_img_size=False, **options)


MODELS = {
    "timm.swin": (lambda: timm_swin("swin_tiny_patch4_window7_224"), PLANES),
    "timm.swin_v2": (lambda: timm_swin("swinv2_tiny_window8_256"), PLANES),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_graph_serves_every_size(name, exporter):
    assert_one_graph_serves_every_size(name, *MODELS[name], exporter)
