import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import exportable
from exportable import ops
from support import Apply

CAPTURES = {
    "tracer": lambda model, x: torch.jit.trace(model, x, check_trace=False),
    "export": lambda model, x: torch.export.export(model, (x,), strict=False).module(),
    "strict": lambda model, x: torch.export.export(model, (x,), strict=True).module(),
}


def marked(x):
    return x + 1 if ops.is_tracing() else x


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_bare_capture_is_seen(capture):
    x = torch.zeros(2)
    assert CAPTURES[capture](Apply(marked), x)(x).tolist() == [1, 1]
    assert marked(x).tolist() == torch.jit.script(marked)(x).tolist() == [0, 0]


@pytest.mark.parametrize("capture", ["tracer", "export"])
def test_other_threads_are_not_tracing(capture):
    seen = []

    def forward(x):
        with ThreadPoolExecutor(1) as pool:
            seen.append((ops.is_tracing(), pool.submit(ops.is_tracing).result()))
        return x + 1

    CAPTURES[capture](Apply(forward), torch.zeros(2))
    assert set(seen) == {(True, False)}


def test_no_other_module_asks_torch():
    root = Path(exportable.__file__).parent
    files = [file for room in ("capture", "ops", "patches") for file in (root / room).rglob("*.py")]
    raw = re.compile(r"torch\.(jit\.is_tracing|compiler\.is_exporting)\(")
    assert [file.name for file in files if raw.search(file.read_text("utf-8"))] == ["recording.py"]
