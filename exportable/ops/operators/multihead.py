"""The core of `nn.MultiheadAttention`, with no size taken from the example."""

import torch


def additive(mask: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor | None:
    """A mask in which True forbids attention, as numbers to add to the scores."""
    if mask is None or mask.is_floating_point():
        return mask
    return torch.zeros_like(mask, dtype=dtype).masked_fill(mask, -torch.inf)


def split_heads(x: torch.Tensor, heads: int, width: int) -> torch.Tensor:
    """`(length, batch, heads * width)` to `(batch, heads, length, width)`."""
    return x.reshape(x.shape[0], x.shape[1], heads, width).permute(1, 2, 0, 3)


def attend(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None,
    width: int,
    need_weights: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The output and the weights, for `(batch, heads, length, width)` inputs.

    A query that may attend to nothing gives NaN if `need_weights`, and zeros if not, as in torch.
    """
    scores = (q * width**-0.5) @ k.transpose(-1, -2)
    if mask is None:
        weights = scores.softmax(-1)
    else:
        weights = (scores + mask).softmax(-1)
        if not need_weights:
            weights = weights.masked_fill(mask.amax(-1, keepdim=True) == -torch.inf, 0)
    return weights @ v, weights
