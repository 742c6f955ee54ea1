import pytest
import torch

from support import BATCH, IMAGE, assert_exports, randomized


class Denoiser(torch.nn.Module):
    def __init__(self):
        from diffusers import UNet2DConditionModel

        super().__init__()
        self.unet = UNet2DConditionModel(
            block_out_channels=(4, 8),
            layers_per_block=1,
            norm_num_groups=2,
            down_block_types=("DownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "UpBlock2D"),
            mid_block_type=None,
        )

    def forward(self, x):
        return self.unet(x, 3, None).sample


@pytest.mark.slow
def test_sizes_that_do_not_halve_evenly(exporter):
    model, others = randomized(Denoiser()), [(1, 4, 7, 12), (3, 4, 10, 9), (1, 4, 16, 6)]
    graph = assert_exports(model, (2, 4, 8, 12), exporter, IMAGE, others)
    assert "diffusers.unet_sizes" in graph.applied.patches
    assert not graph.ops["If"]
    assert model.unet.num_upsamplers == 1


@pytest.mark.slow
def test_fixed_sizes_are_left_alone():
    graph = assert_exports(randomized(Denoiser()), (2, 4, 8, 12), "tracer", BATCH, [(3, 4, 8, 12)])
    assert "diffusers.unet_sizes" not in graph.applied.patches
