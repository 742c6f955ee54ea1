"""What an exported file says about itself."""

import hashlib
import json
import sysconfig
from pathlib import Path

import onnx
import pytest
import torch
from torch import nn

import exportable
from exportable.passes import reading


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, stride=2, padding=1)

    def forward(self, x):
        y = self.conv(x)
        return {
            "logits": y.mean((2, 3)),
            "large": nn.functional.interpolate(x, scale_factor=2.0),
            "small": y,
            "found": (x[:, 0] > 0.5).nonzero(),
        }


def test_the_file_describes_itself(tmp_path, exporter):
    path, own = tmp_path / "m.onnx", {"labels": '["café", "=1"]', "empty": ""}
    report = exportable.export(
        Net(),
        torch.randn(2, 3, 16, 24),
        path,
        dynamo=exporter == "dynamo",
        dynamic_axes={"x": {0: "batch", 2: "height=8..64", 3: "width"}, "small": {3: "columns"}},
        metadata=own,
    )
    assert report.ok, report
    graph, data = onnx.load(path), path.read_bytes()
    onnx.checker.check_model(graph, full_check=True)
    entries = {entry.key: entry.value for entry in graph.metadata_props}
    assert entries.items() >= own.items()
    assert json.loads(entries["exportable.versions"])["torch"].startswith(torch.__version__[:4])
    assert any("height=8..64" in value for value in entries.values())
    assert report.sha256 == hashlib.sha256(data).hexdigest()

    shapes = {
        output.name: [d.dim_param or d.dim_value for d in output.type.tensor_type.shape.dim]
        for output in graph.graph.output
    }
    assert shapes == report.outputs
    assert shapes["logits"] == ["batch", 4]
    assert [shapes["large"][axis] for axis in (0, 2, 3)] == ["batch", "2*height", "2*width"]
    assert "height" in shapes["small"][2]
    assert shapes["small"][3] == "columns"
    assert shapes["found"][0] == "found_count"

    for folder in (Path(__file__).parent, tmp_path, sysconfig.get_path("purelib")):
        assert str(folder).encode() not in data


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.fft.rfft(x).abs()


def test_a_line_is_still_named_in_a_file_without_paths(tmp_path):
    model, x, path = Spectrum(), torch.randn(2, 8), tmp_path / "m.onnx"
    assert exportable.export(model, x, path, dynamo=True)
    (node,) = (n for n in reading.nodes(reading.read(path)) if n.op_type == "DFT")
    assert reading.line_of(node) == (__file__, Spectrum.forward.__code__.co_firstlineno + 1)


@pytest.mark.parametrize(
    ("metadata", "error"),
    [
        ({"a": 1}, TypeError),
        (["a"], TypeError),
        ({"": "a"}, ValueError),
        ({"a": "\udcff"}, ValueError),
    ],
)
def test_bad_metadata_is_refused_at_once(tmp_path, metadata, error):
    with pytest.raises(error, match="metadata"):
        exportable.export(Net(), torch.randn(1, 3, 8, 8), tmp_path / "m.onnx", metadata=metadata)
    assert not list(tmp_path.iterdir())
