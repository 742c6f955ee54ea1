"""Opt-in: set EXPORTABLE_TINYHITNET to an unedited checkout of zjjMaiMai/TinyHITNet."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest
import torch

import exportable
from support import IMAGE, export, leaves

CHECKOUT = os.environ.get("EXPORTABLE_TINYHITNET")
pytestmark = pytest.mark.skipif(not CHECKOUT, reason="EXPORTABLE_TINYHITNET is not set")

SHARED = {"same_padding", "upsample", "residual", "refinement", "slanted_planes", "warp"}
PATCHES = {
    "HITNet_SF": SHARED | {"initialisation"},
    "HITNetXL_SF": SHARED | {"initialisation"},
    "HITNet_KITTI": SHARED | {"level_initialisation"},
    "StereoNet": {"cost_volume"},
}


@pytest.fixture(scope="module")
def models():
    path = Path(CHECKOUT, "models", "__init__.py")
    spec = importlib.util.spec_from_file_location("tinyhitnet_models", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("name", PATCHES)
@torch.no_grad()
def test_the_code_is_recognised(models, name):
    model = getattr(models, name)().double().eval()
    images = torch.randn(2, 1, 3, 37, 70, dtype=torch.float64)
    with exportable.patched(model, target="cpu", only="tinyhitnet") as applied:
        got = model(*images)
    assert {patch.rpartition(".")[2] for patch in applied.patches} == PATCHES[name]
    assert not applied.findings
    torch.testing.assert_close(got, model(*images), check_dtype=False)


@pytest.mark.full_size
@pytest.mark.parametrize("name", PATCHES)
def test_any_batch_and_size(models, name, exporter):
    model = getattr(models, name)().eval()
    opset = 11 if exporter == "tracer" else None
    graph = export(model, [(2, 3, 128, 192)] * 2, exporter, IMAGE, opset=opset)
    assert not {"Tile", "ScatterND"} & set(graph.ops)

    def reference(left, right):
        return [torch.as_tensor(y) for y in leaves(model(left, right))]

    for shape in [(1, 3, 75, 133), (3, 3, 38, 50)]:
        graph.assert_matches(reference, [shape] * 2, tolerance=1e-3)
