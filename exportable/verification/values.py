"""New input values that a model is likely to accept, made from the example's.

The example is stretched to the new shape and then disturbed, so that a photograph still shows its
objects, token ids stay in the vocabulary, and boxes keep their corners in order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from exportable.arguments.example import stretched
from exportable.verification.masks import Padding, is_named_mask, is_uniform, mask_of


class Kind(NamedTuple):
    """A kind of values to try."""

    #: How many times as large as the example's they are. A negative one turns signed values round.
    gain: float
    padding: Padding
    smooth: bool = False
    #: Whether some of them are exactly zero.
    holes: bool = False
    #: Whether they move on by one place, which keeps nothing of the example's order.
    rolled: bool = False


class Source:
    """One tensor of the example, and what it says about the tensors that may take its place."""

    def __init__(self, example: torch.Tensor, name: str, others: Sequence[torch.Tensor]) -> None:
        self.example = example
        self.mask = mask_of(example, name, others)
        self._surely_mask = self.mask is not None and (
            not example.is_floating_point() or not is_uniform(example) or is_named_mask(name)
        )

    @property
    def can_be_zero(self) -> bool:
        x = self.example
        return not self.mask and (x.is_floating_point() or x.is_complex() or self.is_signal)

    @property
    def is_signal(self) -> bool:
        """Whether it may be an image or a sound, in which neighbouring values are alike."""
        x = self.example
        fits = x.is_floating_point() or x.dtype == torch.uint8
        return fits and not self._surely_mask and bool(_smooth_axes(x.shape))

    def made(self, shape: Sequence[int], kind: Kind, generator: torch.Generator) -> torch.Tensor:
        """New values of that kind, at that shape."""
        source = self.example.detach().cpu()
        x = stretched(source, shape)
        if not x.numel() or not source.numel():
            pass
        elif self.mask and (self._surely_mask or kind.padding != "scattered"):
            x = self.mask.made(x, kind.padding, generator)
        elif x.is_complex():
            source, x = (torch.view_as_real(z.resolve_conj()).float() for z in (source, x))
            x = torch.view_as_complex(_reals(source, x, kind, generator).contiguous())
        elif x.is_floating_point():
            x = _reals(source.float(), x.float(), kind, generator)
        elif x.dtype == torch.uint8 and self.is_signal:
            pixels = _reals(source.float(), x.float(), kind._replace(gain=1), generator)
            x = (pixels * min(abs(kind.gain), 1)).clamp(0, 255)
        elif kind.gain:  # a zero among tokens may be padding, and among sizes makes no sense
            x = _integers(source.long(), x.long(), kind.gain, generator)
        return x.to(self.example.device, self.example.dtype)

    def cautious(self, shape: Sequence[int], smallest: int | None) -> torch.Tensor:
        """The example's own values. Integers that could be indices are kept within `smallest`."""
        x = stretched(self.example, shape)
        if self.mask and x.numel():
            return self.mask.made(x.cpu(), "as in the example", torch.Generator()).to(x.device)
        if smallest is None or x.is_floating_point() or x.is_complex() or x.dtype == torch.bool:
            return x
        return x.clamp(max=max(smallest - 1, 0) if (self.example == 0).any() else smallest)


