"""Each rule's own example, and variations of it, fixed on disk and given to the stock exporters."""

import textwrap
from pathlib import Path

import pytest
import torch

from exportable import codemod
from exportable.codemod import RULES
from support import IMAGE, export, leaves

EXAMPLE, OTHERS = (2, 4, 8, 12), [(1, 4, 7, 9), (3, 4, 13, 10), (2, 4, 6, 6), (2, 4, 30, 90)]
IN_FORWARD = {c: r for c, r in RULES.items() if not r.on_request and c != "EX501"}
FIXABLE = {code: rule.before for code, rule in IN_FORWARD.items() if rule.safety}
BODIES = {code: body for code, body in FIXABLE.items() if code != "EX304"} | {
    "batch by division": """
        h, w = x.shape[2:]
        rows = x.reshape(-1, w)
        return rows.reshape(int(rows.shape[0] / (4 * h)), -1)
    """,
    "float32 would round otherwise": "return x[..., : int(x.shape[3] * 0.7)]",
    "round": "return x[..., : round(x.shape[3] / 4)]",
    "numpy ceil": "return F.pad(x, (0, int(np.ceil(x.shape[3] / 4)) * 4 - x.shape[3]))",
    "same padding": """
        pad = max(2 * math.ceil(x.shape[3] / 2) + 1 - x.shape[3], 0)
        return F.pad(x, (pad // 2, pad - pad // 2))
    """,
    "pad that is not zero when skipped": """
        if x.shape[2] % 4 != 0:
            x = F.pad(x, (0, 0, 0, 4 - x.shape[2] % 4))
        return x
    """,
    "condition kept in a variable": """
        h, w = x.shape[2:]
        below, right = (3 - h % 3) % 3, (5 - w % 5) % 5
        padded = below > 0 or right > 0
        if padded:
            x = F.pad(x, (0, right, 0, below))
        x = x.flip(3)
        if padded:
            x = x[:, :, :h, :w]
        return x
    """,
    "conditional crop": """
        if x.shape[3] > 10:
            x = x[..., :10]
        return x
    """,
    "conditional resize": """
        small = F.max_pool2d(x, 2)
        if small.shape[2:] != (4, 6):
            small = F.interpolate(small, size=(4, 6), mode="bilinear")
        return small
    """,
    "conditional shift": """
        shift = 0 if min(x.shape[2:]) <= 7 else 3
        return torch.roll(x, (-shift, -shift), (2, 3))
    """,
    "dict cache": """
        h, w = x.shape[2:]
        if (h, w) not in self.cache:
            self.cache[h, w] = torch.arange(h)[:, None] + torch.arange(w)
        return x + self.cache[h, w]
    """,
    "cache with an early return": """
        if self.ramp is not None and self.ramp.shape == x.shape[3:]:
            return self.ramp
        self.ramp = torch.arange(x.shape[3]) * 0.5
        return self.ramp
    """,
    "named view": """
        y = x * 2
        first = y[:, :2]
        first.clamp_(min=0)
        return y
    """,
}


@pytest.mark.parametrize("code", IN_FORWARD)
def test_the_example_is_found_and_becomes_what_its_page_shows(net, run_rules, code):
    rule = RULES[code]
    found = run_rules(net(rule.before)).findings
    assert {f.fix for f in found if f.code == code} == {rule.safety}
    assert not run_rules(net(rule.after), ignore=["EX402"] * (code == "EX401")).findings
    fixed = run_rules(net(rule.before), fix=True, unsafe=True).source
    assert fixed.endswith(
        textwrap.indent(rule.after if rule.safety else rule.before, " " * 8) + "\n"
    )
    if rule.safety == "unsafe":
        assert code not in {f.code for f in run_rules(net(rule.before), fix=True).fixed}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("int(np.ceil(x.shape[3] / 4))", "(x.shape[3] + 3) // 4"),
        ("math.floor(x.shape[3] * 0.75)", "x.shape[3] * 3 // 4"),
        ("float(x.shape[3] + 0.1) / 5", "(ops.to_float(x.shape[3]) + 0.1) / 5"),
    ],
)
def test_a_fix_is_as_plain_as_it_can_be(net, run_rules, before, after):
    assert run_rules(net(f"return x + {before}"), fix=True).source.endswith(f"x + {after}\n")


def outputs_and_gradient(model, x):
    x = x.clone().requires_grad_()
    outputs = leaves(model(x))
    return outputs, torch.autograd.grad(x.sum() + sum(y.square().sum() for y in outputs), x)


