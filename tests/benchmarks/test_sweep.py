import json
import sys

import pytest
from torch import nn

from benchmarks.sweep import exports, tables
from benchmarks.sweep.subject import Subject

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sweep needs Linux")


class Scaled(nn.Module):
    """Repeats a block, takes only even lengths, and freezes the length under the stock tracer."""

    def __init__(self):
        super().__init__()
        blocks = (nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4)) for _ in range(3))
        self.blocks = nn.Sequential(*blocks)

    def forward(self, x):
        return self.blocks(x[:, ::2] + x[:, 1::2]) / float(x.shape[1])


@pytest.fixture(scope="module")
def prepared():
    shapes = {"x": ("batch", "length", "channels")}
    return exports.prepare(Subject(Scaled, shapes, {"length": 12, "channels": 4}))


def test_a_model_is_cut_down_and_its_axes_are_found(prepared):
    assert len(prepared.model.blocks) == 1
    assert prepared.axes == {"x": {0: "batch", 1: "length"}}
    assert {trial.sizes["length"] for trial in prepared.trials} == {8, 12, 18}


@pytest.mark.filterwarnings("ignore")
def test_a_frozen_size_is_found_without_the_products_verdict(prepared, tmp_path):
    stock = exports.stock(prepared, tmp_path / "stock.onnx", dynamo=False)
    assert stock["status"] == "wrong"
    assert "length=18" in stock["detail"]
    assert exports.ours(prepared, tmp_path / "ours.onnx")["status"] == "right"


def test_the_tables_own_up_to_losses_and_to_what_was_not_run(tmp_path):
    right = {"status": "right", "exporter": "tracer", "warnings": []}
    refused = {"status": "refused with a line", "line": "lib/net.py:7", "detail": "a | b"}
    common = {"axes": ["batch"], "signal": 1000, "tracer": {"status": "right"}}
    models = {"kept": common | {"ours": right}, "lost": common | {"ours": refused}, "left": {}}
    (tmp_path / "lib.json").write_text(json.dumps({"versions": {"lib": "1"}, "models": models}))
    page = tables.tables(tmp_path)
    assert "| lib 1 | 2 | 0 | 2 | 1 | 1 | 0 | 0 | 0 |" in page["library counts"]
    assert r"`lib/net.py:7`: a \| b" in page["library failures"]
    assert "| Not run | lib `left` |" in page["library remarks"]
    assert "and not with `export` | lib `lost` |" in page["library remarks"]
