import pytest
from torch import nn

from support import IMAGE, assert_exports, randomized
from support_models import (
    CLIPS,
    PLANES,
    assert_a_static_graph_computes_no_sizes,
    assert_one_graph_serves_every_size,
)


class Stage(nn.Module):
    """MONAI's embedding and one Swin stage, as its encoder runs them."""

    def __init__(self, dims, normalize=True, **options):
        super().__init__()
        unetr = pytest.importorskip("monai.networks.nets.swin_unetr")
        self.normalize = normalize
        self.encoder = unetr.SwinTransformer(
            3, 6, [4] * dims, [2] * dims, [2] * 4, [2] * 4, spatial_dims=dims, **options
        )

    def forward(self, x):
        x = self.encoder.layers1[0](self.encoder.patch_embed(x))
        return self.encoder.proj_out(x, self.normalize)


MODELS = {
    "monai.swin_unetr 2d": (lambda: Stage(2, use_flash_attention=True), PLANES),
    "monai.swin_unetr 3d": (lambda: Stage(3), CLIPS),
    "monai.swin_unetr mergingv2": (lambda: Stage(3, False, downsample="mergingv2"), CLIPS),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_graph_serves_every_size(name, exporter):
    assert_one_graph_serves_every_size(name, *MODELS[name], exporter)


@pytest.mark.parametrize("name", ["monai.swin_unetr 3d"])
def test_a_static_graph_computes_no_sizes(name, exporter):
    assert_a_static_graph_computes_no_sizes(*MODELS[name], exporter)


def test_blocks_with_hooks_are_still_called():
    model = randomized(Stage(2))
    model.encoder.layers1[0].blocks[1].register_forward_hook(lambda _, __, y: y.flip(-1))
    graph = assert_exports(model, (2, 3, 20, 24), "tracer", IMAGE, PLANES)
    assert "monai.swin_unetr.block" in graph.applied.patches


def test_swin_unetr_whole_at_opset_11():
    nets = pytest.importorskip("monai.networks.nets")
    options = {"feature_size": 12, "depths": (2, 1, 1, 1), "use_v2": True, "use_checkpoint": True}
    model = randomized(nets.SwinUNETR(1, 2, spatial_dims=2, **options))
    graph = assert_exports(model, (1, 1, 64, 96), "tracer", opset=11, tolerance=1e-3)
    assert not graph.ops.keys() & {"Shape", "If", "ScatterND"}
