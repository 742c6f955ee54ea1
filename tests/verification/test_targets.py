"""OpenVINO, the graph check for TensorRT, and onnxruntime's providers."""

import inspect
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import exportable
from exportable import ExportError
from exportable.passes import reading
from exportable.verification import audit, graphs, runtimes
from exportable.verification.tensorrt import limits
from support import BATCH, IMAGE, Apply


def test_openvino_runs_the_graph_in_float32(stock):
    model, x = nn.Sequential(nn.Conv2d(8, 32, 3), nn.GELU()), torch.randn(2, 8, 9, 9)
    path = stock(model, (x,), IMAGE)
    report = exportable.verify(model, path, x, target="openvino", tolerance=1e-5)
    assert report.ok and report.runtime.startswith("OpenVINO")
    assert not exportable.verify(model[0], path, x, target="openvino").ok


def test_an_empty_output_from_a_runtime_is_a_fault_and_the_runtimes_own(stock, monkeypatch):
    empty = runtimes.Runtime("OpenVINO", lambda feed: [np.zeros((0, 3), np.float32)])
    monkeypatch.setattr(runtimes, "_load_openvino", lambda graph: empty)
    model, x = nn.ReLU(), torch.randn(2, 3)
    report = exportable.verify(model, stock(model, (x,)), x, target="openvino")
    assert not report.ok
    assert "output is empty, with shape (0, 3), and the model's has (2, 3)" in str(report)
    assert "the runtime is at fault (OpenVINO)" in str(report)


