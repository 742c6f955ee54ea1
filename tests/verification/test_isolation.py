"""A verification can be stopped, and other threads see nothing of it."""

import random
import signal
import threading

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import exportable
from exportable.verification import bounds, runtimes
from support import Apply

ENDLESS = """t = Constant<value=bool{1}>()
    y = Loop("", t, x) <body = b (int64 i, bool c, float[n] v) => (bool d, float[n] w) {
        d = Identity(c) w = %s }>"""


def saved(tmp_path, step):
    header = '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y)'
    onnx.save(onnx.parser.parse_model(f"{header} {{ {ENDLESS % step} }}"), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def graph_threads():
    return [thread for thread in threading.enumerate() if thread.name == "exportable-graph"]


def test_an_endless_graph_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(runtimes, "_SECONDS", 0.1)
    report = exportable.verify(nn.Identity(), saved(tmp_path, "Identity(v)"), torch.randn(8))
    [trial] = report.trials
    assert trial.status == "error" and "may never end" in trial.detail
    assert [finding.code for finding in report.findings] == ["run-error"]
    assert not graph_threads()


def test_a_graph_that_takes_all_memory_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(bounds, "spare_bytes", lambda: 2**24)
    report = exportable.verify(
        nn.Identity(), saved(tmp_path, "Concat<axis=0>(v, v)"), torch.ones(8)
    )
    [trial] = report.trials
    assert trial.status == "error" and "needs more memory" in trial.detail


def test_ctrl_c_stops_a_graph(tmp_path, monkeypatch):
    run = runtimes._Session.run

    def interrupted(self, feed):
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        return run(self, feed)

    monkeypatch.setattr(runtimes._Session, "run", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            exportable.verify(nn.Identity(), saved(tmp_path, "Identity(v)"), torch.randn(8))
    finally:
        signal.signal(signal.SIGINT, before)
    assert not graph_threads()


def test_another_thread_draws_what_it_would_have_drawn(stock):
    drawn, active = [], []

    def draw():
        drawn.append((torch.rand(1).item(), random.random(), np.random.rand()))

    def noisy(x):
        if active:  # the other thread gets its turn in the middle of each run
            thread = threading.Thread(target=draw)
            thread.start()
            thread.join()
        return x + torch.randn_like(x) + F.dropout(x, training=True) + torch.rand(3)

    def reseed():
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(5)

    x = torch.randn(2, 3)
    path = stock(Apply(noisy), (x,))
    active.append(True)
    reseed()
    assert exportable.verify(Apply(noisy), path, (x,)).ok
    seen = drawn.copy()
    drawn.clear()
    reseed()
    for _ in seen:
        draw()
    assert len(seen) > 5 and seen == drawn
