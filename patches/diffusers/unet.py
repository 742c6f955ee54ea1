"""The conditional U-Net of Stable Diffusion."""

import copy
from typing import Any

import torch

import exportable

_FORWARD = "diffusers.models.unets.unet_2d_condition:UNet2DConditionModel.forward"
#: No size is a multiple of 2 to this power.
_NEVER = 32


@exportable.patch(
    _FORWARD,
    name="diffusers.unet_sizes",
    model="UNet2DConditionModel",
    when=lambda call: call.dynamic and not call.batch_only,
)
def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
    """If the example's size halves evenly at every level, the graph fails at sizes that do not.

    The model then doubles each map, and otherwise resizes it to the next skip connection's size.
    That second way is right at every size. `forward` uses `num_upsamplers` only to choose between
    the two, so it runs on a shallow copy for which no size halves evenly.
    """
    if torch.compiler.is_dynamo_compiling():  # the strict retry can't copy a module
        return NotImplemented
    uneven = copy.copy(self)
    uneven.num_upsamplers = _NEVER
    return exportable.original(_FORWARD)(uneven, *args, **kwargs)
