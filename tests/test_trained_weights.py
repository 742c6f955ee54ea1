"""The command, end to end, with weights from Hugging Face."""

import json
import subprocess
import sys

import onnxruntime
import pytest
import torch

import exportable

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


@pytest.mark.network
def test_minilm_exports_with_any_batch_and_length(tmp_path, exporter):
    transformers = pytest.importorskip("transformers")
    name, path = "sentence-transformers/all-MiniLM-L6-v2", tmp_path / "minilm.onnx"
    model = ["transformers:AutoModel.from_pretrained", "-a", name]
    inputs = ["-i", "input_ids=2x16:int64:0..30000", "-i", "attention_mask=2x16:int64"]
    options = ["-d", "0=batch,1=length", "--exporter", exporter, "--strict", "--json", "-o", path]
    command = [sys.executable, "-m", "exportable", "export", *model, *inputs, *options]
    report = json.loads(subprocess.check_output(command))
    assert report["ok"] and report["claim"] == {"batch": "any", "length": "any"}

    texts = ["A cat.", "The graph is right at every shape that it claims.", "Yes"]
    batch = transformers.AutoTokenizer.from_pretrained(name)(
        texts, padding=True, return_tensors="pt"
    )
    feed = {key: batch[key].numpy() for key in ("input_ids", "attention_mask")}
    (states,) = onnxruntime.InferenceSession(path).run(["last_hidden_state"], feed)
    expected = transformers.AutoModel.from_pretrained(name)(**batch).last_hidden_state
    torch.testing.assert_close(torch.from_numpy(states), expected, rtol=0, atol=1e-3)


@pytest.mark.network
def test_dinov2_computes_in_float16(tmp_path):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    x, path = torch.randn(1, 3, 224, 224), tmp_path / "dinov2.onnx"
    report = exportable.export(model, (x,), path, dynamo=False, precision="float16")
    assert report.ok and report.float16_share >= 0.95, str(report)
    assert report.precision_cost["last_hidden_state"].cosine > 0.9999
    assert path.stat().st_size < 2.2 * sum(weight.numel() for weight in model.parameters())
