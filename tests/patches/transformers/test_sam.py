import pytest

from support import BATCH, assert_exports, randomized
from support_models import EXPORTERS, Picked

transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_the_image_encoder_takes_any_batch(exporter):
    sizes = {"hidden_size": 8, "output_channels": 8, "mlp_dim": 8, "num_attention_heads": 2}
    layers = {"num_hidden_layers": 2, "window_size": 3, "global_attn_indexes": [1]}
    config = transformers.SamVisionConfig(
        **sizes, **layers, image_size=16, patch_size=4, initializer_range=0.3
    )
    model = Picked(randomized(transformers.SamVisionModel(config)))
    graph = assert_exports(model, (2, 3, 16, 16), exporter, BATCH, [(3, 3, 16, 16)])
    assert sum(name.startswith("transformers.sam.") for name in graph.applied.patches) == 3
    assert not graph.ops["Resize"]