def _reals(
    source: torch.Tensor, x: torch.Tensor, kind: Kind, generator: torch.Generator
) -> torch.Tensor:
    all_finite = bool(source.sum().isfinite())
    finite = source if all_finite else source[source.isfinite()]
    if not finite.numel():
        return x
    if not kind.gain:
        return torch.where(x.isfinite(), 0, x)
    low, high = (bound.item() for bound in finite.aminmax())
    is_placeholder = low == high  # zeros or ones say nothing about the real inputs
    if is_placeholder:
        low, high = sorted((0.1 * (low or 1), 1.1 * (low or 1)))
    if kind.smooth and _smooth_axes(x.shape):
        new = low + (high - low) * _smooth(x.shape, generator)
    elif is_placeholder:
        new = low + (high - low) * torch.rand(x.shape, generator=generator)
    else:
        new = torch.randn(x.shape, generator=generator).mul_(finite.std() / 3).add_(x)
        new = (high - (high - low - (new - low).abs()).abs()).clamp(low, high)  # reflected inside
    if x.ndim > 1 and len(x) > 1 and (x.ndim > 2 or len(x) != len(source)):
        # After the first, each item of a batch has its own contrast and brightness.
        contrast, centre = torch.rand(2, len(x) - 1, *[1] * (x.ndim - 1), generator=generator)
        new[1:].lerp_(low + (high - low) * (0.25 + centre / 2), 0.1 + contrast / 2)
    new *= kind.gain if low < 0 < high else abs(kind.gain)
    if source.ndim >= 2 and source.shape[-1] == x.shape[-1] and x.shape[-1] in (4, 5):
        _keep_boxes(source, x, new)
    if kind.holes and x.numel() > 1:
        new[torch.rand(x.shape, generator=generator) < 0.2] = 0
        for axis in _smooth_axes(x.shape)[:1]:  # a black border, or silence at the end
            new.movedim(axis, 0)[-(x.shape[axis] // 4) :] = 0
    if kind.rolled:
        new = new.roll(1)
    elif _is_sorted(source) and not is_placeholder:  # boundaries mean nothing out of order
        new = new.sort().values
    return new if all_finite else torch.where(x.isfinite(), new, x)


def _is_sorted(x: torch.Tensor) -> bool:
    """Whether each row rises. A few short rows may do so by chance, and don't count."""
    if not x.ndim or x.shape[-1] < 2 or (x.ndim > 1 and x.numel() - x[..., 0].numel() < 4):
        return False
    return bool((x[..., 1:] >= x[..., :-1]).all())


def _smooth_axes(shape: Sequence[int]) -> list[int]:
    """The axes that may be of space or time."""
    if len(shape) < 3:
        return [len(shape) - 1] if shape and shape[-1] >= 64 else []
    return [axis for axis in range(1, len(shape)) if shape[axis] >= 8][-2 - len(shape) // 5 :]


def _smooth(shape: Sequence[int], generator: torch.Generator) -> torch.Tensor:
    """Slopes between a few random levels from 0 to 1, with the faint grain of a photograph."""
    axes = _smooth_axes(shape)
    x = torch.rand([3 if a in axes else n for a, n in enumerate(shape)], generator=generator)
    for axis in axes:
        weights = (1 - (torch.linspace(0, 2, shape[axis])[:, None] - torch.arange(3)).abs()).relu()
        x = (x.movedim(axis, -1) @ weights.T).movedim(-1, axis)
    return torch.rand(tuple(shape), generator=generator).lerp_(x, 0.995)


def _keep_boxes(source: torch.Tensor, x: torch.Tensor, new: torch.Tensor) -> None:
    """If the rows are `[image index,] x1, y1, x2, y2`, make those of `new` valid as well."""
    if (source[..., -2:] >= source[..., -4:-2]).all():
        first, second = new[..., -4:-2], new[..., -2:]
        new[..., -4:] = torch.cat([first.minimum(second), first.maximum(second)], -1)
        if x.shape[-1] == 5 and (source[..., 0] == source[..., 0].round()).all():
            new[..., 0] = x[..., 0]


def _integers(
    source: torch.Tensor, x: torch.Tensor, gain: float, generator: torch.Generator
) -> torch.Tensor:
    low, high = int(source.min()), int(source.max())
    if low == high:
        return torch.where(_some(x, generator), low - 1 if low > 0 else low + 1, x)
    if (low, high) == (0, 1):
        return torch.where(_some(x, generator), 1 - x, x)
    if gain < 0:  # the same values in another order, so that distinct indices stay distinct
        return x.flatten().roll(1).reshape(x.shape)
    fresh = torch.randint(low, max(high, low + 2), x.shape, generator=generator)
    return torch.where(_some(x, generator, 0.9 if gain > 1 else 1 / 3), fresh, x)


def _some(x: torch.Tensor, generator: torch.Generator, share: float = 1 / 3) -> torch.Tensor:
    """A share of the positions. Never a row's first, which may hold a special token."""
    chosen = torch.rand(x.shape, generator=generator) < share
    if x.ndim and x.shape[-1] > 1:
        chosen[..., 0] = False
    chosen.view(-1)[-1] = True
    return chosen
