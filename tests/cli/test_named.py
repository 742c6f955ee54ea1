"""Exports that have a name in pyproject.toml."""

import json
from pathlib import Path

import onnx
import pytest

TABLE = """
    [tool.exportable.exports.head]
    model = "nets.py:Head"
    arg = { inputs = 3, outputs = 2 }
    input = "2x3"
    dynamic = ["batch"]
    exporter = "tracer"
    output = "out/head.onnx"
    json = true
    metadata = { owner = "vision", "labels.0" = "cat" }
"""


@pytest.fixture(autouse=True)
def _project(write):
    write(
        "nets.py", "import torch\nHead = lambda inputs, outputs: torch.nn.Linear(inputs, outputs)"
    )
    write("pyproject.toml", TABLE)
    Path("out").mkdir()


def metadata(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


def test_it_repeats_and_verifies_from_any_folder(run, monkeypatch):
    monkeypatch.chdir("out")
    report = json.loads(run("export head").stdout)
    assert (report["exporter"], report["outputs"]) == ("tracer", {"output": ["batch", 2]})
    assert metadata("head.onnx").items() >= {"owner": "vision", "labels.0": "cat"}.items()
    assert json.loads(run("verify head").stdout)["sha256"] == report["sha256"]


def test_flags_override_it_key_by_key(run):
    result = run("export head -a outputs=5 --metadata owner=audio -d none -o b.onnx --no-json")
    assert not result.stdout.startswith("{")
    shape = onnx.load("b.onnx").graph.output[0].type.tensor_type.shape
    assert [axis.dim_value for axis in shape.dim] == [2, 5]
    assert metadata("b.onnx").items() >= {"owner": "audio", "labels.0": "cat"}.items()
    assert not Path("out/head.onnx").exists()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("exports.head", "exports.heads", "no export named 'head'"),
        ("dynamic =", "dinamic =", "unknown key 'dinamic'"),
        ('model = "nets.py:Head"', "", "needs a model"),
        ("json = true", 'json = "yes"', "must be true or false"),
        ('"tracer"', '["tracer"]', "must be text or a number"),
        ('"tracer"', '"fast"', "fast"),
        ("json = true", "json = ", "pyproject.toml"),
    ],
)
def test_mistakes_are_named(run, write, old, new, cause):
    write("pyproject.toml", TABLE.replace(old, new))
    assert cause in " ".join(run("export head", 2).stderr.split())
