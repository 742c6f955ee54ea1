import importlib.metadata
import importlib.util
import sys

import pytest
import torch
from torch import nn

import exportable
from support import Apply

pytestmark = pytest.mark.usefixtures("registry")
X = torch.ones(1)

RESEARCH = """
from torch import nn

def halve(x):
    y = x / 2
    return y

class Net(nn.Module):
    def forward(self, x):
        return halve(x)
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(source, name="research"):
        path = tmp_path / f"{name}.py"
        path.write_text(source)
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        return module

    return load


def patch_halve(target, upstream, **options):
    decorator = exportable.patch(
        target, name="test.halve", reason="To be seen.", upstream=upstream, **options
    )
    decorator(lambda x: x * 100)


def result(model, **options):
    with exportable.patched(model, **options):
        return float(model(X))


def test_a_copy_is_recognised_whatever_its_names_and_layout(load):
    patch_halve("*:halve", exportable.fingerprint(load(RESEARCH).halve))
    source = RESEARCH.replace("halve", "split").replace("y = x / 2", '"Doc."\n    z: int = (x/2) #')
    assert result(load(source.replace("return y", "return z"), "fork").Net()) == 100


def test_changed_upstream_is_left_alone_with_a_warning(load):
    patch_halve("edited:halve", exportable.fingerprint(load(RESEARCH).halve))
    model = load(RESEARCH.replace("/ 2", "/ 4"), "edited").Net()
    with pytest.warns(exportable.ExportWarning, match=r"edited\.py:4: test.halve is not applied"):
        assert result(model) == 0.25
    assert result(model, bind={"test.halve": "edited:halve"}, skip=[]) == 100


def test_an_edited_copy_in_a_known_model_gets_a_warning(load):
    patch_halve("*:halve", exportable.fingerprint(load(RESEARCH).halve), model="Net")
    with pytest.warns(exportable.ExportWarning, match="differs from the code"):
        assert result(load(RESEARCH.replace("/ 2", "/ 4"), "edited").Net()) == 0.25


def test_a_changed_inlined_helper_counts(load):
    before = exportable.fingerprint(load(RESEARCH).Net.forward, inlines=["halve"])
    edited = load(RESEARCH.replace("/ 2", "/ 4"), "edited")
    assert exportable.fingerprint(edited.Net.forward, inlines=["halve"]) != before


def test_a_target_that_upstream_removed_gets_a_warning(load):
    patch_halve("research:gone", ())
    with pytest.warns(exportable.ExportWarning, match="research:gone does not exist"):
        result(load(RESEARCH).Net())


def test_a_patch_for_a_library_that_is_not_loaded_imports_nothing():
    patch_halve("this:s", ())
    assert result(nn.Identity()) == 1
    assert "this" not in sys.modules


def test_only_and_skip_take_names_and_groups():
    exportable.patch(torch.sin, name="test.trig.sin", reason="Seen.")(lambda x: x * 10)
    exportable.patch(torch.cos, name="test.trig.cos", reason="Seen.")(lambda x: x * 100)
    model = Apply(lambda x: torch.sin(x * 0 + 1).round() + torch.cos(x).round())
    assert result(model, only="test.trig") == 110
    assert result(model, only=["test"], skip=["test.trig.cos"]) == 11
    assert result(model, only=[]) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip": ["operator"]}, "no patch is named 'operator'"),
        ({"target": "gpu"}, "unknown target 'gpu'"),
        ({"bind": {"nothing": len}}, "bind names no selected patch: nothing"),
    ],
)
def test_unknown_names_are_errors(options, message):
    with pytest.raises(ValueError, match=message):
        result(nn.Identity(), **options)


def test_bad_registrations_are_errors():
    with pytest.raises(TypeError, match="needs a target"):
        exportable.patch()
    with pytest.raises(TypeError, match=r"Linear\.forward"):
        exportable.patch(nn.Linear)
    with pytest.raises(ValueError, match="module:name"):
        exportable.patch("torch.sin")
    with pytest.raises(ValueError, match="pass upstream="):
        exportable.patch("*:halve")
    with pytest.raises(ValueError, match="needs a reason"):
        exportable.patch(torch.sin)(lambda x: x)
    with pytest.raises(ValueError, match="is taken by"):
        exportable.patch(torch.sin, name="operators.data_parallel", reason="Seen.")(lambda x: x)
    with pytest.raises(TypeError, match="not function"):
        result(lambda x: x)


def test_entry_points_register_patches_and_a_broken_one_warns(registry, tmp_path, monkeypatch):
    (tmp_path / "their_patches.py").write_text(
        "import exportable, torch\n"
        "exportable.patch(torch.sin, name='theirs.sin', reason='Seen.')(lambda x: x * 7)\n"
    )
    info = tmp_path / "theirs-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[exportable.patches]\na = missing\nb = their_patches\n")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    registry._load_entry_points.cache_clear()
    with pytest.warns(exportable.ExportWarning, match="patches in missing are not available"):
        assert result(Apply(lambda x: torch.sin(x))) == 7


def compute_mask(x):
    return x > 0


def test_one_helper_with_a_common_name_is_not_taken_for_an_edited_copy():
    model = type("Masking", (torch.nn.Module,), {"forward": lambda self, x: compute_mask(x)})()
    with exportable.patched(model) as applied:
        model(torch.ones(2))
    assert not applied.findings
