"""One network from each module of `monai.networks.nets`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from monai.networks import nets
from monai.networks.nets import restormer
from torch import nn

from benchmarks.sweep.subject import IMAGE, SEQUENCE, VOLUME, Subject, tokens

_SLICE = ("batch", 1, "height", "width")
_PAIR = ("batch", 2, "depth", "height", "width")
_LABELS = ("batch", 3, "height", "width")
_PLANE = {"height": 32, "width": 48}
_LEVELS = {"channels": (4, 8, 16), "strides": (2, 2)}
_VIT = {"hidden_size": 48, "mlp_dim": 32, "num_heads": 2}
_DIFFUSION = {
    "num_res_blocks": 1,
    "channels": (8, 16),
    "attention_levels": (False, True),
    "norm_num_groups": 4,
}
_STEPS = {"timesteps": tokens}


def _net(name: str, *args: Any, **kwargs: Any) -> Callable[[], nn.Module]:
    return functools.partial(getattr(nets, name), *args, **kwargs)


def _volume(build: Callable[[], nn.Module], *sizes: int, shape: Any = VOLUME) -> Subject:
    named = zip(("depth", "height", "width"), sizes or (16, 24, 32), strict=True)
    return Subject(build, {"x": shape}, dict(named))


def _plane(build: Callable[[], nn.Module], height: int, width: int, shape: Any = _SLICE) -> Subject:
    return Subject(build, {"x": shape}, {"height": height, "width": width})


def _dints() -> nn.Module:
    space = nets.TopologyInstance(channel_mul=0.25, num_blocks=2, num_depths=2, spatial_dims=2)
    return nets.DiNTS(space, 1, 2, spatial_dims=2)


class _Method(nn.Module):
    """The part of a generative network that draws no random numbers."""

    def __init__(self, build: Callable[[], nn.Module], name: str) -> None:
        super().__init__()
        self.net, self.name = build(), name

    def forward(self, *inputs: torch.Tensor) -> Any:
        return getattr(self.net, self.name)(*inputs)


def _method(build: Callable[[], nn.Module], name: str) -> Callable[[], nn.Module]:
    return functools.partial(_Method, build, name)


SUBJECTS = {
    "AHNet": _plane(_net("AHNet", (1, 1, 1, 1), 2, psp_block_num=2), 64, 96),
    "AttentionUnet": _volume(_net("AttentionUnet", 3, 1, 2, **_LEVELS)),
    "AutoEncoder": _volume(_net("AutoEncoder", 3, 1, 1, (4, 8), (2, 2), num_res_units=1)),
    "AutoencoderKL": _plane(_method(_net("AutoencoderKL", 2, **_DIFFUSION), "reconstruct"), 16, 24),
    "BasicUNet": _volume(_net("BasicUNet", features=(4, 4, 8, 8, 8, 4)), 32, 32, 48),
    "BasicUNetPlusPlus": _plane(_net("BasicUNetPlusPlus", 2, features=(4, 4, 8, 8, 8, 4)), 48, 64),
    "Classifier": _plane(_net("Classifier", (1, 32, 32), 3, (4, 8), (2, 2)), 32, 32),
    "ControlNet": Subject(
        _net("ControlNet", 2, 1, conditioning_embedding_num_channels=(8,), **_DIFFUSION),
        {"x": _SLICE, "timesteps": ("batch",), "controlnet_cond": _SLICE},
        {"height": 16, "width": 24},
        _STEPS,
    ),
    "ConvNeXt": _volume(_net("ConvNeXt", 3, 1, 2, (1, 1, 1, 1), (4, 8, 8, 16)), 48, 48, 64),
    "DAF3D": _volume(_net("DAF3D", 1, 1), 8, 24, 32),
    "DenseNet": _volume(_net("DenseNet", 3, 1, 2, 8, 4, (2, 2))),
    "DiffusionModelUNet": Subject(
        _net("DiffusionModelUNet", 2, 1, 1, **_DIFFUSION),
        {"x": _SLICE, "timesteps": ("batch",)},
        {"height": 16, "width": 24},
        _STEPS,
    ),
    "DiNTS": _plane(_dints, 32, 48),
    "DynUNet": _volume(_net("DynUNet", 3, 1, 2, (3, 3, 3), (1, 2, 2), (2, 2), (4, 8, 16))),
    "EfficientNetBN": _plane(_net("EfficientNetBN", "efficientnet-b0", False), 64, 96, IMAGE),
    "FlexibleUNet": _plane(_net("FlexibleUNet", 1, 2, "efficientnet-b0"), 64, 96),
    "FullyConnectedNet": Subject(_net("FullyConnectedNet", 8, 3, (8, 8)), {"x": ("batch", 8)}, {}),
    "Generator": Subject(
        _net("Generator", (8,), (4, 4, 4), (4, 1), (2, 2)), {"x": ("batch", 8)}, {}
    ),
    "HighResNet": _plane(_net("HighResNet", 2), 32, 48),
    "HoVerNet": Subject(_net("HoVerNet"), {"x": (1, 3, 256, 256)}, {}),
    "MedNeXt": _volume(
        _net("MedNeXt", init_filters=4, kernel_size=3, blocks_down=(1, 1), blocks_up=(1, 1))
    ),
    "MILModel": Subject(
        _net("MILModel", 3, "att_trans", False, "resnet18", trans_blocks=1),
        {"x": ("batch", "tiles", 3, "height", "width")},
        {"tiles": 4, **_PLANE},
    ),
    "MultiScalePatchDiscriminator": _plane(
        _net("MultiScalePatchDiscriminator", 2, 1, 2, 4, 1), 32, 48
    ),
    "Quicknat": _plane(_net("Quicknat", 3, num_filters=4), 32, 48),
    "Regressor": _plane(_net("Regressor", (1, 32, 32), (3,), (4, 8), (2, 2)), 32, 32),
    "Restormer": _plane(
        functools.partial(restormer.Restormer, 2, 1, 1, 4, (1, 1), (1, 1), 1), 16, 24
    ),
    "LocalNet": _volume(_net("LocalNet", 3, 2, 4, (0, 1, 2)), shape=_PAIR),
    "GlobalNet": _volume(_net("GlobalNet", [16, 16, 16], 3, 2, 4, 2), 16, 16, 16, shape=_PAIR),
    "ResNet": _volume(
        _net("ResNet", "basic", [1, 1, 1, 1], [4, 8, 8, 16], 3, 1, shortcut_type="A")
    ),
    "SegResNet": _volume(_net("SegResNet")),
    "SegResNetDS": _volume(_net("SegResNetDS", init_filters=4)),
    "SEResNet": _plane(_net("SEResNet50", (1, 1, 1, 1), spatial_dims=2, in_channels=1), 64, 96),
    "SPADEAutoencoderKL": Subject(
        _method(_net("SPADEAutoencoderKL", 2, 3, **_DIFFUSION), "reconstruct"),
        {"x": _SLICE, "seg": _LABELS},
        {"height": 16, "width": 24},
    ),
    "SPADEDiffusionModelUNet": Subject(
        _net("SPADEDiffusionModelUNet", 2, 1, 1, 3, **_DIFFUSION),
        {"x": _SLICE, "timesteps": ("batch",), "seg": _LABELS},
        {"height": 16, "width": 24},
        _STEPS,
    ),
    "SPADENet": Subject(
        _method(_net("SPADENet", 2, 1, 1, 3, (32, 32), [8, 16], 8), "decode"),
        {"seg": _LABELS, "z": ("batch", 8)},
        {"height": 32, "width": 32},
    ),
    "SwinUNETR": _plane(_net("SwinUNETR", 1, 2, feature_size=12, spatial_dims=2), 64, 96),
    "TorchVisionFCModel": _plane(_net("TorchVisionFCModel", pool=None), 64, 96, IMAGE),
    "DecoderOnlyTransformer": Subject(
        _net("DecoderOnlyTransformer", 50, 64, 16, 2, 2),
        {"x": SEQUENCE},
        {"length": 12},
        {"x": tokens},
    ),
    "UNet": _volume(_net("UNet", 3, 1, 2, num_res_units=1, **_LEVELS)),
    "UNETR": _volume(_net("UNETR", 1, 2, 32, 4, **_VIT), 32, 32, 32),
    "VarAutoEncoder": _plane(_net("VarAutoEncoder", 2, (1, 32, 32), 1, 4, (4, 8), (2, 2)), 32, 32),
    "ViT": _volume(_net("ViT", 1, 16, 4, num_layers=2, classification=True, **_VIT), 16, 16, 16),
    "ViTAutoEnc": _volume(_net("ViTAutoEnc", 1, 16, 4, num_layers=2, **_VIT), 16, 16, 16),
    "NaViT": _plane(
        _net("NaViT", 64, 8, 3, 48, 32, 2, 2, spatial_dims=2), 32, 48, (1, 2, *_SLICE[1:])
    ),
    "VNet": _volume(_net("VNet"), 16, 16, 16),
    "VoxelMorph": Subject(
        _net("VoxelMorph", integration_steps=2, spatial_dims=2),
        {"moving": _SLICE, "fixed": _SLICE},
        _PLANE,
    ),
    "VQVAE": _plane(_net("VQVAE", 2, 1, 1, (8, 8, 8), 1, (8, 8, 8), embedding_dim=8), 32, 48),
    "VISTA3D": Subject(
        _net("vista3d132", 16),
        {"input_images": (1, *VOLUME[1:]), "class_vector": ("classes", 1)},
        {"depth": 32, "height": 32, "width": 32, "classes": 3},
        {"class_vector": tokens},
        {},
    ),
}
