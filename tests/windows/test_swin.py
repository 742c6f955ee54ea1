"""Each library's Swin, cut down to one stage and one merge."""

import pytest
import torch
from torch import nn
from torchvision.models import swin_transformer as swin
from torchvision.models.video import SwinTransformer3d

import exportable
from support import IMAGE, VOLUME, assert_exports, export, randomized

# Smaller than a window, equal to it and one more, on each axis, after a stride of 2.
PLANES = [(1, 3, 6, 22), (3, 3, 8, 8), (1, 3, 10, 8), (1, 3, 34, 4)]
CLIPS = [(1, 3, 2, 6, 22), (3, 3, 4, 8, 8), (1, 3, 7, 11, 4)]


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


def timm_swin(name, **options):
    timm = pytest.importorskip("timm")
    sizes = {"img_size": 32, "patch_size": 2, "window_size": 4, "embed_dim": 8}
    stages = {"depths": (2, 1), "num_heads": (2, 2)}
    return timm.create_model(name, **sizes, **stages, strict_img_size=False, **options)


def torchvision_swin(**options):
    return swin.SwinTransformer([2, 2], 8, [2, 1], [2, 2], [4, 4], **options).features


MODELS = {
    "torchvision.swin": (torchvision_swin, PLANES),
    "torchvision.swin v2": (
        lambda: torchvision_swin(
            block=swin.SwinTransformerBlockV2, downsample_layer=swin.PatchMergingV2
        ),
        PLANES,
    ),
    "torchvision.swin3d": (lambda: SwinTransformer3d([2] * 3, 8, [2], [2], [2, 4, 4]), CLIPS),
    "monai.swin_unetr 2d": (lambda: Stage(2, use_flash_attention=True), PLANES),
    "monai.swin_unetr 3d": (lambda: Stage(3), CLIPS),
    "monai.swin_unetr mergingv2": (lambda: Stage(3, False, downsample="mergingv2"), CLIPS),
    "timm.swin": (lambda: timm_swin("swin_tiny_patch4_window7_224"), PLANES),
    "timm.swin_v2": (lambda: timm_swin("swinv2_tiny_window8_256"), PLANES),
}


def example_for(others):
    return (2, 3, 20, 24) if others is PLANES else (2, 3, 12, 20, 24)


@pytest.mark.parametrize("name", MODELS)
def test_one_graph_serves_every_size(name, exporter):
    build, others = MODELS[name]
    axes = IMAGE if others is PLANES else VOLUME
    graph = assert_exports(
        randomized(build()), example_for(others), exporter, axes, others, diagnose=False
    )
    assert any(patch.startswith(f"{name.split()[0]}.") for patch in graph.applied.patches)
    assert not graph.ops["ScatterND"] and "monai.swin_unetr.block" not in graph.applied.patches


@pytest.mark.parametrize(
    "name", ["torchvision.swin v2", "torchvision.swin3d", "monai.swin_unetr 3d"]
)
def test_a_static_graph_computes_no_sizes(name, exporter):
    build, others = MODELS[name]
    graph = assert_exports(randomized(build()), example_for(others), exporter)
    assert not graph.ops.keys() & {"Shape", "If", "ScatterND"}


def test_without_the_patch_the_graph_is_silently_wrong():
    model = randomized(torchvision_swin())
    graph = export(model, (2, 3, 8, 8), "tracer", IMAGE, patch=False)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        graph.assert_matches(model, (1, 3, 32, 32))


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


@pytest.mark.full_size
@pytest.mark.parametrize("name", ["swin_t", "swin_v2_t", "swin3d_t"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_file_is_little_more_than_its_weights(tmp_path, name, dynamic, exporter):
    from torchvision.models import get_model

    model, path = get_model(name).eval(), tmp_path / "model.onnx"
    x = torch.randn((1, 3, 16, 224, 224) if "3d" in name else (1, 3, 224, 224))
    axes = {"x": {x.dim() - 2: "height", x.dim() - 1: "width"}} if dynamic else None
    with exportable.patched(model, diagnose=False):
        torch.onnx.export(
            model, (x,), path, input_names=["x"], dynamic_axes=axes, dynamo=exporter == "dynamo"
        )
    weights = sum(t.numel() * t.element_size() for t in model.state_dict().values())
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1.05 * weights
