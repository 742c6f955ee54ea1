"""The drop-in names, and the modules that export the originals. Never imports torch."""

_VISION = "torchvision.models"
_MONAI = "monai.networks.nets"


def _family(package: str, module: str, names: str) -> dict[str, tuple[str, ...]]:
    return dict.fromkeys(names.split(), (package, f"{package}.{module}"))


def _hub(package: str, names: str, module: str = "") -> dict[str, tuple[str, ...]]:
    return _family("transformers", f"models.{package}.modeling_{module or package}", names)


#: For each name in `exportable.models`, where the original is imported from; the first is public.
DROP_INS: dict[str, tuple[str, ...]] = {
    **_family(
        _VISION,
        "swin_transformer",
        "SwinTransformer swin_t swin_s swin_b swin_v2_t swin_v2_s swin_v2_b",
    ),
    **_family(
        f"{_VISION}.video", "swin_transformer", "SwinTransformer3d swin3d_t swin3d_s swin3d_b"
    ),
    **_family(f"{_VISION}.video", "mvit", "MViT mvit_v1_b mvit_v2_s"),
    **_family(
        f"{_VISION}.detection",
        "faster_rcnn",
        "FasterRCNN fasterrcnn_resnet50_fpn fasterrcnn_resnet50_fpn_v2"
        " fasterrcnn_mobilenet_v3_large_fpn fasterrcnn_mobilenet_v3_large_320_fpn",
    ),
    **_family(
        f"{_VISION}.detection",
        "mask_rcnn",
        "MaskRCNN maskrcnn_resnet50_fpn maskrcnn_resnet50_fpn_v2",
    ),
    **_family(f"{_VISION}.detection", "keypoint_rcnn", "KeypointRCNN keypointrcnn_resnet50_fpn"),
    **_family(
        f"{_VISION}.detection",
        "retinanet",
        "RetinaNet retinanet_resnet50_fpn retinanet_resnet50_fpn_v2",
    ),
    **_family(f"{_VISION}.detection", "fcos", "FCOS fcos_resnet50_fpn"),
    **_family(f"{_VISION}.detection", "ssd", "ssd300_vgg16"),
    **_family(f"{_VISION}.detection", "ssdlite", "ssdlite320_mobilenet_v3_large"),
    "SSD": (f"{_VISION}.detection.ssd",),
    **_family(_MONAI, "swin_unetr", "SwinUNETR"),
    **_family(_MONAI, "basic_unet", "BasicUNet"),
    **_family(_MONAI, "basic_unetplusplus", "BasicUNetPlusPlus"),
    **_family(_MONAI, "flexible_unet", "FlexibleUNet"),
    **_family(_MONAI, "voxelmorph", "VoxelMorph"),
    **_family(_MONAI, "unet", "UNet"),
    **_family(_MONAI, "segresnet", "SegResNet"),
    **_family(_MONAI, "dynunet", "DynUNet"),
    **dict.fromkeys(
        ("RetinaNetDetector", "retinanet_resnet50_fpn_detector"),
        ("monai.apps.detection.networks.retinanet_detector",),
    ),
    **_hub("swin", "SwinModel SwinBackbone SwinForImageClassification"),
    **_hub("swinv2", "Swinv2Model Swinv2Backbone Swinv2ForImageClassification"),
    **_hub("swin2sr", "Swin2SRModel Swin2SRForImageSuperResolution"),
    **_hub("donut", "DonutSwinModel", "donut_swin"),
    **_hub("sam", "SamModel SamVisionModel"),
    **_hub("dinov2", "Dinov2Model Dinov2Backbone Dinov2ForImageClassification"),
    **_hub("detr", "DetrModel DetrForObjectDetection"),
}
