import pytest
import torch
from torchvision.models.video import mvit

import exportable
from support import BATCH, assert_exports, randomized
from support_models import CONTROL_FLOW, assert_same_when_patched, lively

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


@pytest.mark.full_size
@pytest.mark.parametrize("target", ["onnxruntime", "cpu"])
@pytest.mark.parametrize("build", [mvit.mvit_v2_s, mvit.mvit_v1_b])
def test_full_size(build, target, exporter):
    model = randomized(build())
    graph = assert_exports(model, (1, 3, 16, 224, 224), exporter, tolerance=1e-3, target=target)
    assert not {"Shape", *CONTROL_FLOW} & set(graph.ops)
    assert graph.proto.ByteSize() < 1.05 * sum(t.nbytes for t in model.state_dict().values())
