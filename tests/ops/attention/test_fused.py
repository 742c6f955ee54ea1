"""The target `cuda`: attention is one node, in sizes that onnxruntime's fused kernels take."""

import importlib
import math
import os

import onnx
import onnxruntime
import pytest
import timm
import torch
import torch.nn.functional as F
from monai.networks.nets import swin_unetr
from timm.models import mvitv2, vision_transformer_sam
from timm.models import swin_transformer as timm_swin
from torch import nn
from torchvision.models import swin_transformer as swin
from torchvision.models.video import SwinTransformer3d, mvit

import exportable
from support import BATCH, IMAGE, VOLUME, Apply, assert_exports
from support_models import CLIPS, PLANES, Picked, lively

PLANE, CLIP = (2, 3, 20, 24), (2, 3, 12, 20, 24)
SAM = {"img_size": 24, "patch_size": 2, "embed_dim": 12, "depth": 2, "num_heads": 2}
SAM |= {"use_rel_pos": True, "window_size": 3, "global_attn_indexes": (1,)}


def torchvision_swin(**options):
    return swin.SwinTransformer([2, 2], 12, [2], [2], [3, 3], **options).features


def torchvision_mvit():
    block = mvit.MSBlockConfig(2, 12, 12, [3, 3, 3], [3, 3, 3], [1, 2, 2], [1, 2, 2])
    return mvit.MViT((32, 32), 4, [block] * 2, True, False, True, True, num_classes=3)


def timm_mvit():
    config = mvitv2.MultiScaleVitCfg((1,), 12, 2, stride_q=((1, 1),), stride_kv=((2, 2),))
    return mvitv2.MultiScaleVit(config, img_size=(24, 24), num_classes=3)


def from_timm(name):
    sizes = {"img_size": 24, "patch_size": 2, "window_size": 3, "embed_dim": 12}
    return timm.create_model(name, **sizes, depths=(2,), num_heads=(2,), strict_img_size=False)


def unetr_stage():
    stage = swin_unetr.BasicLayer(12, 2, 2, (3, 3, 3), [0.0] * 2)
    return nn.Sequential(nn.Conv3d(3, 12, 2, 2), stage)


def from_transformers(name, **options):
    transformers = pytest.importorskip("transformers")
    config = getattr(transformers, f"{name}Config")(patch_size=2, window_size=3, **options)
    return Picked(getattr(transformers, f"{name}Model")(config))


def transformers_sam():
    sizes = {"hidden_size": 12, "output_channels": 8, "mlp_dim": 8, "num_attention_heads": 2}
    layers = {"num_hidden_layers": 2, "global_attn_indexes": [1], "initializer_range": 0.3}
    return from_transformers("SamVision", image_size=8, **sizes, **layers)


MODELS = {
    "transformers_sam": (transformers_sam, (2, 3, 8, 8), BATCH, [(3, 3, 8, 8)]),
    "transformers_swin": (
        lambda: from_transformers("Swin", embed_dim=12, depths=[2], num_heads=[2]),
        PLANE,
        IMAGE,
        [(1, 3, 27, 14), (3, 3, 6, 6)],
    ),
    "swin": (torchvision_swin, PLANE, IMAGE, PLANES),
    "swin_v2": (lambda: torchvision_swin(block=swin.SwinTransformerBlockV2), PLANE, IMAGE, PLANES),
    "swin3d": (lambda: SwinTransformer3d([2] * 3, 12, [2], [2], [2, 3, 3]), CLIP, VOLUME, CLIPS),
    "swin_unetr": (unetr_stage, CLIP, VOLUME, CLIPS),
    "mvit": (torchvision_mvit, (2, 3, 4, 32, 32), BATCH, [(3, 3, 4, 32, 32)]),
    "timm_mvit": (timm_mvit, (2, 3, 24, 24), BATCH, [(1, 3, 24, 24)]),
    "timm_swin": (lambda: from_timm("swin_tiny_patch4_window7_224"), PLANE, IMAGE, PLANES),
    "timm_swin_v2": (lambda: from_timm("swinv2_tiny_window8_256"), PLANE, IMAGE, PLANES),
    "timm_sam": (
        lambda: vision_transformer_sam.VisionTransformerSAM(num_classes=0, global_pool="", **SAM),
        (2, 3, 24, 24),
        IMAGE,
        PLANES,
    ),
}
QUICK = ("swin", "mvit", "timm_sam")


def assert_fused(graph, shapes):
    """onnxruntime's own conditions, on what each node is given at each shape."""
    proto = onnx.ModelProto()
    proto.CopyFrom(graph.proto)
    nodes = [node for node in proto.graph.node if node.op_type == "MultiHeadAttention"]
    assert nodes and not graph.ops["Softmax"]
    names = sorted({name for node in nodes for name in node.input if name})
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    for shape in shapes:
        feed = {session.get_inputs()[0].name: torch.randn(shape).numpy()}
        values = dict(zip(names, session.run(names, feed), strict=True))
        for node in nodes:
            [heads] = [a.i for a in node.attribute if a.name == "num_heads"]
            q, _, v, *bias = (values[name] for name in node.input if name)
            assert q.shape[2] % (8 * heads) == 0 and v.shape[2] % (8 * heads) == 0
            assert not bias or q.shape[1] % (8 if q.shape[1] < 256 else 16) == 0


