"""One model from each of torchvision's model modules, but for the quantised ones."""

import functools
from typing import Any

import torch
from torch import nn
from torchvision import models
from torchvision.models.video import mvit, swin_transformer

from benchmarks.sweep.subject import IMAGE, Subject

_SMALL = {"height": 64, "width": 96}
_CLIP = {"x": ("batch", 3, "frames", "height", "width")}
_BARE: dict[str, Any] = {"weights_backbone": None, "num_classes": 3}
_RESIZED = _BARE | {"min_size": 96, "max_size": 160}
_RCNN = _RESIZED | {"rpn_post_nms_top_n_test": 20, "box_detections_per_img": 4}
_ONE_STAGE = {"detections_per_img": 4, "topk_candidates": 20}


def _named(name: str, **options: Any) -> Any:
    return functools.partial(models.get_model, name, **options)


def _image(name: str, height: int = 64, width: int = 96, **options: Any) -> Subject:
    return Subject(_named(name, **options), {"x": IMAGE}, {"height": height, "width": width})


def _detector(name: str, **options: Any) -> Subject:
    return Subject(_named(name, **options), {"images": (1, 3, "height", "width")}, _SMALL)


def _small_head(name: str) -> nn.Module:
    """Nearly all of its weights are in the classifier."""
    with torch.device("meta"):
        model: nn.Module = models.get_model(name)
    inputs = next(m for m in model.modules() if isinstance(m, nn.Linear)).in_features
    model.classifier = nn.Linear(inputs, 16)
    for layer in model.to_empty(device="cpu").modules():
        if isinstance(layer, (nn.Conv2d, nn.Linear)):
            layer.reset_parameters()
    return model


def _mvit() -> mvit.MViT:
    blocks = [
        mvit.MSBlockConfig(1, 16, 16, [3, 3, 3], [3, 3, 3], [1, 1, 1], [1, 4, 4]),
        mvit.MSBlockConfig(2, 16, 32, [3, 3, 3], [3, 3, 3], [1, 2, 2], [1, 2, 2]),
    ]
    return mvit.MViT((32, 32), 4, blocks, True, False, True, True)


_CLASSIFIERS = """convnext_tiny efficientnet_b0 mnasnet0_5 mobilenet_v2 mobilenet_v3_small
regnet_y_400mf resnet18 shufflenet_v2_x0_5 squeezenet1_1 swin_t swin_v2_t"""
_SEGMENTERS = "deeplabv3_mobilenet_v3_large fcn_resnet50 lraspp_mobilenet_v3_large"

SUBJECTS = {
    **{name: _image(name) for name in _CLASSIFIERS.split()},
    "alexnet": Subject(lambda: _small_head("alexnet"), {"x": IMAGE}, {"height": 96, "width": 128}),
    "vgg11": Subject(lambda: _small_head("vgg11"), {"x": IMAGE}, _SMALL),
    "densenet": Subject(lambda: models.DenseNet(8, (2, 2, 2, 2)), {"x": IMAGE}, _SMALL),
    "googlenet": _image("googlenet", init_weights=False, aux_logits=False),
    "inception_v3": _image("inception_v3", 112, 128, init_weights=False, aux_logits=False),
    "maxvit": Subject(
        lambda: models.MaxVit((64, 64), 16, 4, [16, 32], [1, 1], 8, 0.0),
        {"x": IMAGE},
        {"height": 64, "width": 64},
    ),
    "vit": Subject(
        lambda: models.VisionTransformer(64, 16, 2, 2, 32, 64),
        {"x": IMAGE},
        {"height": 64, "width": 64},
    ),
    **{name: _image(name, **_BARE) for name in _SEGMENTERS.split()},
    "fasterrcnn": _detector("fasterrcnn_mobilenet_v3_large_fpn", **_RCNN),
    "maskrcnn": _detector("maskrcnn_resnet50_fpn", **_RCNN),
    "keypointrcnn": _detector("keypointrcnn_resnet50_fpn", **_RCNN),
    "fcos": _detector("fcos_resnet50_fpn", **_RESIZED, **_ONE_STAGE),
    "retinanet": _detector("retinanet_resnet50_fpn", **_RESIZED, **_ONE_STAGE),
    "ssd": _detector("ssd300_vgg16", **_BARE, **_ONE_STAGE),
    "ssdlite": _detector("ssdlite320_mobilenet_v3_large", **_BARE, **_ONE_STAGE),
    "r2plus1d_18": Subject(_named("r2plus1d_18"), _CLIP, {"frames": 4, "height": 24, "width": 32}),
    "s3d": Subject(
        _named("s3d"), {"x": ("batch", 3, "frames", "height", 224)}, {"frames": 14, "height": 224}
    ),
    "mvit": Subject(_mvit, _CLIP, {"frames": 4, "height": 32, "width": 32}),
    "swin3d": Subject(
        lambda: swin_transformer.SwinTransformer3d([2, 4, 4], 16, [2, 2], [2, 2], [2, 4, 4]),
        _CLIP,
        {"frames": 8, "height": 40, "width": 48},
    ),
    "raft_small": Subject(
        _named("raft_small"),
        {"image1": IMAGE, "image2": IMAGE},
        {"height": 128, "width": 160},
        options={"num_flow_updates": 2},
    ),
}
