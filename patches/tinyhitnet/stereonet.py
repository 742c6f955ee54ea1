"""StereoNet from zjjMaiMai/TinyHITNet, and copies of it."""

import torch

import exportable
from exportable.ops import difference_volume


@exportable.patch(
    "*:make_cost_volume",
    name="tinyhitnet.stereonet.cost_volume",
    model="StereoNet",
    upstream=("9078d96a2f54",),
)
def cost_volume(left: torch.Tensor, right: torch.Tensor, disparities: int) -> torch.Tensor:
    """Each disparity is a slice write, which copies the whole volume through a ScatterND."""
    return difference_volume(left, right, disparities, fill=1.0)
