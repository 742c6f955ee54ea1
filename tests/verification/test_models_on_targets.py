"""Small versions of the patched models, run in OpenVINO and checked for TensorRT."""

import onnx
import pytest
import torch
from torch import nn
from torchvision.models import SwinTransformer
from torchvision.models.video import mvit

import exportable
from support import BATCH, IMAGE, randomized


def small_mvit():
    blocks = [
        mvit.MSBlockConfig(1, 8, 16, [3, 3, 3], [3, 3, 3], [1, 2, 2], [1, 2, 2]),
        mvit.MSBlockConfig(2, 16, 16, [3, 3, 3], [3, 3, 3], [1, 1, 1], [1, 2, 2]),
    ]
    return mvit.MViT((32, 32), 4, blocks, True, False, True, True, num_classes=3)


def small_swin_unetr(dims):
    nets = pytest.importorskip("monai.networks.nets")
    return nets.SwinUNETR(
        1, 2, feature_size=12, depths=(2, 1, 1, 1), use_checkpoint=True, spatial_dims=dims
    )


def instance_norms():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1), nn.InstanceNorm2d(4, affine=True), nn.InstanceNorm2d(4)
    )


MODELS = {
    "mvit": (small_mvit, (1, 3, 4, 32, 32), BATCH),
    "swin_unetr_2d": (lambda: small_swin_unetr(2), (1, 1, 64, 64), {}),
    "swin_unetr_3d": (lambda: small_swin_unetr(3), (1, 1, 32, 32, 64), {}),
    "swin": (
        lambda: SwinTransformer([4, 4], 8, [2], [2], [4, 4], num_classes=3),
        (2, 3, 40, 48),
        IMAGE,
    ),
    "instance_norm": (instance_norms, (1, 3, 8, 40), IMAGE),
}
SLOW = {"swin_unetr_3d-tracer", *(f"{name}-dynamo" for name in MODELS if name != "instance_norm")}
CASES = [
    pytest.param(name, exporter, marks=[pytest.mark.full_size] * (f"{name}-{exporter}" in SLOW))
    for name in MODELS
    for exporter in ("tracer", "dynamo")
]


@pytest.mark.parametrize("target", ["openvino", "tensorrt"])
@pytest.mark.parametrize(("name", "exporter"), CASES)
def test_a_patched_model_suits_the_target(tmp_path, codes, name, target, exporter):
    build, shape, axes = MODELS[name]
    model, path = randomized(build()), tmp_path / "model.onnx"
    report = exportable.export(
        model,
        torch.randn(shape),
        path,
        dynamo=exporter == "dynamo",
        input_names=["x"],
        dynamic_axes={"x": axes},
        target=target,
    )
    assert report.ok and not codes(report), report
    if target == "tensorrt":
        operators = {node.op_type for node in onnx.load(path).graph.node}
        assert not operators & {"If", "ScatterND", "InstanceNormalization"}


@pytest.mark.parametrize(
    "target",
    [
        *(pytest.param(target, marks=pytest.mark.slow) for target in ("onnxruntime", "cuda")),
        pytest.param("tensorrt", marks=pytest.mark.tensorrt),
    ],
)
@pytest.mark.parametrize("name", ["mvit", "swin_unetr_2d", "swin", "instance_norm"])
def test_a_patched_model_computes_in_float16(tmp_path, codes, name, target):
    build, shape, axes = MODELS[name]
    report = exportable.export(
        randomized(build()),
        torch.randn(shape),
        tmp_path / "model.onnx",
        dynamo=False,
        input_names=["x"],
        dynamic_axes={"x": axes},
        target=target,
        precision="float16",
    )
    assert report.ok and not codes(report) and report.float16_share >= 0.95, str(report)
    assert target != "tensorrt" or report.tensorrt in ("built", "run")
