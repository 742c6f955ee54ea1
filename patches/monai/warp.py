"""MONAI's warping by a displacement field, as in VoxelMorph, GlobalNet and LocalNet."""

import sys
from typing import Any

import torch
import torch.nn.functional as F

import exportable
from exportable.ops.operators.grids import displaced_grid

_MODULE = "monai.networks.blocks.warp"


@exportable.patch(
    f"{_MODULE}:Warp.forward",
    name="monai.warp",
    model="VoxelMorph",
    upstream=("4ca2d20df73f",),
    inlines=("Warp.get_reference_grid",),
)
def warp(self: Any, image: torch.Tensor, ddf: torch.Tensor) -> torch.Tensor:
    """The grid is cached for one size, and stacked once for each item of the example's batch."""
    if self.jitter or sys.modules[_MODULE].USE_COMPILED or image.ndim not in (4, 5):
        return NotImplemented
    return F.grid_sample(
        image, displaced_grid(ddf), self._interp_mode, self._padding_mode, align_corners=True
    )
