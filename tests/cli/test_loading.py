import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch

from exportable.cli.checkouts import resolve
from exportable.cli.loading import load
from exportable.cli.spec import ModelSpec
from exportable.cli.terminal import UsageError

MODELS = """
    from torch import nn

    class Mix(nn.Module):
        def forward(self, a, scale=1, b=None, *, c=None):
            total = a * scale - (0 if b is None else b) + (0 if c is None else 10 * c)
            return {"total": total, "parts": [a, a + 1], "size": 4}

    class Nested(nn.Module):
        def forward(self, batch, levels):
            return batch["left"] - batch["right"] + levels[0] * 2 + levels[1]

    def not_a_model():
        return 3
"""


@pytest.fixture
def job(write):
    write("nets.py", MODELS)
    return lambda name, **options: load(ModelSpec(f"nets.py:{name}", **options))


@pytest.fixture(autouse=True)
def _no_downloads(monkeypatch):
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda url, *_, **__: pytest.fail(url))


@pytest.mark.parametrize(
    ("statement", "files"),
    [
        ("from .parts import X", ["repo/zoo/__init__.py", "repo/zoo/parts.py"]),
        ("from .parts import X", ["repo/zoo/parts.py"]),
        ("from ..parts import X", ["repo/parts.py"]),
        ("from parts import X", ["repo/zoo/parts.py"]),
        ("from parts import X", ["repo/zoo/__init__.py", "repo/zoo/parts.py"]),
        ("from zoo.parts import X", ["repo/zoo/parts.py"]),
        ("from lib.parts import X", ["repo/zoo/__init__.py", "repo/lib/parts.py"]),
    ],
)
def test_imports_inside_a_checkout(write, statement, files):
    for name in files:
        write(name, "" if "__init__" in name else "X = 7")
    write("repo/zoo/net.py", statement)
    assert resolve("repo/zoo/net.py", "X") == 7


@pytest.mark.parametrize("path", ["json.py", "net-v1.2.py", "json/net.py", "a.b/net.v2.py"])
def test_names_that_are_taken_or_not_identifiers(write, path):
    write(Path(path).with_name("neighbour.py"), "X = 7")
    write(path, "from .neighbour import X" if "/" in path else "X = 7")
    standard = sys.modules["json"]
    assert resolve(path, "X") == 7
    assert sys.modules["json"] is standard


def test_a_script_does_not_see_our_arguments(write, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["exportable", "export", "--input"])
    write("pkg/script.py", "import argparse\nX = argparse.ArgumentParser().parse_args()")
    assert vars(resolve("pkg.script", "X")) == {}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import absent_library", r"No module named 'absent_library' \(at .*net.py:1\)"),
        ("raise SystemExit", "exits when it is imported"),
        ("def f(:", "SyntaxError"),
        ("def Nett(): pass", "Did you mean Nett"),
    ],
)
def test_import_failures_name_the_cause(write, source, cause):
    write("net.py", source)
    with pytest.raises(UsageError, match=cause):
        resolve("net.py", "Net")


def test_inputs_reach_the_parameters_they_are_named_after(job):
    loaded = job("Mix", inputs=["c=2", "b=2", "2"], forward_arguments=["scale=3"])
    a, b, c = (loaded.inputs[name] for name in "abc")
    torch.testing.assert_close(loaded.run()["total"], a * 3 - b + 10 * c)


def test_plain_inputs_need_no_adapter(job):
    loaded = job("Mix", inputs=["scale=1", "image=2"])
    assert type(loaded.model).__name__ == "Mix"
    assert list(loaded.inputs) == ["image", "scale"]
    assert [x.shape for x in loaded.args] == [(2,), (1,)]


def test_dotted_names_make_dictionaries_and_lists(job):
    loaded = job("Nested", inputs=["batch.left=2", "levels.1=2", "batch.right=2", "levels.0=2"])
    x = loaded.inputs
    expected = x["batch_left"] - x["batch_right"] + x["levels_0"] * 2 + x["levels_1"]
    torch.testing.assert_close(loaded.run(), expected)


