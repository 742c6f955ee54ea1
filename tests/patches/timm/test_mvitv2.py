import pytest
from timm.models import mvitv2

from support import IMAGE, assert_exports
from support_models import CONTROL_FLOW, assert_same_when_patched, lively


def image_model(**options):
    options = {"stride_q": ((1, 1), (2, 2)), "stride_kv": ((3, 3), (1, 1)), **options}
    config = mvitv2.MultiScaleVitCfg(depths=(1, 1), embed_dim=8, **options)
    return lively(mvitv2.MultiScaleVit(config, img_size=(48, 48), num_classes=5))


@pytest.mark.parametrize("use_cls_token", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mode": "max"},
        {"mode": "avg", "residual_pooling": False},
        {"rel_pos_type": "none", "use_abs_pos": True, "expand_attn": False, "qkv_bias": False},
        {"kernel_qkv": (1, 1)},
    ],
    ids=str,
)
def test_image_options(options, use_cls_token):
    model = image_model(use_cls_token=use_cls_token, **options)
    assert_same_when_patched(model, (2, 3, 48, 48), "timm.mvitv2.attention")


@pytest.mark.parametrize("use_cls_token", [False, True])
def test_image_attention_of_a_subclass(use_cls_token):
    model = image_model(use_cls_token=use_cls_token)
    skip = ["timm.mvitv2.attention"]
    graph = assert_exports(model, (2, 3, 48, 48), "tracer", skip=skip)
    assert "timm.mvitv2.relative_positions" in graph.applied.patches
    assert not CONTROL_FLOW & set(graph.ops)


def test_image_static(exporter):
    graph = assert_exports(image_model(), (1, 3, 48, 48), exporter)
    assert not {"Shape", *CONTROL_FLOW} & set(graph.ops)


def test_image_at_any_size_that_the_tables_allow(exporter):
    others = [(1, 3, 48, 20), (3, 3, 28, 44), (1, 3, 4, 8)]
    model = image_model(use_cls_token=True)
    graph = assert_exports(model, (2, 3, 48, 48), exporter, IMAGE, others)
    assert not CONTROL_FLOW & set(graph.ops)
