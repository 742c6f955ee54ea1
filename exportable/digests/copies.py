"""Digests of helpers that many projects have copied. Patches and source rules both use them."""

SWIN_PARTITION = ("e0f67828544a",)
SWIN_REVERSE = ("cf7d85b642c6",)
#: Of `calculate_mask`, together with the `window_partition` that it calls.
SWIN_MASK = ("eaf6fdad7845",)

SAM_PARTITION = (
    "b03202ab50a7",  # segment-anything, detectron2
    "284e9e63fd58",  # SAM 2
    "7ca2416d579f",  # timm
    "823691305697",  # transformers' ViTDet and SAM 2
)
SAM_UNPARTITION = (
    "b94acab6f37a",  # segment-anything, detectron2
    "b3e570935700",  # SAM 2
    "2f7d416ab231",  # transformers' ViTDet and SAM 2
)
SAM_TABLE = (
    "102fcad8719d",  # segment-anything, detectron2
    "245a282da8be",  # MONAI
    "471a9bed0aaa",  # timm
)
#: Of `add_decomposed_rel_pos`, together with the `get_rel_pos` that it calls.
SAM_POSITIONS = ("698555bc07c0",)
