"""MONAI's Swin descends from the same code, and its blocks serve in a stand-in."""

import functools
import importlib.util
import math
import os
import sys
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support import VOLUME, assert_exports, randomized
from support_models import CLIPS, EXPORTERS, example_for, lively

monai_swin = pytest.importorskip("monai.networks.nets.swin_unetr")

CHECKOUT = os.environ.get("EXPORTABLE_VIDEO_SWIN")
WINDOW, SHIFT = (2, 3, 3), (1, 1, 1)


class WindowAttention3D(monai_swin.WindowAttention):
    pass


class SwinTransformerBlock3D(monai_swin.SwinTransformerBlock):
    def __init__(self, shift):
        super().__init__(4, 2, WINDOW, shift, mlp_ratio=1.0)
        self.attn = WindowAttention3D(4, 2, WINDOW, qkv_bias=True)

    def forward_part1(self, x, mask):
        return super().forward_part1(x, mask)


@functools.lru_cache
def region_mask(depth, height, width, window, shift, device):
    return monai_swin.compute_mask([depth, height, width], window, shift, device)


class Merging(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.reduction = nn.LayerNorm(16), nn.Linear(16, 8)

    def forward(self, x):
        x = F.pad(x, (0, 0, 0, x.shape[3] % 2, 0, x.shape[2] % 2))
        corners = [x[:, :, row::2, column::2] for column in (0, 1) for row in (0, 1)]
        return self.reduction(self.norm(torch.cat(corners, -1)))


class Embedding(nn.Module):
    def __init__(self):
        super().__init__()
        self.patch_size, self.proj, self.norm = (2, 2, 2), nn.Conv3d(3, 4, 2, 2), nn.LayerNorm(4)

    def forward(self, x):
        x = self.proj(F.pad(x, [n for size in x.shape[:1:-1] for n in (0, size % 2)]))
        return self.norm(x.movedim(1, -1)).movedim(-1, 1)


def fitted(sizes, window, shift=None):
    lengths = tuple(min(sizes[i], window[i]) for i in range(3))
    if shift is None:
        return lengths
    return lengths, tuple(shift[i] if sizes[i] > window[i] else 0 for i in range(3))


class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        self.window_size, self.shift_size, self.downsample = WINDOW, SHIFT, Merging()
        self.blocks = nn.ModuleList(map(SwinTransformerBlock3D, [(0, 0, 0), SHIFT]))

    def forward(self, x):
        _, _, d, h, w = x.shape
        window, shift = fitted((d, h, w), self.window_size, self.shift_size)
        depth = math.ceil(d / window[0]) * window[0]
        height = int(np.ceil(h / window[1])) * window[1]
        width = int(np.ceil(w / window[2])) * window[2]
        mask = region_mask(depth, height, width, window, shift, x.device)
        x = x.permute(0, 2, 3, 4, 1)
        for block in self.blocks:
            x = block(x, mask)
        return self.downsample(x).permute(0, 4, 1, 2, 3)


AROUND = {"video_swin.embedding": Embedding.forward, "video_swin.merging": Merging.forward}
HELPERS = {"video_swin.window_size": fitted, "video_swin.mask": region_mask}


def assert_serves_every_size(model, exporter, names, **options):
    graph = assert_exports(
        lively(model), example_for(CLIPS), exporter, VOLUME, CLIPS, diagnose=False, **options
    )
    assert set(names) <= set(graph.applied.patches) and not graph.ops.keys() & {"If", "ScatterND"}


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_an_unedited_stage(exporter):
    bind = AROUND | {"video_swin.stage": Stage.forward}
    assert_serves_every_size(nn.Sequential(Embedding(), Stage()), exporter, bind, bind=bind)


@pytest.mark.parametrize("name", ["block", pytest.param("vrt_block", marks=pytest.mark.slow)])
def test_an_edited_stage_is_served_by_its_helpers_and_by_source_fixes(name):
    bind = AROUND | HELPERS | {f"video_swin.{name}": SwinTransformerBlock3D.forward_part1}
    assert_serves_every_size(nn.Sequential(Embedding(), Stage()), "tracer", bind, bind=bind)


@pytest.mark.skipif(not CHECKOUT, reason="set EXPORTABLE_VIDEO_SWIN to Video-Swin-Transformer")
def test_checkout(exporter, monkeypatch):
    name = "mmaction.models.backbones.swin_transformer"
    for needless in ("mmcv.runner", "mmaction.utils", "mmaction.models.builder"):
        monkeypatch.setitem(sys.modules, needless, mock.Mock())
    sys.modules["mmaction.models.builder"].BACKBONES.register_module = lambda: lambda cls: cls
    spec = importlib.util.spec_from_file_location(name, f"{CHECKOUT}/{name.replace('.', '/')}.py")
    monkeypatch.setitem(sys.modules, name, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    stages = {"depths": [2, 1], "num_heads": [1, 2], "window_size": WINDOW}
    model = module.SwinTransformer3D(patch_size=(2, 2, 2), embed_dim=4, patch_norm=True, **stages)
    model.eval()  # which returns None here
    assert_serves_every_size(
        randomized(nn.Sequential(model)), exporter, [*AROUND, "video_swin.stage"]
    )
