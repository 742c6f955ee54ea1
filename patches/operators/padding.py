"""Padding that also crops the input, and padding up to a multiple."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportable.capture.sizes import Size, ceil_div, is_static, shape_of, size_max
from exportable.ops.operators.indices import clamped, operand, take
from exportable.torch_internals import assume, symbol_of

from ._support import dynamo, operator_patch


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


@operator_patch("pad_to_multiple", F.pad, when=dynamo)
def pad_to_multiple(input: Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    """Dynamo can't see that `n + (7 - n % 7) % 7` is a multiple of 7, and stalls on such sizes.

    The padded size is written as `7 * ((n + 6) // 7)`.
    """
    if torch.compiler.is_dynamo_compiling() or len(pad) % 2 or len(pad) > 2 * input.ndim:
        return NotImplemented
    amounts, changed = list(pad), False
    for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        size = input.shape[-back]
        if (padded := _next_multiple(size, before, after)) is not None:
            assume(padded >= size)
            amounts[2 * back - 1], changed = padded - size - before, True
    return F.pad(input, amounts, mode, value) if changed else NotImplemented


def _next_multiple(size: Size, before: Size, after: Size) -> Size | None:
    """The padded size, if the amounts are by their very formula what it lacks of a multiple."""
    if not isinstance(size, torch.SymInt) or not isinstance(total := before + after, torch.SymInt):
        return None
    formula = symbol_of(total)
    for step in sorted({int(n) for n in formula.atoms() if n.is_Integer and n > 1}):
        spellings = ((step - size % step) % step, -size % step)
        if any(isinstance(n, torch.SymInt) and symbol_of(n) == formula for n in spellings):
            return ceil_div(size, step) * step
    return None
