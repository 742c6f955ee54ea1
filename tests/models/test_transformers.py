"""Drop-ins for transformers' classes, which load and save checkpoints by themselves."""

import pickle

import pytest
import torch

import exportable.models
from support import IMAGE, assert_exports, randomized
from support_models import EXPORTERS, Picked

transformers = pytest.importorskip("transformers")


def dinov2():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.Dinov2Config(**sizes, image_size=12, patch_size=4, initializer_range=0.3)


def test_a_drop_in_loads_the_originals_checkpoint(tmp_path):
    original = randomized(transformers.Dinov2Model(dinov2()))
    original.save_pretrained(tmp_path)
    twin = exportable.models.Dinov2Model.from_pretrained(tmp_path)
    for model in (twin, pickle.loads(pickle.dumps(twin))):
        assert type(model) is exportable.models.Dinov2Model
        torch.testing.assert_close(model.state_dict(), original.state_dict())


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_dinov2_exports_at_any_size(exporter):
    model = Picked(randomized(exportable.models.Dinov2Model(dinov2())))
    others = [(1, 3, 12, 12), (3, 3, 4, 36), (1, 3, 30, 21)]
    assert_exports(model, (2, 3, 16, 20), exporter, IMAGE, others, patch=False)


@pytest.mark.slow
def test_detr_exports_at_any_size():
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"layers": 1, "ffn_dim": 8, "attention_heads": 2}
    parts = {f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in sizes.items()}
    config = transformers.DetrConfig(
        backbone_config=backbone, d_model=8, num_queries=3, init_std=0.3, **parts
    )
    model = randomized(exportable.models.DetrForObjectDetection(config))
    model = Picked(model, "logits", "pred_boxes", "encoder_last_hidden_state")
    assert_exports(model, (2, 3, 32, 40), "tracer", IMAGE, [(1, 3, 77, 9)], patch=False)
