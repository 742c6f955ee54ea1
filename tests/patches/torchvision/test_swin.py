import pytest
import torch
from torchvision.models import swin_transformer as swin
from torchvision.models.video import SwinTransformer3d

import exportable
from support import IMAGE, export, randomized
from support_models import (
    CLIPS,
    PLANES,
    assert_a_static_graph_computes_no_sizes,
    assert_one_graph_serves_every_size,
)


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
}


@pytest.mark.parametrize("name", MODELS)
def test_one_graph_serves_every_size(name, exporter):
    assert_one_graph_serves_every_size(name, *MODELS[name], exporter)


@pytest.mark.parametrize("name", ["torchvision.swin v2", "torchvision.swin3d"])
def test_a_static_graph_computes_no_sizes(name, exporter):
    assert_a_static_graph_computes_no_sizes(*MODELS[name], exporter)


def test_without_the_patch_the_graph_is_silently_wrong():
    model = randomized(torchvision_swin())
    graph = export(model, (2, 3, 8, 8), "tracer", IMAGE, patch=False)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        graph.assert_matches(model, (1, 3, 32, 32))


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
