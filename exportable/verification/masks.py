"""Masks among a model's inputs, whatever their type, and new ones that a model could be given."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch

Padding = Literal["at the end", "at the start", "scattered", "as in the example"]
_NAMED = re.compile(r"mask|pad|valid|keep", re.IGNORECASE)
_ADDITIVE = re.compile(r"(att|pad)\w*_?mask", re.IGNORECASE)


class Mask(NamedTuple):
    """An input of two values. Along `axis` runs a row, which must have a `valid` one."""

    valid: float
    padding: float
    axis: int
    #: Whether each row of the example is valid at one end only, as that of a padded sequence is.
    is_padded: bool

    def made(self, x: torch.Tensor, padding: Padding, generator: torch.Generator) -> torch.Tensor:
        """A mask like `x`, which is the example at a new shape, with some padding in it."""
        before = (x == self.valid).movedim(self.axis, -1)
        length = before.shape[-1]
        places = torch.arange(length)
        kept = torch.randint(1, max(length, 2), (*before.shape[:-1], 1), generator=generator)
        if kept.numel() > 1:
            kept.view(-1)[0] = length  # a batch is as long as its longest item
        holes = torch.rand(before.shape, generator=generator) < 1 / 3
        holes.view(-1)[-1] = True
        if padding == "as in the example":
            valid = before
        elif padding == "scattered" or not self.is_padded:
            valid = before ^ holes
        elif x.ndim > 2:  # an image's mask, or one of attention that may be causal
            valid = before & (places < kept if padding == "at the end" else places >= length - kept)
        else:
            valid = places < kept if padding == "at the end" else places >= length - kept
        valid = torch.where(valid.any(-1, keepdim=True), valid, before)
        valid = (valid | ~valid.any(-1, keepdim=True)).movedim(-1, self.axis)
        values = torch.tensor([self.padding, self.valid], dtype=torch.float64).to(x.dtype)
        return torch.where(valid, values[1], values[0])


def mask_of(example: torch.Tensor, name: str, others: Sequence[torch.Tensor]) -> Mask | None:
    """How to read `example` as a mask, if it may be one. `others` are the other inputs."""
    if not example.ndim or not example.numel() or example.is_complex():
        return None
    x = example.detach().cpu()
    low, high = float(x.min()), float(x.max())
    named = is_named_mask(name)
    axis = max((a for a in range(1, x.ndim) if x.shape[a] > 1), default=x.ndim - 1)
    if x.shape[axis] == 1 and not named:  # a flag
        return None
    if low == high:
        if low not in (0, 1) or (x.dtype == torch.uint8 and not others):
            return None
        if not x.is_floating_point():
            return Mask(low, 1 - low, axis, True)
        if low == 0:
            return Mask(0, -1e4, axis, True) if _ADDITIVE.search(name) else None
        # Ones beside a real input are a mask, and ones alone are a placeholder for anything.
        beside = x.numel() > 2 and any(not is_uniform(other) for other in others)
        return Mask(1, 0, axis, True) if named or beside else None
    usual = (low, high) == (0, 1) or (high == 0 and low <= -100)
    if not (usual or (x.is_floating_point() and x.numel() > 8)):
        return None
    if not ((x == low) | (x == high)).all():
        return None
    rows = (x == high).movedim(axis, -1)
    # A row with no padding shows which value is valid. In torch's own masks, True is padding.
    whole_high, whole_low = bool(rows.all(-1).any()), bool((~rows).all(-1).any())
    by_name = "pad" in name.lower() and high == 1
    is_low = whole_low if whole_high != whole_low else by_name
    steps = (rows[..., 1:] != rows[..., :-1]).sum(-1)
    return Mask(low if is_low else high, high if is_low else low, axis, bool((steps <= 1).all()))


def is_named_mask(name: str) -> bool:
    return bool(_NAMED.search(name))


def is_uniform(x: torch.Tensor) -> bool:
    if not x.numel():
        return True
    first = x[(0,) * x.ndim]
    return bool(x[(-1,) * x.ndim] == first) and bool((x == first).all())
