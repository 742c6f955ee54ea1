"""What is taken for a cache, and what only looks like one."""

import inspect

import pytest
import torch

from support import IMAGE, assert_exports

GROW = "if w > self.table.shape[0]:\n    self.table = {}\nreturn x + self.table[{}]"
SAME = (
    "if self.table is None or self.table.shape[0] != w:\n    self.table = {}\nreturn x + self.table"
)
KEPT = "size = (x.shape[2], w)\nreturn x + (self.table if size == self.size else {})"
EMPTY, RANGE = "self.table = None", "self.table = torch.arange(16)"
CACHES = {
    "by shape": (SAME.format("torch.linspace(0, 1, w, device=x.device).to(x)"), EMPTY),
    "by a key": (
        "if w != self.width:\n    self.width = w\n    self.table = torch.arange(w).float().sin()\n"
        "return x + self.table",
        "self.width, self.table = -1, None",
    ),
    "behind a setting": (
        "if self.ratio and len(self.table) != w:\n    self.table = torch.arange(w)\n"
        "return x + self.table",
        RANGE,
    ),
    "made on first use": (
        "if not hasattr(self, 'table') or self.table.size(0) != w:\n"
        "    self.register_buffer('table', torch.arange(w), persistent=False)\n"
        "return x + self.table",
        "",
    ),
    "one for each level": (
        "for i in range(2):\n    if self.grids[i].shape != x.shape[2:]:\n"
        "        self.grids[i] = self.make_mask(x.shape[2:]) + i\n"
        "    x = x + self.grids[i]\nreturn x",
        "self.grids = [torch.zeros(1)] * 2",
    ),
    "growing": (GROW.format("torch.arange(w)", ":w"), RANGE),
    "growing from nothing": (
        GROW.format("torch.arange(2 * w).float().cos()", ": x.size(3)"),
        "self.table = torch.empty(0)",
    ),
    "precomputed": (
        KEPT.format("self.make_mask(size).to(x.device)"),
        "self.register_buffer('table', self.make_mask(self.size))",
    ),
}
OTHERS = {
    "a window that is lowered": (
        "if w <= self.window:\n    self.shift = 0\n    self.window = w\nreturn x.roll(self.shift)",
        "self.window, self.shift = 4, 2",
    ),
    "a setting that changes with the size": (
        "if w != self.width:\n    self.width, self.shift = w, 2\nreturn x.roll(self.shift)",
        "self.width, self.shift = 12, 0",
    ),
    "trained": (SAME.format("torch.zeros(w)"), "self.table = nn.Parameter(torch.zeros(12))"),
    "first built otherwise": (SAME.format("torch.zeros(w)"), "self.table = torch.ones(12)"),
    "written to": (SAME.format("torch.zeros(w)"), "self.table = torch.zeros(12)\nself.table += 1"),
    "random": (SAME.format("torch.randn(w)"), EMPTY),
    "from values": (SAME.format("x.mean((0, 1, 2))"), EMPTY),
    "resized from itself": (SAME.format("self.table.repeat(w)[:w]"), RANGE),
    "a state": (SAME.format("torch.zeros(w)").replace("return", "self.table += 1\nreturn"), EMPTY),
    "no start of a longer one": (GROW.format("torch.arange(w).flip(0)", ":w"), RANGE + ".flip(0)"),
    "read from its end": (GROW.format("torch.arange(w)", "-w:"), RANGE),
    "read past the size": (GROW.format("torch.arange(w)", "2 : w + 2"), RANGE),
    "a dict with an entry": (
        "if w not in self.table:\n    self.table[w] = torch.zeros(w)\nreturn x + self.table[w]",
        "self.table = {12: torch.ones(12)}",
    ),
    "precomputed, then trained": (
        KEPT.format("self.make_mask(size)"),
        "self.table = nn.Parameter(self.make_mask(self.size).float())",
    ),
    "precomputed, then changed": (
        KEPT.format("self.make_mask(size)"),
        "self.table = self.make_mask(self.size).float()\nnn.init.normal_(self.table)",
    ),
    "another formula at other sizes": (
        KEPT.format("self.make_mask(size) * 2"),
        "self.table = self.make_mask(self.size)",
    ),
}


@pytest.mark.parametrize("name", CACHES)
def test_a_cache_is_rebuilt_in_the_graph(net, load, name):
    body, init = CACHES[name]
    model = load(net(f"w = x.shape[3]\n{body}", init)).Net()
    model(torch.randn(2, 4, 8, 12))
    assert_exports(model, (2, 4, 8, 12), "tracer", IMAGE, [(1, 4, 7, 9), (1, 4, 9, 40)])


@pytest.mark.parametrize("name", OTHERS)
def test_other_state_is_reported_and_left_alone(net, run_rules, name):
    body, init = OTHERS[name]
    source = net(f"w = x.shape[3]\n{body}", init)
    result = run_rules(source, fix=True, select=["EX2"])
    assert result.source == source and result.findings


def test_transformers_swin_lowers_its_window_and_has_no_cache(run_rules):
    swin = pytest.importorskip("transformers.models.swin.modeling_swin")
    lines, first = inspect.getsourcelines(swin.SwinLayer.set_shift_and_window_size)
    findings = run_rules(inspect.getsource(swin)).findings
    codes = {f.code for f in findings if first <= f.line < first + len(lines)}
    assert "EX204" in codes and not codes & {"EX202", "EX203"}
