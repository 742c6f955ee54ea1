"""Models of transformers: for images and video, for both images and text, for audio, for text."""

import copy
import functools
from typing import Any

import transformers
from torch import nn

from benchmarks.sweep.subject import IMAGE, SEQUENCE, Subject, padding_mask, tokens

_SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
}
_VIT = _SMALL | {"image_size": 32, "patch_size": 8}
_WORDS = _SMALL | {"vocab_size": 64}
_SWIN = {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4}
_STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]}
_ALL_STAGES = {"out_features": ["stage1", "stage2", "stage3", "stage4"]}
_RESNET = _STAGES | {"model_type": "resnet", "embedding_size": 8}
_DINO = _VIT | {"model_type": "dinov2", "reshape_hidden_states": False, "num_hidden_layers": 4}
_SEQ2SEQ = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
}
_DETR = _SEQ2SEQ | {"num_queries": 6, "backbone_config": _RESNET | {"out_indices": [2, 3, 4]}}
_WAVE = _SMALL | {
    "conv_dim": [8, 8],
    "conv_stride": [5, 2],
    "conv_kernel": [10, 3],
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
_DENSE = {"neck_hidden_sizes": [8, 8, 16, 16], "fusion_hidden_size": 16}
_ANY_SIZE: dict[str, Any] = {"interpolate_pos_encoding": True}
_TEXT = {"input_ids": SEQUENCE, "attention_mask": SEQUENCE}
_FILLS = {"input_ids": tokens, "attention_mask": padding_mask}


def _build(name: str, settings: dict[str, Any]) -> nn.Module:
    model = getattr(transformers, name)
    config = model.config_class(**copy.deepcopy(settings))
    config.use_cache = False
    return model(config)


def _subject(name: str, settings: dict[str, Any], shapes: Any, sizes: Any, **options: Any) -> Any:
    return name, Subject(functools.partial(_build, name, settings), shapes, sizes, _FILLS, options)


def _image(
    name: str, settings: dict[str, Any], height: int = 64, width: int = 96, **options: Any
) -> Any:
    sizes = {"height": height, "width": width}
    return _subject(name, settings, {"pixel_values": IMAGE}, sizes, **options)


def _video(name: str, settings: dict[str, Any], key: str = "pixel_values", **options: Any) -> Any:
    shapes = {key: ("batch", "frames", 3, "height", "width")}
    return _subject(name, settings, shapes, {"frames": 4, "height": 32, "width": 32}, **options)


def _both(name: str, **settings: Any) -> Any:
    shapes = {"input_ids": ("texts", "length"), "pixel_values": IMAGE}
    sizes = {"texts": 3, "length": 8, "height": 48, "width": 64}
    settings |= {"text_config": _WORDS, "vision_config": _VIT}
    return _subject(name, settings, shapes, sizes, **_ANY_SIZE)


def _text(name: str, settings: dict[str, Any]) -> Any:
    return _subject(name, settings, _TEXT, {"length": 12})


def _wave(name: str, **settings: Any) -> Any:
    shapes = {"input_values": ("batch", "samples")}
    return _subject(name, _WAVE | settings, shapes, {"samples": 400})


SUBJECTS = dict(
    [
        _image("ViTModel", _VIT, **_ANY_SIZE),
        _image("DeiTModel", _VIT, **_ANY_SIZE),
        _image("BeitModel", _VIT | {"use_relative_position_bias": True}, 32, 32, **_ANY_SIZE),
        _image("IJepaModel", _VIT, **_ANY_SIZE),
        _image("Dinov2Model", _VIT),
        _image("Dinov2WithRegistersModel", _VIT),
        _image("DINOv3ViTModel", _VIT),
        _image("SwinModel", _SWIN),
        _image("Swinv2Model", _SWIN),
        _image("Swin2SRForImageSuperResolution", _SWIN, 16, 24),
        _image("DonutSwinModel", _SWIN),
        _image("FocalNetModel", _STAGES | {"embed_dim": 8}),
        _image(
            "HieraModel",
            {"embed_dim": 8, "depths": [1, 1, 1, 1], "image_size": [64, 64]},
            64,
            64,
            **_ANY_SIZE,
        ),
        _image("ConvNextV2Model", _STAGES),
        _image("ResNetModel", _STAGES),
        _image("BitModel", _STAGES | {"num_groups": 2, "global_padding": "same"}),
        _image("RegNetModel", _STAGES | {"groups_width": 8}),
        _image("MobileNetV2Model", {"depth_multiplier": 0.25}),
        _image("MobileViTModel", {"hidden_sizes": [16, 16, 16]}),
        _image("MobileViTV2Model", {"width_multiplier": 0.25}, 64, 128),
        _image("PoolFormerModel", _STAGES),
        _image("PvtV2Model", _STAGES | {"num_attention_heads": [1, 2, 2, 2]}),
        _image("CvtModel", {"embed_dim": [8, 12, 24], "depth": [1, 2, 3]}),
        _image("LevitModel", {"image_size": 64, "depths": [1, 1, 1]}, 64, 64),
        _image(
            "VitDetModel",
            _VIT
            | {
                "window_size": 4,
                "window_block_indices": [0],
                "use_relative_position_embeddings": True,
            },
        ),
        _image(
            "SamVisionModel",
            _VIT
            | {
                "window_size": 3,
                "global_attn_indexes": [1],
                "initializer_range": 0.02,
                "mlp_dim": 32,
            },
            32,
            32,
        ),
        _image(
            "SegformerForSemanticSegmentation",
            _STAGES | {"num_attention_heads": [1, 2, 2, 2], "decoder_hidden_size": 16},
        ),
        _image(
            "UperNetForSemanticSegmentation",
            {
                "backbone_config": _RESNET | _ALL_STAGES,
                "hidden_size": 16,
                "use_auxiliary_head": False,
            },
        ),
        _image(
            "MaskFormerForInstanceSegmentation",
            {
                "backbone_config": _RESNET | _ALL_STAGES,
                "decoder_config": _SEQ2SEQ | {"model_type": "detr", "num_queries": 6},
                "fpn_feature_size": 32,
                "mask_feature_size": 32,
            },
        ),
        _image(
            "Mask2FormerForUniversalSegmentation",
            {
                "backbone_config": _RESNET | _ALL_STAGES,
                "feature_size": 32,
                "mask_feature_size": 32,
                "hidden_dim": 32,
                "encoder_layers": 1,
                "decoder_layers": 2,
                "num_queries": 6,
                "dim_feedforward": 32,
            },
        ),
        _image(
            "DPTForDepthEstimation",
            _VIT | _DENSE | {"num_hidden_layers": 4, "backbone_out_indices": [0, 1, 2, 3]},
            64,
            64,
        ),
        _image(
            "DepthAnythingForDepthEstimation",
            _DENSE
            | {
                "backbone_config": _DINO | _ALL_STAGES,
                "patch_size": 8,
                "reassemble_hidden_size": 32,
            },
        ),
        _image(
            "GLPNForDepthEstimation",
            _STAGES | {"num_attention_heads": [1, 2, 2, 2], "decoder_hidden_size": 8},
        ),
        _image("DetrForObjectDetection", _DETR),
        _image("ConditionalDetrForObjectDetection", _DETR),
        _image("DeformableDetrForObjectDetection", _DETR | {"decoder_layers": 2}),
        _image(
            "RTDetrForObjectDetection",
            _DETR
            | {
                "backbone_config": _STAGES
                | {"model_type": "rt_detr_resnet", "out_indices": [2, 3, 4]},
                "encoder_in_channels": [16, 24, 32],
                "encoder_hidden_dim": 32,
                "decoder_in_channels": [32, 32, 32],
            },
        ),
        _image(
            "YolosForObjectDetection", _VIT | {"image_size": [32, 32], "num_detection_tokens": 4}
        ),
        _video("VideoMAEModel", _VIT | {"num_frames": 4}),
        _video("TimesformerModel", _VIT | {"num_frames": 4}),
        _video("VivitModel", _VIT | {"num_frames": 4, "tubelet_size": [2, 8, 8]}, **_ANY_SIZE),
        _both("CLIPModel"),
        _both("SiglipModel"),
        _wave("Wav2Vec2Model"),
        _wave("HubertModel"),
        _wave("WavLMModel"),
        _wave("Wav2Vec2ConformerModel", max_source_positions=48),
        _subject(
            "ASTModel",
            _SMALL | {"max_length": 48, "num_mel_bins": 32},
            {"input_values": ("batch", "frames", 32)},
            {"frames": 48},
        ),
        _subject(
            "WhisperForAudioClassification",
            _SEQ2SEQ | {"max_source_positions": 20},
            {"input_features": ("batch", 80, "frames")},
            {"frames": 40},
        ),
        _text("BertModel", _WORDS),
        _text("RobertaModel", _WORDS),
        _text("DistilBertModel", {"vocab_size": 64, "dim": 32, "n_layers": 2, "n_heads": 2}),
        _text(
            "DebertaV2Model",
            _WORDS
            | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]},
        ),
        _text("MPNetModel", _WORDS),
        _text("ModernBertModel", _WORDS | {"pad_token_id": 0, "local_attention": 8}),
        _text("T5EncoderModel", {"vocab_size": 64, "d_model": 32, "d_ff": 32, "num_layers": 2}),
    ]
)
