"""Awkward but ordinary forwards: a safe fix changes nothing, and an export is still right."""

import copy
import warnings
from pathlib import Path

import pytest
import torch
from generated.comparison import differences

import exportable
from exportable import codemod
from support import IMAGE, assert_exports

HEAD = "b, _, h, w = x.shape\n"
#: Arms that Python can't evaluate at every size, and that a graph can.
GUARDED = [
    "return x * (b / (b - 1) if b > 1 else 1.0)",
    "n = (x > 3).sum().item()\nreturn x * (1.0 / n if n > 0 else 0.0)",
    "if w > 8:\n    s = math.log(w - 8)\nelse:\n    s = 1.0\nreturn x * s",
    "return x * (w * self.ramp if self.ramp is not None and w > self.ramp else h)",
    "if w % 5:\n    x = x[..., : -(w % 5)]\nreturn x",
    "if w > 8:\n    x = x[..., :-10]\nreturn x",
    "p = w - 9\nif w > 7:\n    x = x[..., :-p]\nreturn x",
    "peak = x.relu().max()\nif peak > 3:\n    x = x / peak\nreturn x",
    "if (peak := x.abs().max()) > 99:\n    raise ValueError\nreturn x / peak",
]
AWKWARD = [
    *GUARDED,
    "m = x > 9\nreturn x * (x[m].max().item() if m.any() else 1.0)",
    "return x * ([0.5, 2.0][w] if w < 2 else 1.0)",
    "if (x > 9).any() and x[x > 9].max() > 1:\n    x = x / 255\nreturn x",
    "return x * (w // (b - 1) if b > 1 else 1)",
    "y = x\nif w % 4:\n    y = F.pad(y, (0, w % 4))\ny += 1\nreturn x",
    "return x[..., : min(w * self.size[0], 9)]",
    "return x[..., : int(round(w / 3))]",
    "return x.sum() / len(x.sort(1))",
    "z = [x, x, x] if self.ratio else x\nreturn x.sum() / len(z)",
    "return nn.utils.rnn.pack_sequence([x[0, 0], x[0, 1]]).data * 2",
    "return torch.FloatTensor(list(x.shape))",
    "return torch.Tensor(x.shape[2:] + (2,)).zero_()",
    "seen = set()\nseen.add(int(w / 2))\nseen.add(int(w / 2))\nreturn x * len(seen)",
    "total = self.mask\ntotal += int(w / 2)\nreturn x + total.sum()",
    "n = m = self.mask if w > 2 else h\nn += 1\nreturn x * (n - m)",
    "try:\n    s = 1 / int(w / 2)\nexcept ZeroDivisionError:\n    s = 0.0\nreturn x * s",
    "try:\n    s = math.log(w - 20)\nexcept ValueError:\n    s = 0.0\nreturn x * s",
    "return x.roll(h * 0.75 if x.max() > 99 else int(w * self.ratio), 3)",
    "try:\n    assert x.max() < 1\nexcept AssertionError:\n    x = -x\nreturn x",
    "return x + Variable(torch.FloatTensor(x.float() * 2))",
    "return F.interpolate(x.float(), scale_factor=[16 / h, 16 / w])",
]


@pytest.mark.parametrize("body", AWKWARD)
def test_a_safe_fix_changes_nothing(net, body):
    source = net(HEAD + body).replace("make_mask(self, size)", "make_mask(self, size: list[int])")
    assert not differences(source)


@pytest.mark.parametrize("body", GUARDED)
@pytest.mark.parametrize("example", [(2, 4, 8, 12), (1, 4, 7, 5)])
def test_a_guarded_arm_is_in_the_graph(net, load, body, example):
    others = [(1, 4, 7, 9), (3, 4, 9, 20), (2, 4, 3, 8)]
    assert_exports(load(net(HEAD + body)).Net(), example, "tracer", IMAGE, others)


@pytest.mark.parametrize("body", GUARDED[::2])
def test_a_guarded_arm_is_in_dynamos_graph(net, load, body):
    others = [(1, 4, 7, 9), (3, 4, 9, 20), (2, 4, 3, 8)]
    assert_exports(load(net(HEAD + body)).Net(), (2, 4, 8, 12), "dynamo", IMAGE, others)


def test_an_arm_that_raises_on_the_example_is_left_out(net, load):
    model = load(net("return x.softmax(1) if x.shape[0] > 5 else x")).Net().eval()
    assert_exports(model, torch.ones(2, 3, dtype=torch.int64), "tracer", {1: "length"})


@pytest.mark.parametrize("on_disk", [False, True])
def test_sides_of_two_dtypes_are_reported_with_their_line(net, load, run_rules, tmp_path, on_disk):
    source = net("return x / 255 if x.max() > 1 else x")
    source = run_rules(source, fix=True).source if on_disk else source
    line = next(n for n, text in enumerate(source.splitlines(), 1) if "x / 255" in text)
    model, x = load(source).Net().eval(), torch.full((1, 3), 200, dtype=torch.uint8)
    with pytest.warns(exportable.ExportWarning), exportable.patched(model) as applied:
        torch.onnx.export(model, (x,), tmp_path / "m.onnx", dynamo=False)
    assert ("frozen-value", line) in {(f.code, f.line) for f in applied.findings}