def test_selected_outputs(job):
    loaded = job("Mix", inputs=["2"], outputs=["next=parts[-1]", "parts.0"])
    a = loaded.inputs["a"]
    torch.testing.assert_close(loaded.run(), {"next": a + 1, "parts_0": a})


def test_inputs_from_files_and_ranges(job):
    np.save("a.npy", np.arange(6, dtype=">f8").reshape(2, 3).T)
    PIL.Image.new("P", (5, 4)).save("b.PNG")
    loaded = job("Mix", inputs=["a.npy", "scale=400:int32:3..5", "b.PNG"])
    torch.testing.assert_close(loaded.inputs["a"], torch.arange(6.0).view(2, 3).T)
    assert loaded.inputs["scale"].dtype == torch.int32
    assert loaded.inputs["scale"].unique().tolist() == [3, 4, 5]
    assert loaded.inputs["b"].shape == (1, 3, 4, 5)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("Mix", {}, "no default example"),
        ("Mix", {"inputs": ["2"] * 4}, "too many positional"),
        ("Mix", {"inputs": ["a=2", "a=2"]}, "two inputs are named 'a'"),
        ("Mix", {"inputs": ["a=2", "a.0=2"]}, "whole and in parts"),
        ("Mix", {"inputs": ["2"], "forward_arguments": ["scal=2"]}, "Did you mean scale"),
        ("Mix", {"inputs": ["2"], "outputs": ["sum"]}, "has only total, parts, size"),
        ("Mix", {"inputs": ["2", "3"]}, r"itself fails on a=2, scale=3.*nets.py:6"),
        ("Mix", {"inputs": ["2"], "pretrained": True}, "for torchvision and timm"),
        ("Nested", {"inputs": ["2"]}, "missing a required argument: 'levels'"),
        ("not_a_model", {}, "returned a int"),
        ("not_a_model", {"arguments": ["size=1"]}, "unexpected keyword argument 'size'"),
    ],
)
def test_bad_calls(job, name, options, cause):
    with pytest.raises(UsageError, match=cause):
        job(name, **options).run()


@pytest.mark.parametrize(
    ("model", "arguments", "shapes"),
    [
        ("torchvision:squeezenet1_1", [], [(1, 3, 224, 224)]),
        ("torchvision:s3d", [], [(1, 3, 16, 224, 224)]),
        ("torchvision:raft_small", [], [(1, 3, 384, 512)] * 2),
        ("torchvision:lraspp_mobilenet_v3_large", [], [(1, 3, 520, 520)]),
        ("timm:test_vit", ["in_chans=1", "img_size=32"], [(1, 1, 32, 32)]),
    ],
)
def test_default_examples(model, arguments, shapes):
    loaded = load(ModelSpec(model, arguments))
    assert [x.shape for x in loaded.args] == shapes
    assert "random" in loaded.notes[0]


def test_a_detector_takes_a_list_of_images_of_any_sizes():
    model = "torchvision:ssdlite320_mobilenet_v3_large"
    one = load(ModelSpec(model))
    assert [image.shape for image in one.args[0]] == [(3, 480, 640)]
    assert one.dynamic_axes == {"image": {1: "height", 2: "width"}}
    three = load(ModelSpec(model, inputs=["2x3x20x30", "3x40x10"]))
    assert [image.shape[1] for image in three.args[0]] == [20, 20, 40]
    assert len({name for axes in three.dynamic_axes.values() for name in axes.values()}) == 6


def test_the_seed_decides_weights_and_inputs():
    def result(seed):
        return load(ModelSpec("torch.nn:Linear", ["3", "2"], inputs=["1x3"], seed=seed)).run()

    assert torch.equal(result(1), result(1))
    assert not torch.equal(result(1), result(2))