@pytest.mark.parametrize("name", BODIES)
def test_a_fix_keeps_eager_results_and_is_final(net, run_rules, load, name):
    before = net(BODIES[name])
    result = run_rules(before, fix=True, unsafe=True)
    assert result.fixed and not [f for f in result.findings if f.severity != "note"]
    assert run_rules(result.source, fix=True, unsafe=True).source == result.source
    old, new = load(before).Net(), load(result.source).Net()
    for shape in (EXAMPLE, *OTHERS):
        x = torch.randn(shape)
        expected = outputs_and_gradient(old, x)
        torch.testing.assert_close(outputs_and_gradient(new, x), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", BODIES)
def test_fixed_code_needs_no_patch(net, run_rules, load, name, exporter):
    before = net(BODIES[name])
    model = load(run_rules(before, fix=True, unsafe=True).source).Net().eval()
    model(torch.randn(EXAMPLE))  # fills the caches
    graph = export(model, EXAMPLE, exporter, IMAGE, patch=False)
    for shape in (EXAMPLE, *OTHERS):
        graph.assert_matches(load(before).Net(), shape)


@pytest.mark.parametrize("code", [c for c in FIXABLE if RULES[c].in_memory] + ["EX109", "EX302"])
def test_an_export_gets_the_same_fixes_in_memory_or_from_a_patch(net, load, code, exporter):
    source = net(BODIES[code])
    module = load(source)
    model, compiled = module.Net().eval(), module.Net.forward.__code__
    model(torch.randn(EXAMPLE))
    graph = export(model, EXAMPLE, exporter, IMAGE)
    assert module.Net.forward.__code__ is compiled
    for shape in (EXAMPLE, *OTHERS):
        graph.assert_matches(model, shape)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("return [x] * x.shape[3]", "EX207"),
        ("batch_dim = x.shape[0]\nreturn x.repeat(2, 1).split(split_size=batch_dim)", "EX114"),
        ("return x.relu() * self.table.data", "EX302"),
        ("n = len(x)\nreturn x.relu() * isinstance(n, int) + n", "EX103"),
        ("n = len(x)\nself.seen = n\nreturn x.reshape(n, -1)", "EX103"),
        ("y = x * 2\nz = y\ny[..., :2] = y[..., :2] * 3\nreturn z", "EX402"),
        ("x[..., :2] = x[..., :2] * 3\nreturn x", "EX402"),
        ("y = x.relu()\ny.data.clamp_(max=1)\nreturn y", "EX302"),
        ("if x.shape[3] > 8:\n    x = self.extra(x)\nreturn x", "EX204"),
    ],
)
def test_what_a_fix_could_change_is_only_reported(net, run_rules, body, code):
    result = run_rules(net(body), fix=True, select=[code])
    assert result.source == net(body)
    assert code in {f.code for f in result.findings}


@pytest.mark.parametrize(
    ("body", "codes"),
    [
        ("return x.mean() * x.new_tensor([x.shape[2], x.shape[3]])", []),
        ("return x.mean() * torch.tensor([x.max().item(), x.shape[3]])", ["EX301"]),
        ("return x - x.mean().data", []),
        ("return F.interpolate(x, scale_factor=(1, 16 / x.shape[3]))", ["EX112"]),
    ],
)
def test_what_an_operator_patch_repairs_is_left_to_it(net, load, body, codes):
    model = load(net(body)).Net().eval()
    graph = export(model, EXAMPLE, "tracer", IMAGE)
    assert sorted(f.code for f in graph.applied.findings) == codes
    graph.assert_matches(model, (1, 4, 5, 49))


@pytest.mark.parametrize(("newline", "unit"), [("\r\n", "    "), ("\n", "\t")])
def test_new_blocks_follow_the_files_line_ends_and_indents(net, run_rules, newline, unit):
    def saved(text):
        return text.replace("    ", unit).replace("\n", newline)

    body = (
        "y = (x / 255 if x.max() > 1  # é\n    else x)\nif y.shape[3] % 2: y = y[..., 1:]\nreturn y"
    )
    fixed = run_rules(net(body), fix=True)
    assert len(fixed.fixed) == 2
    (result,) = codemod.run({Path("net.py"): saved(net(body))}, jobs=1, fix=True)
    assert result.source == saved(fixed.source)


def test_sizes_are_exact_at_every_width(net, run_rules, load, exporter):
    before = net("return x[..., : int(x.shape[3] * self.ratio)]")
    model = load(run_rules(before, fix=True).source).Net().eval()
    graph = export(model, EXAMPLE, exporter, IMAGE, patch=False)
    widths = range(2, 1024)
    assert [graph(torch.ones(1, 4, 1, w))[0].shape[3] for w in widths] == [
        int(w * 0.7) for w in widths
    ]
