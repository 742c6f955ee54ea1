"""Make an example input: random values of a shape, or the content of a file."""

import math
from pathlib import Path

import numpy as np
import torch

from exportable.cli.terminal import UsageError, describe
from exportable.cli.values import InputSpec


def make_example(spec: InputSpec, like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """The tensor for `spec`, on the device of `like` and by default of its floating-point type."""
    if (tensor := read(spec.file) if spec.file else spec.value) is not None:
        return tensor.to(like) if tensor.is_floating_point() else tensor.to(like.device)
    dtype = getattr(torch, spec.dtype) if spec.dtype else like.dtype
    try:
        return _random(spec, dtype, generator).to(like.device, dtype)
    except (RuntimeError, TypeError, ValueError) as error:
        shape = "x".join(map(str, spec.shape))
        raise UsageError(f"cannot make an input of {shape}: {describe(error)}") from error


def _random(spec: InputSpec, dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
    if dtype.is_floating_point:
        if spec.bounds is None:
            return torch.randn(spec.shape, generator=generator)
        return torch.empty(spec.shape).uniform_(*spec.bounds, generator=generator)
    # 0 and 1 are valid as a mask, and as an index into nearly anything.
    low, high = spec.bounds or (0, 255 if dtype == torch.uint8 else 1)
    return torch.randint(
        math.ceil(low), math.floor(high) + 1, spec.shape, generator=generator, dtype=dtype
    )


def read(path: Path) -> torch.Tensor:
    suffix = path.suffix.lower()
    try:
        if suffix == ".npy":
            array = np.load(path, allow_pickle=False)
            return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
        if suffix not in (".pt", ".pth"):
            return _read_image(path)
        tensor = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UsageError(f"cannot read --input {path}: {describe(error)}") from error
    if not isinstance(tensor, torch.Tensor):
        raise UsageError(f"--input {path} holds a {type(tensor).__name__}, not one tensor")
    return tensor.detach()


def _read_image(path: Path) -> torch.Tensor:
    """[1, 3, height, width]: upright RGB, from 0 to 1."""
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        if image.mode.startswith(("I", "F")):
            raise ValueError("it has more than 8 bits a sample: scale it, and save it as .npy")
        pixels = np.array(ImageOps.exif_transpose(image).convert("RGB"))
    return torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous() / 255