def check(model, example, exporter, axes=None, others=(), **options):
    options |= {"target": "cuda", "diagnose": False}
    graph = assert_exports(lively(model), example, exporter, axes, others, **options)
    assert_fused(graph, [example, *others])
    return graph


@pytest.mark.parametrize(
    ("name", "exporter"),
    [
        pytest.param(n, e, marks=[] if e == "tracer" and n in QUICK else [pytest.mark.slow])
        for n in MODELS
        for e in ("tracer", "dynamo")
    ],
)
def test_attention_is_fused_at_every_size(name, exporter):
    build, example, axes, others = MODELS[name]
    check(build(), example, exporter, axes, others)


@pytest.mark.parametrize("exporter", ["tracer", pytest.param("dynamo", marks=pytest.mark.slow)])
def test_a_static_graph_with_long_windows(exporter):
    model = swin.SwinTransformer([1, 1], 8, [2], [1], [18, 18]).features
    assert not check(model, (1, 3, 20, 19), exporter).ops["Shape"]


def test_scaled_dot_product_attention(exporter):
    def attend(x):
        y = F.scaled_dot_product_attention(x, x[:, :, 1:].sin(), x[:, :, 1:, :3])
        return y + torch.ops.aten.scaled_dot_product_attention(y, y, y, scale=2.0)

    check(Apply(attend), (2, 3, 5, 6), exporter, dict(enumerate("bhtc")), [(1, 2, 9, 11)])


def test_keys_that_the_whole_batch_shares():
    keys = torch.randn(1, 2, 7, 8)
    model = Apply(lambda x: F.scaled_dot_product_attention(x, keys, keys))
    check(model, (1, 2, 5, 8), "tracer", BATCH, [(3, 2, 5, 8)])


def test_masked_and_broadcast_attention_is_left():
    def attend(x):
        causal = F.scaled_dot_product_attention(x, x, x, is_causal=True)
        masked = F.scaled_dot_product_attention(x, x, x, x[..., :5])
        return causal, masked, F.scaled_dot_product_attention(x, x[:1], x[:1])

    graph = assert_exports(Apply(attend), (2, 3, 5, 6), "tracer", target="cuda")
    assert graph.ops["Softmax"] == 3


class Copy(timm_swin.WindowAttention):
    """Has the attributes of Microsoft's module."""

    def forward(self, x, mask=None):
        return super().forward(x, mask)


def test_a_stand_in_for_microsofts_swin():
    model = from_timm("swin_tiny_patch4_window7_224")
    for block in model.layers[0].blocks:
        block.attn = Copy(12, 2, window_size=3)
    bind = {"microsoft_swin.fused_attention": Copy.forward}
    graph = check(model, PLANE, "tracer", IMAGE, PLANES, bind=bind)
    assert set(bind) <= set(graph.applied.patches)


def test_a_stand_in_for_sam():
    build, example, axes, others = MODELS["timm_sam"]
    bind = {"segment_anything.fused_attention": vision_transformer_sam.Attention.forward}
    graph = check(
        build(), example, "tracer", axes, others, bind=bind, skip="timm.sam_vit.attention"
    )
    assert set(bind) <= set(graph.applied.patches)


def test_sams_checkout(exporter, monkeypatch):
    if not (checkout := os.environ.get("EXPORTABLE_SEGMENT_ANYTHING")):
        pytest.skip("set EXPORTABLE_SEGMENT_ANYTHING to a checkout of segment-anything")
    monkeypatch.syspath_prepend(checkout)
    module = importlib.import_module("segment_anything.modeling.image_encoder")
    model = module.ImageEncoderViT(out_chans=4, use_abs_pos=False, **SAM)
    check(model, PLANE, exporter, IMAGE, PLANES)


def test_a_hook_on_the_softmax_is_kept():
    model = from_timm("swin_tiny_patch4_window7_224")
    model.layers[0].blocks[0].attn.softmax.register_forward_hook(lambda _, x, y: y * math.pi)
    assert assert_exports(lively(model), PLANE, "tracer", target="cuda").ops["Softmax"] == 1


@pytest.mark.parametrize(("target", "told"), [("cuda", True), ("onnxruntime", False)])
def test_other_code_matters_only_to_the_target_cuda(monkeypatch, recwarn, target, told):
    monkeypatch.setattr(timm_swin.WindowAttention, "forward", lambda self, x, mask=None: x)
    with exportable.patched(from_timm("swin_tiny_patch4_window7_224"), target=target) as applied:
        assert any(f.code == "upstream-changed" for f in applied.findings) == told


@pytest.mark.slow
def test_the_node_gets_float16_which_short_windows_need(tmp_path):
    model, path = lively(torchvision_swin()), tmp_path / "m.onnx"
    options = {"target": "cuda", "precision": "float16", "dynamo": False}
    report = exportable.export(model, torch.randn(PLANE), path, **options)
    assert report.ok and report.float16_share > 0.99, report
