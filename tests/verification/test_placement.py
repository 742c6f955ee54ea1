"""Nodes that the CUDA provider leaves to the CPU. The provider is a mock, over a real session."""

import inspect
from types import SimpleNamespace

import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import exportable
from exportable import ExportError
from exportable.targets import TARGETS
from exportable.verification import placement, runtimes

X = torch.randn(3, 4)


@pytest.fixture
def cuda(monkeypatch):
    """Call it with the operators that the provider is to leave to the CPU."""
    left = set()

    class Session(onnxruntime.InferenceSession):
        def __init__(self, graph, options=None, providers=(), **keywords):
            self.asked = providers[0][0]
            super().__init__(graph, options, [runtimes.CPU], **keywords)

        def get_providers(self):
            return [self.asked]

        def get_provider_graph_assignment_info(self):
            for part in super().get_provider_graph_assignment_info():
                stays = any(node.op_type in left for node in part.get_nodes())
                name = part.ep_name if stays else runtimes.CUDA
                yield SimpleNamespace(ep_name=name, get_nodes=part.get_nodes)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    providers = [runtimes.CUDA, runtimes.CPU]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    return lambda operators: left.update(operators.split())


class Waves(nn.Module):
    def forward(self, x):
        y = sum(torch.atan(x * k) for k in (2, 3))
        y = y.reshape(x.shape[0] * 2, -1)
        return torch.atan(y).relu()


def export(tmp_path, exporter="tracer", **options):
    names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}}
    dynamo = exporter == "dynamo"
    return exportable.export(Waves(), X, tmp_path / "m.onnx", dynamo=dynamo, **names, **options)


def test_nodes_on_the_cpu_are_told_by_line_but_not_those_on_sizes(cuda, tmp_path, exporter):
    cuda("Atan Shape Gather Unsqueeze Squeeze Concat")
    report = export(tmp_path, exporter)
    found = [f for f in report.findings if f.severity != "note"]
    start = inspect.getsourcelines(Waves.forward)[1]
    assert report.ok and runtimes.CUDA in report.runtime and "with warnings" in str(report)
    assert [(f.code, f.file, f.line - start) for f in found] == [
        ("cpu-node", __file__, 1),
        ("cpu-node", __file__, 3),
    ]
    assert all(f.message.startswith("Atan ran on the CPU") for f in found)
    assert ["1 more" in f.message for f in found] == [True, False]


def test_cuda_is_tried_with_a_cpu_build_of_torch(cuda, tmp_path, monkeypatch, capsys):
    loaded = []
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: loaded.append(print("chatter")))
    report = export(tmp_path, target="cuda")
    assert report.ok and runtimes.CUDA in report.runtime and not report.findings, report
    assert loaded and "chatter" not in capsys.readouterr().out


def test_with_no_gpu_the_target_cuda_says_so(tmp_path):
    report = export(tmp_path, target="cuda", provider="cpu")
    assert report.ok and [f.code for f in report.findings] == ["cuda-scope"]


def found(runtime, target):
    graph = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]> g (float[1, 4, 1] x) => (float[] y) { y = DFT(x) }'
    )
    findings = placement.findings(graph, runtime, TARGETS[target], lambda node: ("net.py", 3))
    return [(f.severity, f.line, f"{f.message}: {f.remedy}") for f in findings]


def test_what_cuda_is_known_to_lack_is_told_with_no_gpu():
    cpu = runtimes.Runtime("cpu", list)
    (severity, line, text), _ = found(cpu, "cuda")
    assert (severity, line) == ("warning", 3) and "will leave DFT to the CPU" in text
    assert not found(cpu, "onnxruntime")


def test_unnamed_nodes_new_nodes_and_an_old_onnxruntime():
    gpu = runtimes.Runtime("gpu", list, on_gpu=True, on_cpu=(("", "DFT"), ("fused_1", "Gemm")))
    ours, made = found(gpu, "onnxruntime")
    assert ours[:2] == ("warning", 3) and 'target="cuda"' in ours[2]
    assert made[0] == "note" and "made itself ran on the CPU: Gemm" in made[2]
    [(severity, _, text)] = found(gpu._replace(on_cpu=None), "cuda")
    assert severity == "note" and "does not say which" in text


def test_the_extra_is_not_said_to_bring_tensorrt(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [runtimes.CPU])
    with pytest.raises(ExportError, match="own libraries, which that does not install"):
        runtimes.require("tensorrt", "tensorrt")
