"""The models that are timed. Each has an example, and the axes that are to be dynamic."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from benchmarks.sweep.weights import liven

BATCH = {0: "batch"}
TOKENS = BATCH | {1: "length"}
IMAGE = BATCH | {2: "height", 3: "width"}
VOLUME = BATCH | {2: "depth", 3: "height", 4: "width"}


class Subject(NamedTuple):
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    axes: dict[int, str] = IMAGE
    inputs: int = 1

    def made(self) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
        torch.manual_seed(0)
        model = self.build().eval()
        args = tuple(
            torch.randint(5, 900, self.shape) if self.axes is TOKENS else torch.randn(self.shape)
            for _ in range(self.inputs)
        )
        liven(model, lambda: model(*args))
        return model, args


def _torchvision(name: str, *args: Any, **options: Any) -> Callable[[], nn.Module]:
    def build() -> Any:
        from torchvision import models

        return (getattr(models, name, None) or getattr(models.video, name))(*args, **options)

    return build


def _swin(window: int, second_version: bool = False) -> Callable[[], nn.Module]:
    def build() -> Any:
        from torchvision.models import swin_transformer as swin

        parts = {"block": swin.SwinTransformerBlockV2, "downsample_layer": swin.PatchMergingV2}
        sizes = [4, 4], 24, [2] * 4, [3, 3, 6, 6], [window] * 2
        return swin.SwinTransformer(*sizes, **(parts if second_version else {}))

    return build


def _timm(name: str, **options: Any) -> Callable[[], nn.Module]:
    def build() -> Any:
        import timm

        return timm.create_model(name, **options)

    return build


def _monai(name: str, *args: Any, **options: Any) -> Callable[[], nn.Module]:
    def build() -> Any:
        from monai.networks import nets

        return getattr(nets, name)(*args, **options)

    return build


class _Bert(nn.Module):
    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.bert = transformers.AutoModel.from_config(transformers.AutoConfig.for_model("bert"))

    def forward(self, ids: torch.Tensor) -> Any:
        return self.bert(input_ids=ids).last_hidden_state


_ONE, _TWO = (1, 3, 224, 224), (2, 3, 224, 224)
_SAM = {"depth": 3, "embed_dim": 48, "num_heads": 3, "global_attn_indexes": [2]}

#: Cut down in depth and width. With these axes, each is wrong or fails under a stock exporter.
HARD = {
    "swin": Subject(_swin(7), _TWO),
    "swin_v2": Subject(_swin(8, second_version=True), (2, 3, 256, 256)),
    "swin3d": Subject(
        _torchvision("SwinTransformer3d", [2, 4, 4], 24, [2, 2], [3, 3], [8, 7, 7]),
        (2, 3, 16, 112, 112),
        VOLUME,
    ),
    "alexnet": Subject(_torchvision("alexnet"), _TWO),
    "vit_batch": Subject(
        _torchvision("VisionTransformer", 64, 16, 2, 2, 32, 64), (1, 3, 64, 64), BATCH
    ),
    "monai_swin_unetr_2d": Subject(
        _monai("SwinUNETR", 1, 2, feature_size=12, spatial_dims=2), (2, 1, 256, 256)
    ),
    "monai_basic_unet": Subject(
        _monai("BasicUNet", 3, 1, 2, (4, 4, 8, 8, 16, 4)), (2, 1, 32, 32, 32), VOLUME
    ),
    "monai_voxelmorph": Subject(
        _monai("VoxelMorph", integration_steps=2), (2, 1, 32, 32, 32), VOLUME, inputs=2
    ),
    "timm_vit": Subject(_timm("vit_tiny_patch16_224", dynamic_img_size=True, depth=2), _TWO),
    "timm_sam_vit": Subject(_timm("samvit_base_patch16_224", **_SAM), _TWO),
    "timm_mvitv2_batch": Subject(_timm("mvitv2_small_cls"), _ONE, BATCH),
    "timm_mobilevit": Subject(_timm("mobilevit_xxs"), (2, 3, 256, 256)),
    "timm_pvt_v2": Subject(_timm("pvt_v2_b2_li", depths=(1, 1, 1, 1)), _TWO),
}

#: These export as they are.
PLAIN = {
    "mobilenet_v3_small": Subject(_torchvision("mobilenet_v3_small"), _ONE),
    "resnet18": Subject(_torchvision("resnet18"), _ONE),
    "resnet50": Subject(_torchvision("resnet50"), _ONE),
    "bert_base": Subject(_Bert, (2, 64), TOKENS),
}
