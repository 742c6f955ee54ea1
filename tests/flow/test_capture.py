"""Whole exports, as users make them: the first try fails, and the second has If and Loop."""

import warnings

import numpy as np
import pytest
import torch
from support_flow import PROGRAMS, Base

import exportable
from support import BATCH, SEQUENCE, assert_exports

EXAMPLE = (2, 6, 4)
OTHERS = [(1, 1, 4), (3, 9, 4), (2, 2, 4), (1, 7, 4), (3, 16, 4), (2, 5, 4), (4, 13, 4)]
#: Dynamo takes seconds for each. `pytest -m full_size` has the rest.
QUICK = {"invalid_on_the_example", "stops_early", "growing_table"}


def cases():
    for name in PROGRAMS:
        yield name, "tracer"
        yield pytest.param(name, "dynamo", marks=() if name in QUICK else pytest.mark.full_size)


@pytest.mark.parametrize(("name", "exporter"), list(cases()))
def test_the_graph_is_right_on_every_path(name, exporter):
    model, operator = PROGRAMS[name]
    graph = assert_exports(model(), EXAMPLE, exporter, SEQUENCE, OTHERS)
    assert graph.ops[operator]


def model_of(forward):
    return type("Model", (Base,), {"forward": forward})().eval()


def test_what_cannot_vary_stays_out_of_the_graph(exporter):
    def forward(self, x):
        if x.shape[2] != self.a.in_features:
            x = x[..., :4]
        x = torch.stack([channel * n for n, channel in enumerate(x.unbind(2))], 2)
        return self.a(x[:, 1:]) if x.shape[1] > 8 else self.b(x)

    graph = assert_exports(model_of(forward), EXAMPLE, exporter, SEQUENCE, OTHERS)
    assert (graph.ops["If"], graph.ops["Loop"]) == (1, 0)


@pytest.mark.parametrize("axes", [None, BATCH, {0: "batch", 1: "length=2..8"}])
def test_a_branch_that_the_declared_sizes_decide_leaves_no_if(axes):
    model, _ = PROGRAMS["two_modules"]
    assert not assert_exports(model(), EXAMPLE, "tracer", axes).ops["If"]


def test_a_branch_on_values_is_captured_in_a_static_export(exporter):
    model = PROGRAMS["until_small"][0]()
    others = [torch.zeros(EXAMPLE), torch.randn(EXAMPLE) * 100]
    assert assert_exports(model, EXAMPLE, exporter, None, others).ops["Loop"] == 1


def through_numpy(self, x):
    rows = []
    for row in x.unbind(1):  # the loop
        rows.append(torch.from_numpy(np.unwrap(row.detach().numpy())))
    return torch.stack(rows)


def keyed_by_turn(self, x):
    found = {}
    for t in range(x.shape[1]):  # the loop
        found[f"step {int(t)}"] = x[:, t]
    return sum(found.values())


@pytest.mark.parametrize("forward", [through_numpy, keyed_by_turn])
def test_a_loop_that_cannot_be_captured_is_named_by_its_line(forward, tmp_path):
    options = {"dynamic_axes": {"x": SEQUENCE}, "dynamo": False}
    report = exportable.export(model_of(forward), torch.randn(EXAMPLE), tmp_path / "m", **options)
    named = {f.line for f in report.findings if f.severity != "note"}
    assert not report.ok and forward.__code__.co_firstlineno + 2 in named


def test_the_model_is_as_it_was_after_an_arm_that_changes_it():
    model = PROGRAMS["growing_table"][0]()
    table = model.angles
    assert_exports(model, EXAMPLE, "tracer", SEQUENCE)
    assert model.capacity == 8 and model.angles is table


def test_an_arm_that_writes_into_a_buffer_is_left_to_python(tmp_path):
    def forward(self, x):
        if x.shape[1] > 8:
            self.gain.mul_(2)
        return x * self.gain

    model = model_of(forward)
    model.register_buffer("gain", torch.tensor([3]))
    options = {"dynamic_axes": {"x": SEQUENCE}, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        report = exportable.export(model, torch.randn(EXAMPLE), tmp_path / "m", **options)
    assert not report.ok and "writes into a tensor that a module holds" in str(report)
    assert model.gain == 3


def test_verify_takes_each_way_or_says_that_it_could_not(exporter, tmp_path):
    def forward(self, x):
        for t in range(x.shape[1] + 1):
            x = self.a(x).tanh() if x.min() > 0 and t == 0 else x.flip(2) + 1
        if x.sum() == 12345:
            return self.b(x)
        return x

    model, x, path = model_of(forward), torch.randn(EXAMPLE), tmp_path / "m.onnx"
    options = {"dynamic_axes": {"x": SEQUENCE}, "dynamo": exporter == "dynamo"}
    for report in exportable.export(model, x, path, **options), exportable.verify(model, path, x):
        assert report.ok, report
        missed = [f for f in report.findings if f.code == "untried-path"]
        assert {f.line - forward.__code__.co_firstlineno: f.message for f in missed} == {
            1: "no trial ran this loop for one turn",
            3: "no trial made this condition true",
        }


def test_a_branch_that_stays_in_python_inside_an_arm_is_tried_on_its_other_side(tmp_path):
    def forward(self, x):
        length = x.shape[1]
        if length > 7:
            x = self.a(x)
            if length in (23, 24):
                return x.sum(1)
        return x

    options = {"dynamic_axes": {"x": SEQUENCE}, "dynamo": False}
    report = exportable.export(model_of(forward), torch.randn(EXAMPLE), tmp_path / "m", **options)
    assert not report.ok and "in forward," in str(report) and "wrong at length=23" in str(report)


def test_a_size_that_python_freezes_after_an_if_is_told(tmp_path):
    def forward(self, x):
        x = self.a(x[:, 1:]) if x.shape[1] > 7 else x
        return x.sum(1) if x.shape[1] == 23 else x

    options = {"dynamic_axes": {"x": SEQUENCE}, "dynamo": True}
    report = exportable.export(model_of(forward), torch.randn(EXAMPLE), tmp_path / "m", **options)
    named = {f.line for f in report.findings if f.code in ("frozen-size", "python-flow")}
    assert forward.__code__.co_firstlineno + 2 in named
    assert not report.ok or any(f.severity == "warning" for f in report.findings), report


def test_a_branch_that_only_lays_out_memory_is_no_doubt():
    def forward(self, x):
        x = x.transpose(0, 1)
        if x.numel() > pow(2, 28):
            x = x.contiguous()
        return self.a(x)

    graph = assert_exports(model_of(forward), EXAMPLE, "tracer", SEQUENCE, source_fixes=False)
    assert not graph.ops["If"]


def test_a_branch_whose_arms_differ_by_less_than_the_tolerance_is_captured(tmp_path):
    def forward(self, x):
        if x.shape[1] <= 8:
            return x + x.mean(1, keepdim=True) / 2000
        return x + x[:, :8].mean(1, keepdim=True) / 2000

    options = {"dynamic_axes": {"x": SEQUENCE}, "dynamo": False}
    report = exportable.export(model_of(forward), torch.randn(EXAMPLE), tmp_path / "m", **options)
    codes = [finding.code for finding in report.findings]
    assert report.ok and "control-flow" in codes and "small-mismatch" not in codes