@pytest.mark.parametrize(
    "call",
    [
        "ops.evaluate(math.tanh, ops.item(x.max()))",
        "round(ops.item(x.max()), 1)",
        "len(ops.select(x.max() > 1, 'many', 'no'))",
    ],
)
def test_what_a_helper_freezes_is_frozen_at_the_users_line(net, load, call):
    module = load("from exportable import ops\n" + net(f"return x * {call}"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.jit.trace(module.Net(), torch.ones(2), check_trace=False)
    places = {w.filename for w in caught if "Converting a tensor" in str(w.message)}
    assert places == {module.__file__}


def test_fixed_code_can_still_be_traced_by_fx_and_compiled(net, load, run_rules):
    body = "w = x.shape[3]\nreturn x[..., : math.ceil(w * self.ratio)] / math.sqrt(w)"
    old, new = (load(text).Net() for text in (net(body), run_rules(net(body), fix=True).source))
    x = torch.randn(1, 2, 3, 9)
    compiled = torch.compile(copy.deepcopy(new), backend="eager", fullgraph=True)
    assert torch.equal(torch.fx.symbolic_trace(new)(x), old(x)) and torch.equal(compiled(x), old(x))


def test_what_the_first_release_wrote_still_runs_and_exports(net, load):
    body = """
        w = x.shape[3]
        x = ops.apply_if(w % 4 != 0, F.pad, x, (0, 4 - w % 4))
        x = ops.branch(x.max() > 1, lambda: x / 255, lambda: x)
        top, left = ops.select(ops.differs(x.shape[2:], (8, 12)), (1, 2), (0, 0))
        x = x[..., top:, left:] / ops.evaluate(math.sqrt, w)
        return ops.window_partition(x.permute(0, 2, 3, 1), 1).view(-1)
    """
    model = load("from exportable import ops\n" + net(body)).Net()
    x = torch.full((1, 1, 2, 3), 255.0)
    torch.testing.assert_close(model(x), torch.tensor([3**-0.5, 0]))
    assert_exports(model, (2, 4, 8, 12), "tracer", IMAGE, [(1, 4, 7, 9)], patch=False)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("k = int(\n    w  # the width\n    / 2\n)", "# the width\nk = w // 2"),
        ("k = (int(w * 0.75))", "k = w * 3 // 4"),
        ("k = int(float(w * 0.7))", "k = ops.to_int(ops.to_float(w) * 0.7)"),
        (
            "k = max(int(w * self.ratio) + int(h * self.ratio), int(w * 0.7), int(h * 0.7))",
            "k = ops.maximum(\n"
            "    ops.to_int(ops.to_float(w) * self.ratio) + ops.to_int(ops.to_float(h) * self.ratio),\n"  # noqa: E501
            "    ops.to_int(ops.to_float(w) * 0.7),\n    ops.to_int(ops.to_float(h) * 0.7)\n)",
        ),
    ],
)
def test_fixed_lines_are_neat(net, run_rules, before, after):
    fixed = run_rules(net(f"{HEAD}{before}\nreturn x[..., :k]"), fix=True).source
    wanted = net(f"{HEAD}{after}\nreturn x[..., :k]")
    assert fixed.partition("def forward")[2] == wanted.partition("def forward")[2]


def test_a_fix_that_does_not_fit_its_place_costs_no_other(net, run_rules):
    result = run_rules(net(HEAD + "x = (x.clamp)(0, w)\nreturn x[..., : int(w / 2)]"), fix=True)
    assert [f.code for f in result.fixed] == ["EX101"]
    assert [(f.code, f.fix) for f in result.findings] == [("EX110", None)]


def test_augmentation_is_left_alone_unless_a_model_runs_it():
    module = "import torch\nclass {}(torch.nn.Module):\n    def forward(self, x):\n        {}\n"
    crop = "return x[..., : int(x.shape[3] * 0.7)]"
    files = {
        "pkg/__init__.py": "",
        "pkg/transforms.py": module.format("Crop", crop),
        "pkg/more.py": module.format("RandomCrop", crop),
        "pkg/layers.py": module.format("Crop", crop),
    }

    def reported():
        results = codemod.run({Path(name): text for name, text in files.items()}, jobs=1)
        return {result.path.stem for result in results if result.findings}

    assert reported() == {"layers"}
    files["pkg/net.py"] = "from .transforms import Crop\n" + module.format(
        "Net", "return Crop()(x)"
    )
    assert reported() == {"layers", "transforms"}


def test_the_import_does_not_hide_a_module_of_the_project(net):
    files = {Path("pkg/__init__.py"): net("return x[: min(x.shape[0], 2)]"), Path("pkg/ops.py"): ""}
    assert "import ops as export_ops" in codemod.run(files, jobs=1, fix=True)[0].source
