"""The command, end to end, with weights from Hugging Face."""

import json
import subprocess
import sys

import onnxruntime
import pytest
import torch

NAME = "resnet18.a1_in1k"


@pytest.mark.network
def test_a_pretrained_model_exports_and_classifies_as_it_did(tmp_path):
    timm = pytest.importorskip("timm")
    path = tmp_path / "resnet.onnx"
    options = ["--pretrained", "--dynamic", "batch,height,width", "--json", "-o", path]
    command = [sys.executable, "-m", "exportable", "export", f"timm:{NAME}", *options]
    report = json.loads(subprocess.check_output(command))
    assert report["ok"] and report["weights"] == "pretrained" and not report["findings"]

    session, x = onnxruntime.InferenceSession(path), torch.randn(3, 3, 181, 250)
    (logits,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    expected = timm.create_model(NAME, pretrained=True).eval()(x)
    torch.testing.assert_close(torch.from_numpy(logits), expected, rtol=0, atol=1e-3)
