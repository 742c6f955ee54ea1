import pytest
import torch
from timm.models import mvitv2
from torchvision.models.video import mvit

import exportable
from support import BATCH, IMAGE, assert_exports, randomized

CONTROL_FLOW = {"If", "ScatterND"}
CLIP = (1, 3, 6, 28, 36)


def video_model(version, blocks=2, spatial_size=CLIP[3:], **options):
    """The 7x9 grid is pooled to 4x5 and 3x3: no size divides another, and tables are resized."""
    pooled_q = ([3, 3, 3], [1, 2, 2])
    plain_q = ([3, 3, 3], [1, 1, 1]) if version == 2 else ([], [])
    settings = [
        mvit.MSBlockConfig(2, 16, 32, pooled_q[0], [3, 3, 3], pooled_q[1], [1, 3, 3]),
        mvit.MSBlockConfig(1, 32, 32, plain_q[0], [3, 3, 3], plain_q[1], [2, 1, 1]),
        mvit.MSBlockConfig(4, 32, 32, plain_q[0], [], plain_q[1], []),
    ]
    options = {
        "residual_pool": version == 2,
        "residual_with_cls_embed": False,
        "rel_pos_embed": version == 2,
        "proj_after_attn": version == 2,
        **options,
    }
    model = mvit.MViT(spatial_size, CLIP[2], settings[:blocks], num_classes=5, **options)
    return lively(model)


def image_model(**options):
    options = {"stride_q": ((1, 1), (2, 2)), "stride_kv": ((3, 3), (1, 1)), **options}
    config = mvitv2.MultiScaleVitCfg(depths=(1, 1), embed_dim=8, **options)
    return lively(mvitv2.MultiScaleVit(config, img_size=(48, 48), num_classes=5))


def lively(model):
    """Fresh linear layers are so small that attention would hardly reach the output."""
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            torch.nn.init.normal_(module.weight, std=module.in_features**-0.5)
    return randomized(model)


def assert_same_when_patched(model, shape, patch, target="onnxruntime"):
    x = torch.randn(shape)
    expected = model(x)
    with exportable.patched(model, target=target) as applied:
        torch.testing.assert_close(model(x), expected, rtol=1e-4, atol=1e-4)
    assert patch in applied.patches


@pytest.mark.parametrize("target", ["onnxruntime", "cpu"])
@pytest.mark.parametrize(
    "options",
    [
        {"version": 1},
        {"version": 2},
        {"version": 2, "residual_with_cls_embed": True},
        {"version": 2, "residual_pool": False, "proj_after_attn": False},
        {"version": 2, "spatial_size": (100, 44)},
    ],
    ids=str,
)
def test_video_options(options, target):
    model = video_model(blocks=3, **options)
    shape = (2, *CLIP[1:3], *options.get("spatial_size", CLIP[3:]))
    assert_same_when_patched(model, shape, "torchvision.mvit.attention", target)


@pytest.mark.parametrize("heads", [(), (2,)])
@pytest.mark.parametrize("before", [False, True])
def test_pool_norm_order(heads, before):
    norm = torch.nn.BatchNorm3d(4) if before else torch.nn.LayerNorm(4)
    pool = randomized(mvit.Pool(torch.nn.AvgPool3d(2), norm, torch.nn.GELU(), before))
    x = torch.randn(3, *heads, 1 + 2 * 4 * 5, 4)
    expected, size = pool(x, (2, 4, 5))
    with exportable.patched(pool) as applied:
        got, got_size = pool(x, (2, 4, 5))
    assert "torchvision.mvit.pool" in applied.patches
    assert got_size == size
    torch.testing.assert_close(got, expected)


@pytest.mark.parametrize("version", [1, 2])
def test_video_static(version, exporter):
    graph = assert_exports(video_model(version), CLIP, exporter)
    assert not {"Shape", *CONTROL_FLOW} & set(graph.ops)
    assert {node.domain for node in graph.proto.graph.node} == {""}


@pytest.mark.parametrize("target", ["onnxruntime", "cpu"])
def test_video_batch_from_one_clip(target, exporter):
    model = video_model(2)
    graph = assert_exports(model, CLIP, exporter, BATCH, [(3, *CLIP[1:])], target=target)
    assert not CONTROL_FLOW & set(graph.ops)
    assert graph.ops["MultiHeadAttention"] == (2 if target == "cpu" else 0)


def test_video_opset_11():
    assert_exports(video_model(2), CLIP, "tracer", opset=11)


def test_video_in_double_precision():
    model = video_model(2).double()
    x = torch.randn(CLIP, dtype=torch.float64)
    expected = model(x)
    with exportable.patched(model, target="cpu"):
        torch.testing.assert_close(model(x), expected)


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


@pytest.mark.full_size
@pytest.mark.parametrize("target", ["onnxruntime", "cpu"])
@pytest.mark.parametrize("build", [mvit.mvit_v2_s, mvit.mvit_v1_b])
def test_full_size(build, target, exporter):
    model = randomized(build())
    graph = assert_exports(model, (1, 3, 16, 224, 224), exporter, tolerance=1e-3, target=target)
    assert not {"Shape", *CONTROL_FLOW} & set(graph.ops)
    assert graph.proto.ByteSize() < 1.05 * sum(t.nbytes for t in model.state_dict().values())
