"""Padding that repeats the input, and that also crops it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportable.capture.sizes import is_static, shape_of, size_max
from exportable.ops.operators.indices import clamped, operand, take

from ._support import operator_patch


@operator_patch("cropping_pad", F.pad)
def cropping_pad(input: Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    """With a negative amount, circular and replicated padding fail or are wrong."""
    if mode not in ("circular", "replicate") or not any(is_static(n) and n < 0 for n in pad):
        return NotImplemented
    for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        size = shape_of(input)[-back]
        places = torch.arange(size + before + after, device=input.device) - operand(before, input)
        if mode == "replicate":
            places = clamped(places, size - 1)
        else:  # it wraps what is left after cropping
            first, cut = size_max(-before, 0), size_max(-after, 0)
            first, left = operand(first, input), operand(size - first - cut, input)
            places = (places - first) % left + first
        input = take(input, -back, places)
    return input
