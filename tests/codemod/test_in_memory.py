import traceback
from pathlib import Path

import pytest
import torch

import exportable
from support import IMAGE, assert_exports, export

SOURCE = """
import torch

def crop(x):
    return x[..., : int(x.shape[3] * 0.7)]

class Inner(torch.nn.Module):
    def forward(self, x):
        return x.reshape(len(x), -1)

class Base(torch.nn.Module):
    def forward(self, x):
        return crop(x)

class Net(Base):
    def forward(self, x):
        y = super().forward(x)[:, :, : min(x.shape[2], 9)]
        if getattr(self, "broken", False):
            raise KeyError("here")
        return Inner()(y)
"""
EXAMPLE, OTHERS = (2, 1, 8, 12), [(3, 1, 13, 90), (1, 1, 4, 5)]


def test_free_functions_super_and_modules_built_in_forward(load, exporter):
    module = load(SOURCE)
    graph = assert_exports(module.Net(), EXAMPLE, exporter, IMAGE, OTHERS)
    assert {(f.code, f.line) for f in graph.applied.findings} == {
        ("EX101", 5),
        ("EX103", 9),
        ("EX104", 17),
    }
    assert Path(module.__file__).read_text() == SOURCE and "ops" not in vars(module)


def test_switched_off_the_line_is_named(load):
    with pytest.raises(exportable.ExportError, match=r"loaded_\d+\.py:(5|9|17)"):
        export(load(SOURCE).Net().eval(), EXAMPLE, "tracer", IMAGE, source_fixes=False, strict=True)


def test_a_traceback_keeps_its_lines(load):
    model = load(SOURCE).Net().eval()
    model.broken = True
    with pytest.raises(KeyError) as caught:
        export(model, EXAMPLE, "tracer", IMAGE)
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.lineno, last.line) == (19, 'raise KeyError("here")')


def test_a_file_edited_since_its_import_is_not_run(load):
    import linecache

    module = load(SOURCE)
    Path(module.__file__).write_text(SOURCE.replace("0.7", "0.25"))
    linecache.clearcache()
    graph = export(module.Net().eval(), EXAMPLE, "tracer", {0: "batch"})
    graph.assert_matches(module.Net(), (3, 1, 8, 12))


def test_code_without_source_is_left_alone():
    namespace = {}
    exec(SOURCE, namespace)
    graph = assert_exports(namespace["Net"](), torch.randn(EXAMPLE), "tracer")
    assert not graph.applied.findings
