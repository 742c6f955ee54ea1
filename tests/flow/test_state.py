import inspect

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import exportable
from exportable.cli.app import app


class Streaming(nn.Module):
    """A buffer that is written in place, a recurrent state that starts as None, and a counter."""

    def __init__(self):
        super().__init__()
        self.conv, self.lstm = nn.Conv1d(2, 2, 4), nn.LSTM(2, 3, batch_first=True)
        self.register_buffer("tail", torch.ones(1, 2, 3))
        self.memory, self.seen = None, 0

    def forward(self, chunk):
        joined = torch.cat([self.tail, chunk], 2)
        self.tail.copy_(joined[..., -3:])
        y, self.memory = self.lstm(self.conv(joined).transpose(1, 2), self.memory)
        self.seen += chunk.shape[2]
        return y + torch.arange(self.seen - chunk.shape[2], self.seen)[:, None] / 10


class Cache:
    keys = None


class Attends(nn.Module):
    def forward(self, x, cache):
        cache.keys = x if cache.keys is None else torch.cat([cache.keys, x], 1)
        return (x @ cache.keys.transpose(1, 2)).softmax(-1) @ cache.keys, cache


def run_in_a_row(path, state, feeds):
    session = onnxruntime.InferenceSession(path)
    names = [port.name for port in session.get_outputs()]
    for feed in feeds:
        outputs = dict(zip(names, session.run(None, feed | state), strict=True))
        state = {name: outputs[f"{name}_out"] for name in state}
        yield outputs[names[0]]


def test_state_on_a_module_becomes_inputs_and_outputs(exporter, tmp_path, codes):
    model, path, x = Streaming().eval(), tmp_path / "m.onnx", torch.randn(1, 2, 5)
    options = {"dynamic_axes": {"chunk": {2: "samples"}}, "dynamo": exporter == "dynamo"}
    report = exportable.export(model, x, path, state=True, **options)
    assert report.ok and not codes(report), report
    assert (model.memory, model.seen, model.tail.min()) == (None, 0, 1)
    assert sum("in a row" in trial.label for trial in report.trials) >= 5
    assert exportable.verify(model, path, x, state=True).ok

    state = {"state_tail": np.ones((1, 2, 3), "f"), "state_seen": np.array(0)}
    state |= dict.fromkeys(("state_memory_0", "state_memory_1"), np.zeros((1, 1, 3), "f"))
    chunks = [torch.randn(1, 2, n) for n in (4, 1, 9)]
    feeds = [{"chunk": chunk.numpy()} for chunk in chunks]
    for chunk, got in zip(chunks, run_in_a_row(path, state, feeds), strict=True):
        np.testing.assert_allclose(got, model(chunk).detach(), atol=1e-5)


def test_a_cache_object_grows_from_nothing(exporter, tmp_path, codes):
    cache, path = Cache(), tmp_path / "m.onnx"
    options = {"dynamic_axes": {"x": {0: "batch", 1: "new"}}, "dynamo": exporter == "dynamo"}
    report = exportable.export(
        Attends(), (torch.randn(2, 3, 4), cache), path, state=True, **options
    )
    assert report.ok and not codes(report), report
    assert cache.keys is None
    assert report.inputs == {"x": ["batch", "new", 4], "state_cache_keys": ["batch", "past", 4]}
    assert list(report.outputs) == ["output", "state_cache_keys_out"]


class FirstCallDiffers(nn.Module):
    last = None

    def forward(self, x):
        change = x * 0 if self.last is None else x - self.last
        self.last = x
        return change


class CountsInAString(nn.Module):
    last, log = torch.zeros(3), ""

    def forward(self, x):
        self.last, self.log = self.last + x, self.log + "."
        return self.last * len(self.log)


class Collects(nn.Module):
    def __init__(self):
        super().__init__()
        self.history = []

    def forward(self, x):
        self.history.append(x)
        return sum(self.history)


def test_a_first_call_that_zeros_cannot_stand_for_is_told(tmp_path, codes):
    report = exportable.export(FirstCallDiffers(), torch.randn(3), tmp_path / "m.onnx", state=True)
    assert report.ok and codes(report) == {"state-start"}


def test_state_that_the_graph_cannot_hold_fails_the_calls_in_a_row(tmp_path, codes):
    report = exportable.export(CountsInAString(), torch.randn(3), tmp_path / "m.onnx", state=True)
    assert not report.ok and "state-lost" in codes(report)
    assert not (tmp_path / "m.onnx").exists()


@pytest.mark.parametrize(
    ("model", "message"), [(Collects(), "history holds other tensors"), (nn.ReLU(), "keeps no")]
)
def test_no_usable_state_is_an_error(model, message, tmp_path):
    with pytest.raises(exportable.ExportError, match=message):
        exportable.export(model, torch.randn(3), tmp_path / "m.onnx", state=True)


@pytest.mark.network
def test_distilgpt2_generates_the_same_tokens_from_its_cache(exporter, tmp_path, codes):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    ids, path = torch.tensor([[464, 2068, 7586, 21831, 18045]]), tmp_path / "gpt2.onnx"
    report = exportable.export(
        model,
        (),
        path,
        {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": True},
        dynamic_axes={"input_ids": {1: "new"}, "attention_mask": {1: "past+new"}},
        dynamo=exporter == "dynamo",
        state=True,
    )
    assert report.ok, report
    names = [name for name in report.inputs if name.startswith("state_")]
    state, tokens = dict.fromkeys(names, np.zeros((1, 12, 0, 64), "f")), ids[0].tolist()

    def feeds():
        for new in [tokens[:], *([None] * 19)]:
            mask = np.ones((1, len(tokens)), np.int64)
            yield {"input_ids": np.array([new or tokens[-1:]]), "attention_mask": mask}

    for logits in run_in_a_row(path, state, feeds()):
        tokens.append(int(logits[0, -1].argmax()))
    expected = model.generate(ids, max_new_tokens=20, min_new_tokens=20, do_sample=False)
    assert tokens == expected[0].tolist() and len(tokens) == 25


def test_the_commands_take_a_flag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header = "import torch\nfrom torch import nn\n"
    (tmp_path / "stream.py").write_text(header + inspect.getsource(Streaming))
    for command in (
        "export stream.py:Streaming -o m.onnx --exporter tracer",
        "verify stream.py:Streaming m.onnx",
    ):
        result = CliRunner().invoke(app, f"{command} -i 1x2x5 --state".split())
        assert result.exit_code == 0 and "in a row" in result.output, result.output


def test_without_the_request_the_user_is_told_of_it(tmp_path):
    report = exportable.export(Streaming(), torch.randn(1, 2, 5), tmp_path / "m.onnx", dynamo=False)
    assert any(f.code == "stateful" and "state=True" in f.remedy for f in report.findings)
