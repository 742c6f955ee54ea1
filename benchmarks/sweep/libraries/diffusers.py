"""Denoisers and autoencoders of diffusers."""

import functools
from typing import Any

import diffusers

from benchmarks.sweep.subject import IMAGE, Subject, tokens

_LATENT = ("batch", 4, "height", "width")
_STEP = {"timestep": ("batch",)}
_PROMPT = {"encoder_hidden_states": ("batch", "length", 16)}
_PLANE = {"height": 16, "width": 24}
_PROMPTED = _PLANE | {"length": 7}
_LEVELS = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}
_CROSS = _LEVELS | {
    "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
    "cross_attention_dim": 16,
    "attention_head_dim": 2,
}
_CODER = _LEVELS | {
    "down_block_types": ("DownEncoderBlock2D",) * 2,
    "up_block_types": ("UpDecoderBlock2D",) * 2,
}
_DIT = {"num_attention_heads": 2, "attention_head_dim": 8, "num_layers": 2, "sample_size": 16}
_FILLS = dict.fromkeys(("timestep", "class_labels"), tokens)


def _subject(name: str, shapes: Any, sizes: dict[str, int], **settings: Any) -> tuple[str, Subject]:
    build = functools.partial(getattr(diffusers, name), **settings)
    return name, Subject(build, shapes, sizes, _FILLS, {})


SUBJECTS = dict(
    [
        _subject(
            "UNet2DModel",
            {"sample": IMAGE, **_STEP},
            _PLANE,
            down_block_types=("DownBlock2D", "AttnDownBlock2D"),
            up_block_types=("AttnUpBlock2D", "UpBlock2D"),
            **_LEVELS,
        ),
        _subject(
            "UNet2DConditionModel",
            {"sample": _LATENT, **_STEP, **_PROMPT},
            _PROMPTED,
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
            **_CROSS,
        ),
        _subject(
            "ControlNetModel",
            {
                "sample": _LATENT,
                **_STEP,
                **_PROMPT,
                "controlnet_cond": ("batch", 3, "2*height", "2*width"),
            },
            _PROMPTED,
            conditioning_embedding_out_channels=(4, 8),
            **_CROSS,
        ),
        _subject("AutoencoderKL", {"sample": IMAGE}, _PLANE, **_CODER),
        _subject("VQModel", {"sample": IMAGE}, _PLANE, **_CODER),
        _subject("AutoencoderTiny", {"sample": IMAGE}, {"height": 32, "width": 48}),
        _subject(
            "DiTTransformer2DModel",
            {"hidden_states": _LATENT, **_STEP, "class_labels": ("batch",)},
            {"height": 16, "width": 16},
            **_DIT,
        ),
        _subject(
            "PixArtTransformer2DModel",
            {"hidden_states": _LATENT, **_PROMPT, **_STEP},
            _PROMPTED,
            cross_attention_dim=16,
            **_DIT,
        ),
        _subject(
            "SD3Transformer2DModel",
            {"hidden_states": _LATENT, **_PROMPT, "pooled_projections": ("batch", 8), **_STEP},
            _PROMPTED,
            in_channels=4,
            out_channels=4,
            joint_attention_dim=16,
            caption_projection_dim=16,
            pooled_projection_dim=8,
            **_DIT,
        ),
        _subject(
            "FluxTransformer2DModel",
            {
                "hidden_states": ("batch", "patches", 4),
                **_PROMPT,
                "pooled_projections": ("batch", 8),
                **_STEP,
                "img_ids": ("patches", 3),
                "txt_ids": ("length", 3),
            },
            {"patches": 24, "length": 7},
            in_channels=4,
            num_layers=1,
            num_single_layers=1,
            attention_head_dim=8,
            num_attention_heads=2,
            joint_attention_dim=16,
            pooled_projection_dim=8,
            axes_dims_rope=(2, 2, 4),
        ),
    ]
)
