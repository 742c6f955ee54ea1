import importlib
import inspect
import os
import sys

import pytest
import torch
import torch.nn.functional as F
from monai.networks.blocks import SABlock
from timm.models import vision_transformer_sam as timm_sam

import exportable
from support import BATCH, IMAGE, assert_exports, randomized

CHECKOUT = os.environ.get("EXPORTABLE_SEGMENT_ANYTHING")
SIZE_LOGIC = {"Shape", "If", "ScatterND"}
# In patches of 4 pixels, with windows of 3: no padding, padding on each axis, under one window.
EXAMPLE = (2, 3, 24, 24)
OTHERS = [(1, 3, 24, 28), (3, 3, 16, 36), (1, 3, 8, 4), (2, 3, 44, 20), (1, 3, 12, 12)]
ENCODER = {
    "img_size": 24,
    "patch_size": 4,
    "embed_dim": 8,
    "depth": 2,
    "num_heads": 2,
    "use_rel_pos": True,
    "window_size": 3,
    "global_attn_indexes": (1,),
}


def cut(x, side):
    height, width = x.shape[1:3]
    if height % side or width % side:
        x = F.pad(x, (0, 0, 0, -width % side, 0, -height % side))
    tiles = x.unfold(1, side, side).unfold(2, side, side).movedim(3, -1)
    return tiles.flatten(0, 2), x.shape[1:3]


def join(tiles, side, padded, size):
    x = tiles.unflatten(0, (-1, padded[0] // side, padded[1] // side)).transpose(2, 3)
    return x.flatten(3, 4).flatten(1, 2)[:, : size[0], : size[1]]


def biased(logits, q, table_h, table_w, q_size, k_size):
    return logits + timm_sam.get_decomposed_rel_pos_bias(q, table_h, table_w, q_size, k_size)


class StandIn(torch.nn.Module):
    """Windowed attention and then global attention, from helpers with SAM's signatures."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Conv2d(3, 4, 4, 4)
        self.rel_pos = torch.nn.Parameter(torch.zeros(2, 5, 4))

    def attend(self, x):
        size, tokens = x.shape[1:3], x.flatten(1, 2)
        logits = biased(tokens @ tokens.transpose(1, 2), tokens, *self.rel_pos.unbind(), size, size)
        return (logits.softmax(-1) @ tokens).reshape(x.shape)

    def forward(self, image):
        x = self.embed(image).permute(0, 2, 3, 1)
        tiles, padded = cut(x, 3)
        return self.attend(x + join(self.attend(tiles), 3, padded, x.shape[1:3]))


def test_stand_in_at_any_size(exporter):
    bind = {
        "segment_anything.window_partition": cut,
        "segment_anything.window_unpartition": join,
        "segment_anything.relative_positions": biased,
    }
    graph = assert_exports(randomized(StandIn()), EXAMPLE, exporter, IMAGE, OTHERS, bind=bind)
    assert set(bind) <= set(graph.applied.patches)


COPY = """
import torch
import torch.nn.functional as F
from typing import Tuple

{helper}

class Model(torch.nn.Module):
    def forward(self, x):
        return offsets(x.shape[1], x.shape[2], x[0, 0, :2].t())
"""


@pytest.mark.parametrize("edited", [False, True])
def test_a_copy_is_recognised_by_its_code(edited, tmp_path, monkeypatch):
    helper = inspect.getsource(timm_sam.get_rel_pos).replace("get_rel_pos", "offsets")
    helper = helper.replace("linear", "nearest") if edited else helper
    (tmp_path / "copied_helper.py").write_text(COPY.format(helper=helper))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "copied_helper", raising=False)
    model, x = importlib.import_module("copied_helper").Model().eval(), torch.randn(1, 4, 6, 3)
    expected = model(x)
    with exportable.patched(model) as applied:
        torch.testing.assert_close(model(x), expected)
    assert ("segment_anything.relative_position_table" in applied.patches) != edited


@pytest.mark.parametrize("size", [(3, 4), (3, 3, 3)])
def test_monai_attention(size, exporter):
    model = randomized(SABlock(8, 2, rel_pos_embedding="decomposed", input_size=size))
    tokens = torch.Size(size).numel()
    graph = assert_exports(model, (2, tokens, 8), exporter, BATCH, [(3, tokens, 8)])
    assert "segment_anything.relative_position_table" in graph.applied.patches


@pytest.fixture
def encoder(monkeypatch):
    if not CHECKOUT:
        pytest.skip("set EXPORTABLE_SEGMENT_ANYTHING to a checkout of segment-anything")
    monkeypatch.syspath_prepend(CHECKOUT)
    module = importlib.import_module("segment_anything.modeling.image_encoder")
    return randomized(module.ImageEncoderViT(out_chans=4, **ENCODER))


def test_checkout_static(encoder, exporter):
    graph = assert_exports(encoder, EXAMPLE, exporter)
    assert not SIZE_LOGIC & set(graph.ops)
    assert sum(name.startswith("segment_anything.") for name in graph.applied.patches) == 3


def test_checkout_at_any_size(encoder, exporter):
    """The absolute position table admits one size only, so this encoder goes without it."""
    encoder.pos_embed = None
    assert_exports(encoder, EXAMPLE, exporter, IMAGE, OTHERS)
