"""Which code the rules look at, and what its names are taken to mean."""

from pathlib import Path

import pytest

from exportable import codemod

MODEL = """
import torch
from . import helpers
from .helpers import halve as renamed

class Net(torch.nn.Module):
    def __init__(self, table):
        super().__init__()
        self.rows = len(table) + int(table.shape[0] * 0.5)

    def forward(self, x):
        return helpers.crop(renamed(x), x.shape[2])

    def training_step(self, x):
        return self(x).sum().item()
"""
HELPERS = """
def halve(x):
    return x[..., : int(x.shape[3] / 2)]

def crop(x, height):
    return x[:, :, : min(height, 9)]

def load(x):
    return x[: int(x.shape[0] * 0.8)]
"""


def test_helpers_are_followed_across_files_and_the_rest_is_left():
    files = {"pkg/__init__.py": "", "pkg/model.py": MODEL, "pkg/helpers.py": HELPERS}
    results = codemod.run({Path(name): text for name, text in files.items()}, jobs=1)
    found = [(r.path.name, f.line, f.code) for r in results for f in r.findings]
    assert found == [("helpers.py", 3, "EX101"), ("helpers.py", 6, "EX104")]


@pytest.mark.parametrize(
    ("prelude", "call", "codes"),
    [
        ("from math import ceil as up", "up", ["EX101"]),
        ("import math as m", "m.ceil", ["EX101"]),
        ("from mine import int", "int", []),
        ("import mine as math", "math.ceil", []),
    ],
)
def test_aliases_and_shadows(run_rules, prelude, call, codes):
    source = f"""
        import torch
        {prelude}
        class Net(torch.nn.Module):
            def forward(self, x):
                return x[..., : {call}(x.shape[3] / 2)]
    """
    assert [f.code for f in run_rules(source).findings] == codes


@pytest.mark.parametrize(
    "body",
    [
        "return x * int(self.ratio * 10)",
        "return x * len(x.shape)",
        "dim = x.shape[-1]\nreturn self.qkv(x).split(dim, -1)",
        "return x.relu() * self.config.data.scale",
        "if x.dim() == 3:\n    x = x[None]\nreturn x",
        "assert x.shape[3] % 4 == 0\nreturn x",
        "if x.shape[3] < 2:\n    raise ValueError(int(x.shape[3]))\nreturn x",
        "if self.training:\n    x = x / x.max().item()\nreturn x",
        "parts = [x, x]\nreturn sum(parts) / len(parts)",
        "return x.reshape(len(x), -1)  # exportable: ignore",
        "return x.reshape(len(x), -1)  # exportable: ignore[EX101, EX103]",
    ],
)
def test_harmless_or_suppressed_code_is_not_reported(net, run_rules, body):
    assert not run_rules(net(body)).findings


def test_a_name_that_the_file_uses_is_not_taken_for_the_import(net, run_rules, load):
    source = net("return ops(x[..., : min(x.shape[3], 4)])") + "\n\nops = torch.relu\n"
    module = load(run_rules(source, fix=True, unsafe=True).source)
    assert "minimum" in Path(module.__file__).read_text()
    assert module.Net()(-module.torch.ones(1, 1, 1, 9)).tolist() == [[[[0] * 4]]]


def test_a_branch_with_a_statement_that_never_runs_is_reported_without_a_fix(net, run_rules):
    source = net("if x.shape[3] > 4:\n    return x * 2\nreturn x\ny = x + 1\nreturn y")
    assert [(f.code, f.fix) for f in run_rules(source).findings] == [("EX204", None)]
