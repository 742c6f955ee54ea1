import pytest
from timm.models import vision_transformer_sam as timm_sam

from support import IMAGE, assert_exports, randomized

SIZE_LOGIC = {"Shape", "If", "ScatterND"}
# In patches of 4 pixels, with windows of 3: no padding, padding on each axis, under one window.
EXAMPLE = (2, 3, 24, 24)
OTHERS = [(1, 3, 24, 28), (3, 3, 16, 36), (1, 3, 8, 4), (2, 3, 44, 20), (1, 3, 12, 12)]
ENCODER = {
    "img_size": 24,
    "patch_size": 4,
    "embed_dim": 8,
    "depth": 2,
    "num_heads": 2,
    "use_rel_pos": True,
    "window_size": 3,
    "global_attn_indexes": (1,),
}


def timm_encoder(fused=True, **options):
    model = timm_sam.VisionTransformerSAM(
        neck_chans=4, num_classes=0, global_pool="", **ENCODER | options
    )
    for block in model.blocks:
        block.attn.fused_attn = fused
    return randomized(model)


def test_timm_at_any_size(exporter):
    graph = assert_exports(timm_encoder(), EXAMPLE, exporter, IMAGE, OTHERS)
    assert not {"If", "ScatterND"} & set(graph.ops)


@pytest.mark.parametrize("shape", [EXAMPLE, (1, 3, 16, 28)])
def test_timm_static(shape, exporter):
    graph = assert_exports(timm_encoder(fused=shape == EXAMPLE), shape, exporter)
    assert not SIZE_LOGIC & set(graph.ops)
