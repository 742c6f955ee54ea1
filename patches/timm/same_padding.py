"""timm's "same" padding, as in the `tf_` models."""

from collections.abc import Sequence
from typing import Any

import torch

import exportable
from exportable import ops


@exportable.patch(
    "timm.layers.conv2d_same:conv2d_same",
    name="timm.same_padding",
    model="timm",
    upstream=("ecd709858070",),
    inlines=("pad_same",),
)
def conv2d_same(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: Sequence[int],
    _: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Any:
    """Each layer's padding is computed in the graph from the last one's, which stalls dynamo."""
    if x.dim() != 4 or not isinstance(groups, int):  # CondConv has a group for each sample
        return NotImplemented
    return ops.conv_same(x, weight, bias, stride, dilation, groups)
