"""New input values that a model is likely to accept, made from the example's.

The example is stretched to the new shape and then disturbed, so that a photograph still shows its
objects, token ids stay in the vocabulary, and boxes keep their corners in order.
"""

from collections.abc import Sequence

import torch

from exportable.arguments.example import stretched


def cautious(example: torch.Tensor, shape: Sequence[int], smallest: int | None) -> torch.Tensor:
    """`stretched`, with integers that could be indices or lengths kept within `smallest`."""
    x = stretched(example, shape)
    if smallest is None or x.is_floating_point() or x.is_complex() or x.dtype == torch.bool:
        return x
    return x.clamp(max=max(smallest - 1, 0) if (example == 0).any() else smallest)


def disturbed(
    example: torch.Tensor, shape: Sequence[int], gain: float, generator: torch.Generator
) -> torch.Tensor:
    """New values, `abs(gain)` times as large. A negative gain also turns signed values round."""
    source = example.detach().cpu()
    x = stretched(source, shape)
    if not x.numel() or not source.numel():
        return x.to(example.device)
    if x.is_complex():
        pairs = disturbed(torch.view_as_real(source), [*shape, 2], gain, generator)
        x = torch.view_as_complex(pairs.contiguous())
    elif x.is_floating_point():
        x = _reals(source.float(), x.float(), gain, generator)
    else:
        x = _integers(source.long(), x.long(), gain, generator)
    return x.to(example.device, example.dtype)


def _reals(
    source: torch.Tensor, x: torch.Tensor, gain: float, generator: torch.Generator
) -> torch.Tensor:
    finite = source[source.isfinite()]
    if not finite.numel():
        return x
    low, high = finite.min().item(), finite.max().item()
    if low == high:  # zeros or ones: a placeholder that says nothing about the real inputs
        new = (low or 1) * abs(gain) * (0.1 + torch.rand(x.shape, generator=generator))
    elif ((finite == low) | (finite == high)).all() and finite.numel() > 8:  # a mask
        return torch.where(_some(x, generator), torch.where(x == low, high, low), x)
    else:
        new = x + finite.std() / 3 * torch.randn(x.shape, generator=generator)
        new = (high - (high - low - (new - low).abs()).abs()).clamp(low, high)  # reflected inside
        new = new * (gain if low < 0 < high else abs(gain))
        if source.ndim >= 2 and source.shape[-1] == x.shape[-1] and x.shape[-1] in (4, 5):
            _keep_boxes(source, x, new)
    return torch.where(x.isfinite(), new, x)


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
    return torch.where(_some(x, generator), fresh, x)


def _some(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """About a third of the positions. Never a row's first, so that no row gets masked whole."""
    chosen = torch.rand(x.shape, generator=generator) < 1 / 3
    if x.ndim and x.shape[-1] > 1:
        chosen[..., 0] = False
    chosen.view(-1)[-1] = True
    return chosen
