"""The tensor constructors from before `dtype=`, and the dtype that each makes."""

LEGACY_TYPES = {
    "torch.Tensor": "get_default_dtype()",
    "torch.FloatTensor": "float32",
    "torch.DoubleTensor": "float64",
    "torch.HalfTensor": "float16",
    "torch.LongTensor": "int64",
    "torch.IntTensor": "int32",
    "torch.ByteTensor": "uint8",
    "torch.BoolTensor": "bool",
}
LEGACY_NAMES = [name.removeprefix("torch.") for name in LEGACY_TYPES]
