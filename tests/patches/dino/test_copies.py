import importlib
import os
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from support import IMAGE, assert_exports, randomized
from support_models import EXPORTERS

CHECKOUT = os.environ.get("EXPORTABLE_DINOV2")
# The table's own grid, from a square image and from another; as many cells in one row; any other.
OTHERS = [(1, 3, 6, 6), (1, 3, 6, 7), (3, 3, 2, 18), (1, 3, 14, 4)]


class StandIn(torch.nn.Module):
    def __init__(self, offset=0.1, antialias=False):
        super().__init__()
        self.patch_size, self.patch_embed = 2, SimpleNamespace(patch_size=2)
        self.interpolate_offset, self.interpolate_antialias = offset, antialias
        self.pos_embed = torch.nn.Parameter(torch.randn(1, 10, 3))

    def table_for(self, x, height, width):
        if height == width and height // 2 == 3:
            return self.pos_embed
        grid, offset = (height // 2, width // 2), self.interpolate_offset
        scale = {"scale_factor": [(n + offset) / 3 for n in grid]} if offset else {"size": grid}
        plane = self.pos_embed[:, 1:].mT.unflatten(2, (3, 3))
        plane = F.interpolate(plane, **scale, mode="bicubic", antialias=self.interpolate_antialias)
        return torch.cat([self.pos_embed[:, :1], plane.flatten(2).mT], 1)

    def forward(self, image):
        x = image.mean((2, 3)).unsqueeze(1)
        return x + self.table_for(x, *image.shape[2:])


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dino.positions", ()),
        ("dino.positions_v2_early", ()),
        ("dino.positions_v2", (0.3, True)),
        ("dino.positions_v2", (0.0, True)),
    ],
)
def test_one_resize_serves_every_size(name, options, exporter):
    bind = {name: StandIn.table_for}
    graph = assert_exports(StandIn(*options), (2, 3, 8, 10), exporter, IMAGE, OTHERS, bind=bind)
    assert name in graph.applied.patches and not graph.ops["If"]


@pytest.mark.skipif(not CHECKOUT, reason="set EXPORTABLE_DINOV2 to a checkout of dinov2")
def test_checkout(exporter, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT)
    module = importlib.import_module("dinov2.models.vision_transformer")

    class Tokens(module.DinoVisionTransformer):
        def forward(self, x):
            return self.forward_features(x)["x_norm_patchtokens"]

    model = randomized(Tokens(img_size=6, patch_size=2, embed_dim=8, depth=1, num_heads=2))
    torch.nn.init.normal_(model.pos_embed)
    graph = assert_exports(model, (2, 3, 8, 10), exporter, IMAGE, [OTHERS[0], *OTHERS[2:]])
    assert "dino.positions_v2" in graph.applied.patches
