import copy
import importlib

import pytest
import torch

import exportable
from support import IMAGE, assert_exports, randomized
from support_models import EXPORTERS, Picked, assert_same_when_patched

transformers = pytest.importorskip("transformers")

SMALL = {"embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 3, "patch_size": 2}
EXAMPLE = (2, 3, 24, 24)
# Padded on each axis; with one window along one axis of the last stage; with one along both.
OTHERS = [(1, 3, 27, 34), (3, 3, 12, 30), (1, 3, 12, 12)]
MODELS = {
    "layer": ("SwinModel", "SwinConfig"),
    "layer_v2": ("Swinv2Model", "Swinv2Config"),
    "donut_layer": ("DonutSwinModel", "DonutSwinConfig"),
    "maskformer_layer": ("MaskFormerSwinModel", "MaskFormerSwinConfig"),
}


def build(model, config, **options):
    config = getattr(transformers, config)(**SMALL | options, initializer_range=0.3)
    module = importlib.import_module(type(config).__module__.replace("configuration", "modeling"))
    return randomized(getattr(module, model)(config))


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_one_graph_serves_every_size(exporter):
    model = Picked(build(*MODELS["layer"]))
    graph = assert_exports(model, EXAMPLE, exporter, IMAGE, OTHERS, diagnose=False)
    patches = {f"transformers.swin.{name}" for name in ("embedding", "layer", "merging")}
    assert patches <= set(graph.applied.patches) and not graph.ops.keys() & {"If", "ScatterND"}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*MODELS][1:])
def test_the_other_members_of_the_family(name):
    model = Picked(build(*MODELS[name]))
    graph = assert_exports(model, EXAMPLE, "tracer", IMAGE, OTHERS, diagnose=False)
    assert f"transformers.swin.{name}" in graph.applied.patches


@pytest.mark.parametrize("name", MODELS)
def test_the_patches_compute_what_the_model_does(name):
    for shape in OTHERS:
        model, x = Picked(build(*MODELS[name])), torch.randn(shape)
        expected = copy.deepcopy(model)(x)  # a run on a small map drops the model's shift for good
        with exportable.patched(model) as applied:
            torch.testing.assert_close(model(x), expected, rtol=1e-4, atol=1e-4)
        assert f"transformers.swin.{name}" in applied.patches


def test_a_backbone_takes_maps_that_are_smaller_than_a_window():
    model = Picked(build("SwinBackbone", "SwinConfig"), "feature_maps")
    assert_same_when_patched(model, (1, 3, 3, 30), "transformers.swin.layer")


def test_the_attention_weights_are_still_returned():
    model = build(*MODELS["layer"], attn_implementation="eager")
    x = torch.randn(OTHERS[0])
    expected = model(x, output_attentions=True).attentions
    with exportable.patched(model) as applied:
        torch.testing.assert_close(model(x, output_attentions=True).attentions, expected)
    assert expected and "transformers.swin.layer" in applied.patches
