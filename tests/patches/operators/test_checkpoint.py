import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

from support import IMAGE, assert_exports, export

OTHERS = [(1, 4, 7, 9), (3, 4, 2, 2)]


class Checkpoints(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(nn.Conv2d(4, 4, 1), nn.GELU(), nn.Conv2d(4, 4, 1), nn.Tanh())

    def forward(self, x):
        width = x.shape[3]
        x = checkpoint(lambda y: self.blocks(y) / width, x, use_reentrant=True)
        x = checkpoint(
            torch.add, x, x.sin(), alpha=3, use_reentrant=False, preserve_rng_state=False
        )
        return checkpoint_sequential(self.blocks, 2, x, use_reentrant=True)


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_checkpoint(exporter):
    graph = assert_exports(Checkpoints(), (2, 4, 6, 8), exporter, IMAGE, OTHERS)
    assert "operators.checkpoint" in graph.applied.patches
    with pytest.raises(RuntimeError):
        export(Checkpoints().eval(), (2, 4, 6, 8), "tracer", skip=["operators.checkpoint"])
