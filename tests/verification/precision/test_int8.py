"""Graphs from onnxruntime's quantiser, against the float32 model."""

import pytest
import torch
from onnxruntime import quantization
from torch import nn

import exportable


class Samples(quantization.CalibrationDataReader):
    def __init__(self, gain):
        self.feeds = iter([{"x": gain * torch.randn(4, 3, 8, 8).numpy()} for _ in range(8)])

    def get_next(self):
        return next(self.feeds, None)


def quantised(folder, how, gain=1):
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten()
    model, x = nn.Sequential(*layers, nn.Linear(128, 10)).eval(), torch.randn(4, 3, 8, 8)
    full, path = folder / "full.onnx", folder / "int8.onnx"
    axes = {"x": {0: "batch"}}
    torch.onnx.export(model, (x,), full, input_names=["x"], dynamic_axes=axes, dynamo=False)
    if how == "dynamic":
        quantization.quantize_dynamic(full, path, weight_type=quantization.QuantType.QUInt8)
    else:
        quantization.quantize_static(full, path, Samples(gain), quantization.QuantFormat[how])
    return model, path, (x,)


@pytest.mark.parametrize("how", ["dynamic", "QDQ", "QOperator"])
def test_a_right_graph_passes_with_its_cost_and_a_wrong_one_fails(tmp_path, how):
    model, path, args = quantised(tmp_path, how)
    report = exportable.verify(model, path, args)
    assert report.ok and (report.precision, report.tolerance) == ("int8", 0.3), str(report)
    cost = report.precision_cost["output"]
    assert 0.002 < cost.relative_error < 0.1 and cost.cosine > 0.99 and cost.top1 > 0.7
    model[2].weight.data = model[2].weight.data.flip(-1)
    assert not exportable.verify(model, path, args).ok


def test_a_poor_calibration_is_not_blamed_on_the_exporter(tmp_path):
    report = exportable.verify(*quantised(tmp_path, "QDQ", gain=0.05))
    assert [f.code for f in report.findings if f.severity == "error"] == ["precision-loss"]
    assert report.precision_cost["output"].relative_error > 0.3
