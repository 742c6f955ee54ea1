"""Eager behaviour never changes: converted code against the code as it was written."""

import ast
import inspect
from pathlib import Path

import pytest
import support_flow
import torch
from generated import comparison
from generated.programs import programs
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from exportable import codemod
from exportable.codemod.flow.statements import convert
from support import IMAGE, assert_exports

NET = """\
import torch
class Net(torch.nn.Module):
    def forward(self, x):
"""
SIMPLE = ("log.append(n)", "n += 1", "m = n * 2", "n = m % 5", "x = x + n", "del m", "m: int = n")
TESTS = ("n % 2", "1 < n <= m", "n > 3 and m or not log", "(m := n + 1) > 4", "n in (1, 4)")
HEADERS = ("if {}:", "for n in range(m % 4):", "while len(log) < 9 and log.append(0) is None:")


def sampled(count):
    quiet = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    return lambda test: seed(0)(
        settings(max_examples=count, phases=[Phase.generate], **quiet)(test)
    )


def converted(source, parted=()):
    tree = ast.parse(source)
    assert convert(tree, range(source.count("\n") + 1), parted)
    return tree


def block(random, depth, in_loop):
    lines = []
    for _ in range(random.randint(1, 3)):
        jumps = ["return x, n, log", *(["break", "continue"] if in_loop else [])]
        if not depth or random.random() < 0.4:
            lines.append(random.choice([*SIMPLE, *jumps, "log += [k for k in range(n % 3) if k]"]))
            continue
        header = random.choice([*HEADERS, HEADERS[0], "try:", "with torch.no_grad():"])
        parts = [(header.format(random.choice(TESTS)), in_loop or header.startswith(("for", "wh")))]
        parts += [("except NameError:", in_loop)] * (header == "try:")
        parts += [("else:", in_loop)] * (random.random() < 0.5 and not header.startswith("with"))
        for line, looping in parts:
            lines += [line, *(f"    {inner}" for inner in block(random, depth - 1, looping))]
    return lines


@sampled(400)
@given(st.randoms(use_true_random=True))
def test_jumps_in_any_nesting_do_what_they_did(random):
    body = ["n, m, log = int(x), 3, []", *block(random, 3, False), "return log if n else m"]
    source = NET + "".join(f"        {line}\n" for line in body)
    parted = random.sample(range(len(body) + 4), 2)

    def outcomes(tree):
        with comparison.loaded(source, tree) as net:
            for start in range(5):
                try:
                    yield repr(net()(torch.tensor(start)))
                except NameError:
                    yield NameError

    assert list(outcomes(converted(source, parted))) == list(outcomes(None)), source


@sampled(60)
@given(programs())
def test_the_generated_programs_of_the_other_rules_do_what_they_did(source):
    tree = ast.parse(source)
    convert(tree, range(source.count("\n") + 1))
    with comparison.loaded(source) as old, comparison.loaded(source, tree) as new:
        assert not list(comparison.eagerly(old, new)), source


def test_the_programs_that_are_exported_do_what_they_did():
    source, scope = inspect.getsource(support_flow), {"__name__": support_flow.__name__}
    exec(compile(converted(source), "converted.py", "exec"), scope)
    for name, (model, _) in support_flow.PROGRAMS.items():
        old, new = (comparison.built(net) for net in (model, scope["PROGRAMS"][name][0]))
        for x in (torch.randn(2, 6, 4), torch.randn(1, 1, 4), torch.randn(3, 9, 4)):
            assert comparison.alike(comparison.result_of(old, x), comparison.result_of(new, x))


@pytest.mark.parametrize(
    ("body", "operators"),
    [
        (codemod.RULES["EX603"].before, {"If", "Loop"}),
        ("if x.shape[3] > 10:  # wide\n    x = x[..., ::2].softmax(1)\nreturn x", {"If"}),
        (
            "rows = []\nfor row in x.relu():\n    rows.append(row.max())\nreturn torch.stack(rows)",
            {"Loop"},
        ),
    ],
)
def test_the_rewrite_on_disk_needs_no_second_export(body, operators):
    source = NET + "".join(f"        {line}\n" for line in body.splitlines())
    (result,) = codemod.run({Path("net.py"): source}, select=["EX603"], fix=True, unsafe=True)
    with comparison.loaded(source) as old, comparison.loaded(result.source) as new:
        assert not list(comparison.eagerly(old, new))
        others = [(1, 4, 7, 9), (3, 2, 13, 20)]
        axes = IMAGE | {1: "channels"}
        graph = assert_exports(new(), (2, 4, 8, 12), "tracer", axes, others, source_fixes=False)
    assert operators == graph.ops.keys() & {"If", "Loop"}
