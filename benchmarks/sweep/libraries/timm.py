"""One model from each of timm's model modules."""

import functools
from typing import Any

import timm

from benchmarks.sweep.subject import IMAGE, Subject

_ANY_SIZE = {"dynamic_img_size": True, "dynamic_img_pad": True}
_NARROW = {"embed_dim": 64, "depth": 2, "num_heads": 2}
_SWIN = {"embed_dim": 24, "depths": (2, 2), "num_heads": (2, 2), "strict_img_size": False}
#: These take the default example, and no options.
_PLAIN = """convmixer_768_32 convnext_atto cpubone_b0_bfrobust cs3darknet_focus_s cspnext_tiny
davit_tiny dla34 dpn48b edgenext_xx_small efficientvit_b0 emo2_1m fasternet_t0 fastvit_sa12
focalnet_tiny_srf ghostnetv2_100 hardcorenas_a hgnetv2_b0 hrnet_w18_small iformer_t
inception_next_atto lcnetv2_small lowformer_b0 mambaout_femto poolformerv2_s12
mobilenetv3_small_050 mobilevit_xxs nextvit_small dm_nfnet_f0 pvt_v2_b0 rdnet_tiny regnety_002
repghostnet_050 repvit_m0_9 res2net50_48w_2s resnest14d resnet10t resnetv2_18 rexnet_100 selecsls42
legacy_seresnet18 sequencer2d_s shvit_s1 skresnet18 starnet_s050 swiftformer_xs tiny_vit_5m_224
tinynext_t tresnet_m twins_svt_small ese_vovnet19b_slim_dw legacy_xception xception41
xcit_nano_12_p16_224 tf_efficientnet_lite0 efficientvim_m1 repvgg_a0"""
#: The example's height and width, and the options.
_OTHERS: dict[str, tuple[int, int, dict[str, Any]]] = {
    "beit_base_patch16_224": (64, 64, {"img_size": 64}),
    "eca_halonext26ts": (256, 256, {}),
    "cait_xxs24_224": (64, 64, {"img_size": 64, "depth": 2}),
    "coat_lite_tiny": (64, 64, {"img_size": 64}),
    "convit_tiny": (64, 64, {"img_size": 64}),
    "crossvit_tiny_240": (96, 128, {}),
    "csatv2": (128, 128, {}),
    "deepseek_vit_412m": (56, 84, _NARROW),
    "deit_tiny_distilled_patch16_224": (64, 96, _ANY_SIZE | {"depth": 2}),
    "densenet121": (64, 96, {"block_config": (2, 2, 2, 2)}),
    "efficientformer_l1": (224, 224, {}),
    "efficientformerv2_s0": (64, 64, {"img_size": 64}),
    "efficientvit_m0": (224, 224, {}),
    "eva02_tiny_patch14_224": (56, 84, _ANY_SIZE | {"depth": 2}),
    "gcvit_xxtiny": (224, 224, {}),
    "gemma4_vit_167m": (96, 144, {"embed_dim": 64, "depth": 2}),
    "hiera_tiny_224": (64, 64, {"img_size": (64, 64), "embed_dim": 24}),
    "sam2_hiera_tiny": (64, 96, {"embed_dim": 24}),
    "inception_resnet_v2": (112, 128, {}),
    "inception_v3": (112, 128, {}),
    "inception_v4": (112, 128, {}),
    "levit_128s": (64, 64, {"img_size": 64}),
    "maxvit_pico_rw_256": (64, 64, {"img_size": 64}),
    "gmixer_12_224": (64, 64, {"img_size": 64}),
    "mobilenetv5_base": (64, 96, {"channel_multiplier": 0.25}),
    "mvitv2_tiny": (64, 64, {"img_size": (64, 64)}),
    "naflexvit_base_patch16_gap": (64, 96, _NARROW),
    "nasnetalarge": (64, 96, {"stem_size": 16, "num_features": 192}),
    "nest_tiny": (64, 64, {"img_size": 64}),
    "pit_ti_224": (64, 64, {"img_size": 64}),
    "pnasnet5large": (64, 96, {}),
    "qwen3_vit_88m": (64, 96, _NARROW),
    "swin_tiny_patch4_window7_224": (64, 96, _SWIN),
    "swinv2_tiny_window8_256": (64, 96, _SWIN),
    "swinv2_cr_tiny_224": (64, 96, _SWIN),
    "tnt_s_patch16_224": (64, 64, {"img_size": 64, "depth": 2}),
    "vgg11": (64, 96, {"mlp_ratio": 1 / 128}),
    "visformer_tiny": (64, 64, {"img_size": 64}),
    "vit_tiny_patch16_224": (64, 96, _ANY_SIZE | {"depth": 2}),
    "vit_tiny_r_s16_p8_224": (64, 96, _ANY_SIZE | {"depth": 2}),
    "vit_relpos_small_patch16_224": (64, 64, {"img_size": 64, "depth": 2}),
    "samvit_base_patch16_224": (64, 96, _NARROW | {"global_attn_indexes": (1,)}),
    "vitamin_small_224": (64, 96, {"dynamic_img_size": True, "depth": 2}),
    "volo_d1_224": (64, 64, {"img_size": 64}),
}
_MODELS = dict.fromkeys(_PLAIN.split(), (64, 96, dict[str, Any]())) | _OTHERS

SUBJECTS = {
    name: Subject(
        functools.partial(timm.create_model, name, **options),
        {"x": IMAGE},
        {"height": height, "width": width},
    )
    for name, (height, width, options) in sorted(_MODELS.items())
}
