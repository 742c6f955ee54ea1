"""Declared sizes: what is tried, what the report and the file say, and what is refused."""

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import exportable
from support import Apply

STOCK = {"only": [], "source_fixes": False, "dynamo": False, "input_names": ["x"]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def tried(report, name):
    return {trial.sizes[name] for trial in report.trials if trial.status == "ok"}


def test_trials_keep_to_a_range_and_reach_its_ends_and_the_file_remembers(path, exporter, codes):
    model, x = nn.Conv1d(1, 1, 14, 14), torch.randn(2, 1, 70)
    axes = {"input": {0: "batch", 2: "length=28..1000/14"}}
    report = exportable.export(model, x, path, dynamic_axes=axes, dynamo=exporter == "dynamo")
    for each in (report, exportable.verify(model, path, x)):
        assert each.ok and not codes(each) and each.inputs["input"] == ["batch", 1, "length"]
        assert each.claim == {"batch": "any", "length": "28..1000/14"}
        assert {28, 994} < tried(each, "length") <= set(range(28, 1000, 14))
    assert "28..1000/14" in str(report).splitlines()[0]
    onnx.checker.check_model(path)


def test_axes_that_follow_from_others(path, exporter, codes):
    class Step(nn.Module):
        def forward(self, past, new, mask, state):
            return torch.cat([past, new]) * mask, new.reshape(-1, 4).sum(1) + state

    args = (torch.randn(3), torch.randn(8), torch.randn(11), torch.randn(2))
    axes = {"past": {0: "past"}, "new": {0: "new"}, "mask": {0: "past+new"}, "state": {0: "new/4"}}
    report = exportable.export(Step(), args, path, dynamic_axes=axes, dynamo=exporter == "dynamo")
    for each in (report, exportable.verify(Step(), path, args)):
        assert each.ok and not codes(each) and each.claim == {"past": "any", "new": "4../4"}
        assert {trial.status for trial in each.trials} == {"ok"} and len(tried(each, "new")) > 2


class Branch(nn.Module):
    def forward(self, x):
        return x.flip(1) if x.shape[1] > 95 else x.cumsum(1)


@pytest.mark.parametrize("how", ["label", "dim", "derived"])
def test_patched_honours_a_range(path, exporter, how):
    def run(greatest):
        if how == "label":
            axes = {"dynamic_axes": {"x": {1: f"n=..{greatest}"}}}
        else:
            dim = Dim("n", max=greatest) if how == "dim" else 4 * Dim("n", max=greatest // 4)
            axes = {"dynamic_shapes": {"x": {1: dim}}}
        model = Branch().eval()
        with exportable.patched(model, only=[], source_fixes=False, strict=True):
            torch.onnx.export(
                model,
                (torch.randn(2, 8),),
                path,
                input_names=["x"],
                dynamo=exporter == "dynamo",
                **axes,
            )
        return model

    assert exportable.verify(run(92), path, torch.randn(2, 8)).ok
    if how == "label" or exporter == "tracer":  # dynamo narrows a Dim by itself
        with pytest.raises(exportable.ExportError, match="frozen-size"):
            run(100)


def test_an_end_that_is_too_large_is_a_doubt(path, codes):
    model = Apply(lambda x: F.scaled_dot_product_attention(x, x, x))
    axes, x = {"x": {2: "n=..100000"}}, torch.randn(1, 1, 8, 4)
    report = exportable.export(model, x, path, dynamic_axes=axes, **STOCK)
    assert report.ok and codes(report) == {"untried-size"} and max(tried(report, "n")) < 1000
    path.unlink()
    with pytest.raises(exportable.ExportError, match="too large to try"):
        exportable.export(model, x, path, dynamic_axes=axes, strict=True, **STOCK)
    assert not path.exists()


def test_examples_are_trials_and_show_which_axes_vary(path):
    model, x = Apply(lambda a, b: a * b.sum()), (torch.randn(2, 3), torch.randn(2, 5))
    others = [(torch.randn(4, 3), torch.randn(4, 6))]
    report = exportable.export(model, x, path, input_names=["a", "b"], examples=others)
    assert report.ok and report.inputs["a"] == ["batch", 3] and report.inputs["b"][0] == "batch"
    assert isinstance(report.inputs["b"][1], str) and "example 2" in [
        t.label for t in report.trials
    ]
    with pytest.raises(ValueError, match="must be like the first"):
        exportable.verify(model, path, x, examples=[(torch.ones(3), torch.ones(3))])


def test_only_a_real_example_shows_some_faults(path, stock):
    model, x = Apply(lambda x: torch.where(x == 77, 0, x)), torch.randn(4)
    path = stock(nn.Identity(), (x,))
    assert exportable.verify(model, path, x).ok
    assert "wrong at example 2" in str(exportable.verify(model, path, x, examples=[x * 0 + 77]))


def second_column(x):
    """The tracer keeps the index 1, which a width of 1 does not have."""
    return x[..., min(1, x.shape[3] - 1)]


def test_a_graph_that_raises_only_at_a_degenerate_size_claims_less(path, codes):
    model, x = Apply(second_column), torch.randn(1, 4, 8, 12)
    report = exportable.export(model, x, path, dynamic_axes={"x": {3: "width"}}, **STOCK)
    assert report.ok and codes(report) == {"narrowed-claim"} and report.claim == {"width": "2.."}
    assert not codes(exportable.verify(model, path, x))
    assert not exportable.export(model, x, path, dynamic_axes={"x": {3: "width=1..20"}}, **STOCK).ok


def test_wrong_values_at_a_degenerate_size_fail_and_the_graph_can_be_kept(path):
    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(x) * (2 if x.shape[2] == 1 else 1)

    x, kept, model = torch.randn(1, 1, 8, 64), path.with_name("kept.onnx"), Net(64, 64)
    options = {"dynamic_axes": {"x": {2: "h"}}, "external_data": True, "keep_refused": kept}
    assert not exportable.export(model, x, path, **options, **STOCK).ok
    assert sorted(file.name for file in path.parent.iterdir()) == ["kept.onnx", "kept.onnx.data"]
    assert exportable.verify(model, kept, x, dynamic_axes={"x": {2: "h=2.."}}).ok


def test_a_replaced_file_keeps_its_mode_and_its_link(path):
    (real := path.with_name("real.onnx")).touch(0o600)
    path.symlink_to(real)
    for destination in (path, real):
        assert exportable.export(nn.ReLU(), torch.randn(3), destination, dynamo=False).ok
        assert path.is_symlink() and real.stat().st_size and real.stat().st_mode & 0o777 == 0o600
