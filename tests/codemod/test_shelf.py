"""A tree that is dropped comes back as it was, however its file is saved."""

import ast

import pytest

from exportable.codemod import rounds
from exportable.codemod.analysis import shelf
from exportable.codemod.analysis.modules import Module
from exportable.codemod.text import Source

TEXT = '''\
import torch
@decorated(
    "é")
def helper(x, size: int = 3) -> "T":
    """Two
lines."""
    return x[: size] + \\
  1  # why
def outer():
    def inner(): return len
    return inner
def anonymous(): return lambda: 0
class Net(torch.nn.Module):
    "Zürich"
    rate: float = 0.5; depth = 2
    names = (
"a", "b")
    if torch:
        def maybe(self): return "ü", self
    def forward(self, x):
        return halve(x)
    def halve(self, x):
        return x[..., : int(x.shape[3] / 2)]
'''
SAVED = {
    "clean": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace("    ", "\t"),
    "no last newline": str.rstrip,
    "form feeds": lambda text: text.replace("\n    def ", "\n\f    def ").replace("\nc", "\n\fc"),
}


@pytest.fixture(autouse=True)
def _shelving(monkeypatch):
    monkeypatch.setattr(rounds, "_WORTH_SHELVING", 0)


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_lean_module_fills_to_the_whole_tree(save):
    module = Module("a.py", Source(text := save(TEXT)), lean=True)
    whole = ast.dump(ast.parse(text), include_attributes=True)
    assert shelf.is_shelved(module.tree.body[1])
    module.fill_all()
    assert ast.dump(module.tree, include_attributes=True) == whole


def test_what_defines_code_or_starts_the_analysis_stays():
    module = Module("a.py", Source(TEXT), lean=True)
    kept = {f.name for node, f in module.functions.items() if not shelf.is_shelved(node)}
    assert kept == {"outer", "anonymous", "forward"}


def test_a_function_that_has_been_called_keeps_its_nodes():
    helper, outer, *_ = Module("a.py", Source(TEXT), lean=True).functions.values()
    first = helper.positional
    helper.shelve()
    assert (second := helper.positional) != first
    helper.callers[outer] = None
    helper.shelve()
    assert helper.positional == second


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_finding_in_a_dropped_function_has_its_place(run_rules, save):
    (finding,) = run_rules(save(TEXT.replace("halve(x)", "self.halve(x)"))).findings
    assert (finding.code, finding.line) == ("EX101", 23)


def test_a_name_that_only_a_dropped_function_uses_is_not_taken(net, run_rules):
    source = net("return x[..., : min(x.shape[3], 4)]")
    assert "import ops\n" in run_rules(source, fix=True, unsafe=True).source
    source += "\ndef unreached():\n    return ops\n"
    assert "import ops as export_ops\n" in run_rules(source, fix=True, unsafe=True).source