def test_no_telemetry_is_loaded(stock):
    code = f"""
import os, sys
from exportable.verification import runtimes
for target in ("openvino", "cpu"):
    runtimes.load({str(stock(nn.ReLU(), (torch.ones(1),)))!r}, target)
assert not [name for name in sys.modules if "telemetry" in name and "openvino" in name]
assert "openvino.tools.ovc" not in sys.modules
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_silent_fall_back_to_the_cpu_is_an_error(stock, monkeypatch):
    """onnxruntime is made to list CUDA and then run on the CPU, as it does without a driver."""
    session = onnxruntime.InferenceSession
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: [runtimes.CUDA, runtimes.CPU]
    )
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda graph, *_, **__: session(graph, providers=[runtimes.CPU]),
    )
    model, x = nn.ReLU(), torch.randn(2)
    path = stock(model, (x,))
    with pytest.raises(ExportError, match=r"CUDAExecutionProvider did not start.*fell back to CPU"):
        exportable.verify(model, path, x, provider="cuda")
    with pytest.raises(ValueError, match="target cpu"):
        exportable.verify(model, path, x, provider="cuda", target="cpu")
    for has_gpu, severity in ((False, "note"), (True, "warning")):
        with monkeypatch.context() as context:
            context.setattr(audit, "torch", mock.Mock(**{"cuda.is_available": lambda: has_gpu}))  # noqa: B023
            [found] = [
                f for f in exportable.verify(model, path, x).findings if f.code == "provider"
            ]
        assert "fell back" in found.message and found.severity == severity


@pytest.mark.parametrize(
    ("target", "provider"), [("onnxruntime", runtimes.CUDA), ("tensorrt", runtimes.TENSORRT)]
)
def test_a_gpu_provider_is_used_where_there_is_one(tmp_path, target, provider):
    if provider not in onnxruntime.get_available_providers() or not torch.cuda.is_available():
        pytest.skip(f"needs {provider} and a GPU")
    model, x = nn.Conv2d(3, 4, 3).cuda(), torch.randn(2, 3, 8, 8).cuda()
    report = exportable.export(
        model, x, tmp_path / "m.onnx", target=target, dynamic_axes={"input": BATCH}
    )
    assert report.ok and provider in report.runtime


def test_a_clean_graph_has_no_known_blocker_and_is_not_called_verified(stock, codes):
    model = Apply(lambda x: F.interpolate(x, scale_factor=2, mode="bicubic").flatten(1).topk(9)[1])
    x = torch.randn(1, 2, 8, 8)
    report = exportable.verify(
        model, stock(model, (x,), BATCH), x, target="tensorrt", provider="cpu"
    )
    assert report.ok and not codes(report)
    assert "no known blocker" in str(report) and "verified" not in str(report)
    assert "TensorRT has not run this graph" in str(report)


def graph(signature, body, opset=20):
    header = f'<ir_version: 9, opset_import: ["": {opset}]>'
    return onnx.parser.parse_model(f"{header} g {signature} {{ {body} }}")


def checked(proto, size=1):
    feed = {
        port.name: np.ones([n if isinstance(n, int) else size for n in port.shape], port.dtype)
        for port in graphs.inputs(reading.read(proto))
    }
    return {f.code.removeprefix("tensorrt-") for f in limits.check(proto, feed)}


@pytest.mark.parametrize(("size", "found"), [(3840, {"growing-topk"}), (3841, {"topk"})])
def test_topk_with_a_computed_k_is_measured(size, found):
    proto = graph("(float[n] x) => (float[n] y)", "k = Shape(x) y, i = TopK(x, k)")
    assert checked(proto, size) == found


@pytest.mark.parametrize(("size", "found"), [(5000, set()), (5001, {"nms"})])
def test_nms_boxes_are_counted(size, found):
    signature = "(float[1, n, 4] b, float[1, 1, n] s) => (int64[m, 3] y)"
    proto = graph(signature, "y = NonMaxSuppression(b, s)")
    assert checked(proto, size) == {"data-dependent-shape"} | found


@pytest.mark.parametrize(
    ("code", "shape", "body"),
    [
        ("operator", "2, 2", "y = Det(x)"),
        ("operator", "2", "s = SequenceConstruct(x) y = ConcatFromSequence<axis = 0>(s)"),
        ("option", "1, 1, 4, 4", "y, i = MaxPool<kernel_shape = [2, 2]>(x)"),
        (None, "1, 1, 2, 2", "y = GridSample(x, x)"),
        ("rank", "1, 1, 1, 1, 1, 1, 1, 1, 2", "y = Relu(x)"),
        (None, "1, 1, 1, 1, 1, 1, 1, 2", "y = Relu(x)"),
        ("float64", "2", "d = Cast<to = 11>(x) y = Cast<to = 1>(d)"),
        ("data-dependent-shape", "2", "i = NonZero(x) y = Cast<to = 1>(i)"),
        (None, "n", "s = Shape(x) y = Reshape(x, s)"),
        ("computed-pad", "2", "s = Shape(x) p = Concat<axis = 0>(s, s) y = Pad(x, p)"),
        (None, "n", "s = Shape(x) p = Concat<axis = 0>(s, s) y = Pad(x, p)"),
        ("instance-norm", "1, 1, n",
         "c = Constant<value = float[1] {1}>() y = InstanceNormalization(x, c, c)"),
        (None, "n, 1, 4",
         "c = Constant<value = float[1] {1}>() y = InstanceNormalization(x, c, c)"),
    ],
)  # fmt: skip
def test_each_rule(code, shape, body):
    assert checked(graph(f"(float[{shape}] x) => (float[] y)", body)) == {code} - {None}


def test_the_opset_is_checked():
    assert checked(graph("(float[1] x) => (float[1] y)", "y = Relu(x)", opset=8)) == {"opset"}


class Shrink(nn.Module):
    def forward(self, x):
        return F.interpolate(x, size=(4, 4), mode="bilinear", antialias=True)


class Squeeze(nn.Module):
    def forward(self, x):
        return x.squeeze(0)


def test_dynamos_nodes_are_traced_to_their_line(stock):
    model, x = nn.Sequential(nn.ReLU(), Shrink()), torch.randn(1, 1, 8, 8)
    report = exportable.verify(model, stock(model, (x,), dynamo=True), x, target="tensorrt")
    [finding] = [f for f in report.findings if f.code == "tensorrt-option"]
    assert not report.ok
    assert "Resize with antialiasing" in finding.message and "from module 1" in finding.message
    assert finding.location == f"{__file__}:{inspect.getsourcelines(Shrink.forward)[1] + 1}"


def test_the_tracers_nodes_are_traced_to_their_module(stock):
    model, x = nn.Sequential(nn.Sequential(Squeeze(), Squeeze())), torch.randn(2, 3)
    report = exportable.verify(model, stock(model, (x,), BATCH), x, target="tensorrt")
    [finding] = [f for f in report.findings if f.code == "tensorrt-if"]
    assert "from module 0.0" in finding.message
