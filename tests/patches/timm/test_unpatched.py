"""Families that have no patch of their own, and need the general ones."""

import pytest
import timm
from timm.models.davit import DaVit
from timm.models.twins import Twins

from support import IMAGE, assert_exports, randomized

OTHERS = [(1, 3, 45, 67), (3, 3, 112, 153)]
WINDOWED = {
    "twins": lambda: Twins(
        embed_dims=(8,), num_heads=(2,), mlp_ratios=(1,), depths=(2,), wss=(7,), sr_ratios=(2,)
    ),
    "davit": lambda: DaVit(depths=(1, 1), embed_dims=(8, 16), num_heads=(1, 2)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WINDOWED)
def test_windows_on_a_padded_map(name, exporter):
    graph = assert_exports(randomized(WINDOWED[name]()), (2, 3, 64, 96), exporter, IMAGE, OTHERS)
    assert ("operators.pad_to_multiple" in graph.applied.patches) == (exporter == "dynamo")


def test_eva_under_the_tracer():
    options = {"depth": 1, "dynamic_img_size": True, "dynamic_img_pad": True}
    model = randomized(timm.create_model("eva02_tiny_patch14_224", **options))
    assert_exports(model, (2, 3, 56, 84), "tracer", IMAGE, OTHERS)
