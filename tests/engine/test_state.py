"""The model and the process are left as they were, and our cost follows what forward runs."""

import collections
import contextlib
import copy
import functools
import io
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import exportable
from exportable.engine.reach import Reach
from exportable.engine.state import preserved


class Touchy(collections.OrderedDict):
    """A registry that must not be woken."""

    def refuse(self, *args):
        raise AssertionError("a method of an object that was only found has run")

    copy = keys = values = items = __iter__ = __len__ = __getattr__ = __eq__ = refuse
    __class__ = property(refuse)


REGISTRY = Touchy(a=len)


def download():
    raise NotImplementedError


class Hub(nn.Linear):
    def forward(self, x):
        return self.step(x).to(x.dtype) if x is not REGISTRY else self.registry

    def step(self, x):
        return F.linear(x, self.weight)

    def to(self, *args):
        return download()

    @classmethod
    def from_pretrained(cls):
        return download()


def test_only_what_forward_names_is_followed_and_nothing_found_is_run(tmp_path):
    model = Hub(2, 2)
    vars(model)["registry"] = Touchy(b=len)
    assert {f.__name__ for f in Reach(model).functions} & {"step", "download"} == {"step"}
    assert exportable.export(model, torch.randn(1, 2), tmp_path / "m.onnx", dynamo=False).ok


class Writes(nn.Module):
    def __init__(self, write):
        super().__init__()
        self.weight, self.write = nn.Parameter(torch.randn(4, 4) * 3), write

    def forward(self, x):
        with torch.no_grad():
            self.write(self)
        return x @ self.weight


@pytest.mark.parametrize(
    "write",
    [
        lambda m: m.weight.mul_(2),
        lambda m: m.weight.data.clamp_(-1, 1),
        lambda m: setattr(m.weight, "data", m.weight.data / 2),
        lambda m: setattr(m, "weight", nn.Parameter(m.weight + 1)),
        lambda m: F.embedding(torch.arange(4), m.weight, max_norm=1.0),
        lambda m: m.weight.requires_grad_(False),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_parameters_that_forward_writes_to_are_put_back(write, tmp_path):
    model, x = Writes(write).eval(), torch.randn(2, 4)
    weight, before = model.weight, model.weight.detach().clone()
    with contextlib.suppress(torch.onnx.OnnxExporterError):
        exportable.export(model, x, tmp_path / "m.onnx", dynamo=False)
    assert model.weight is weight and torch.equal(weight, before) and weight.requires_grad


class Lora(nn.Linear):
    def __init__(self):
        super().__init__(8, 4)
        self.delta, self.merged = nn.Parameter(torch.randn(4, 8)), False

    def train(self, mode=True):
        if self.merged == mode:
            self.weight.data += -self.delta if mode else self.delta
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        return F.linear(x, self.weight if self.merged else self.weight + self.delta, self.bias)


@pytest.mark.parametrize("copied_bytes", [0, 2**30])
def test_an_override_of_train_is_undone(tmp_path, monkeypatch, copied_bytes):
    monkeypatch.setattr("exportable.engine.state._MOST_PARAMETER_BYTES", copied_bytes)
    model = nn.Sequential(Lora(), Lora().eval().requires_grad_(False))
    model[1].forward = lambda x: x
    before = copy.deepcopy(model.state_dict())
    assert exportable.export(model, torch.randn(2, 8), tmp_path / "m.onnx", dynamo=False).ok
    assert [(m.training, m.merged) for m in model] == [(True, False), (False, True)]
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0 if copied_bytes else 1e-6)


def test_lazy_modules_get_their_weights_and_keep_them(tmp_path, exporter):
    model, x = nn.Sequential(nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d()), torch.randn(1, 3, 8, 8)
    report = exportable.export(model, x, tmp_path / "m.onnx", dynamo=exporter == "dynamo")
    assert report.ok and "lazy-modules" in {finding.code for finding in report.findings}
    assert model[1].training and not model[1].running_mean.any()
    assert exportable.verify(model, tmp_path / "m.onnx", x).ok

    model = nn.LazyLinear(2).eval()
    with exportable.patched(model, strict=True):
        torch.onnx.export(model, (x,), io.BytesIO(), dynamo=False)
    assert model(x).shape[-1] == 2


@functools.lru_cache
def ramp(n):
    return torch.arange(n)


class Ramp(nn.Module):
    def forward(self, x):
        return x + ramp(x.shape[0])


def test_overlapping_blocks_share_the_bypass_of_a_cache():
    cached, entered, leave = ramp, threading.Event(), threading.Event()

    def first():
        with preserved(Ramp()):
            entered.set()
            leave.wait()

    thread = threading.Thread(target=first)
    thread.start()
    entered.wait()
    with preserved(Ramp()):
        leave.set()
        thread.join()
        assert ramp is not cached
    assert ramp is cached


def test_an_error_of_ours_is_not_blamed_on_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr("exportable.engine.caches._lock", None)
    with pytest.raises(TypeError, match="context manager"):
        exportable.export(Ramp().eval(), torch.ones(2), tmp_path / "m.onnx")


def test_nested_blocks_each_bring_back_the_weights_that_they_found():
    model = nn.Linear(2, 2)
    first = model.weight.detach().clone()
    with preserved(model):
        with preserved(model):
            model.weight.data += 1
        assert torch.equal(model.weight, first)
        model.weight.data += 2
        with preserved(model):
            model.weight.data += 3
        assert torch.equal(model.weight, first + 2)
    assert torch.equal(model.weight, first)
