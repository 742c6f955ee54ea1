"""The rules that replace copied helpers, wrap exports and switch imports."""

import inspect
import os
import re
from pathlib import Path

import pytest
import torch

from exportable import ops
from support import export

SWINIR = os.environ.get("EXPORTABLE_SWINIR")


def test_a_renamed_copy_of_sams_helpers_is_replaced(run_rules, load, exporter):
    sam = pytest.importorskip("timm.models.vision_transformer_sam")
    copies = inspect.getsource(sam.window_partition) + inspect.getsource(sam.get_rel_pos)
    source = f"""
from typing import Tuple
import torch
import torch.nn.functional as F
{re.sub("window_partition", "cut", copies)}
class Net(torch.nn.Module):
    def forward(self, x):
        table = torch.arange(22.0).reshape(11, 2).sin()
        return cut(x, 4)[0], get_rel_pos(x.shape[1], x.shape[1], table)
"""
    result = run_rules(source, fix=True)
    assert [f.code for f in result.fixed] == ["EX501"] * 2 and not result.findings
    old, new = load(source).Net().eval(), load(result.source).Net().eval()
    x = torch.randn(1, 8, 8, 2)
    torch.testing.assert_close(torch.jit.script(load(result.source).cut)(x, 4)[0], old(x)[0])
    graph = export(new, (1, 8, 8, 2), exporter, {1: "height", 2: "width"}, patch=False)
    for shape in [(1, 6, 3, 2), (1, 9, 13, 2)]:
        x = torch.randn(shape)
        torch.testing.assert_close(new(x), old(x), rtol=0, atol=0)
        graph.assert_matches(old, x)
    changed = source.replace("permute(0, 1, 3, 2, 4, 5)", "permute(0, 3, 1, 2, 4, 5)")
    assert [f.code for f in run_rules(changed).findings].count("EX501") == 1


@pytest.mark.parametrize("sizes", [(4, 4), (4, 8), (8, 4), (8, 8)])
def test_what_stands_in_for_a_helper_can_be_viewed_as_its_result_could(sizes):
    """Where one window spans an axis, `reshape` gives a view with the input's strides."""
    x = torch.randn(2, 3, *sizes).permute(0, 2, 3, 1)
    windows = torch.randn(2 * sizes[0] * sizes[1] // 16, 3, 4, 4).permute(0, 2, 3, 1)
    table = torch.randn(3, 5).t()
    attn = torch.randn(1, 4, 4).transpose(1, 2)
    results = [
        ops.window_partition(x, 4),
        ops.window_reverse(windows, 4, *sizes),
        ops.padded_window_partition(x, 4)[0],
        ops.padded_window_reverse(windows, 4, sizes, sizes),
        ops.shifted_window_mask(sizes, 4, 2),
        ops.relative_position_table(3, 3, table),
        ops.add_decomposed_relative_positions(attn, attn[..., :3], table, table, (2, 2), (2, 2)),
    ]
    assert [y.is_contiguous() for y in results] == [True] * len(results)


@pytest.mark.skipif(not SWINIR, reason="EXPORTABLE_SWINIR is not set")
def test_swinir_is_right_after_the_fix(run_rules, load, exporter):
    source = Path(SWINIR, "models", "network_swinir.py").read_text()
    result = run_rules(source, fix=True)
    options = {"img_size": 16, "window_size": 4, "embed_dim": 12, "depths": [2], "num_heads": [2]}
    old, new = (load(text).SwinIR(**options).eval() for text in (source, result.source))
    new.load_state_dict(old.state_dict())
    graph = export(new, (2, 3, 16, 16), exporter, {0: "b", 2: "h", 3: "w"}, patch=False)
    for shape in [(1, 3, 13, 22), (3, 3, 16, 16)]:
        graph.assert_matches(old, shape)


def test_exports_are_wrapped_on_request(run_rules):
    source = """
        import torch

        def save(model, x):
            torch.onnx.export(
                model.eval(),  # no dropout
                (x,),
            )
    """
    assert not run_rules(source).findings
    fixed = run_rules(source, select=["EX601"], fix=True).source
    assert "import exportable\n" in fixed
    assert fixed.endswith(
        "    with exportable.patched(model):\n        torch.onnx.export(\n"
        "            model.eval(),  # no dropout\n            (x,),\n        )\n"
    )
    assert not run_rules(fixed, select=["EX601"]).findings


def test_imports_are_switched_on_request(run_rules, load):
    source = """
        from torchvision.models import SwinTransformer, resnet18, swin_t as tiny

        def is_swin(model):
            return isinstance(model, SwinTransformer)
    """
    assert not run_rules(source).findings
    fixed = run_rules(source, select=["EX602"], fix=True).source
    assert "from torchvision.models import SwinTransformer, resnet18\n" in fixed
    assert "from exportable.models import swin_t as tiny\n" in fixed
    module = load(fixed)
    assert module.is_swin(module.tiny())
