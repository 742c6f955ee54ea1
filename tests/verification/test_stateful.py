"""A model that remembers is told so, with its line. One that only caches or counts is not."""

import collections
import inspect
import itertools

import pytest
import torch
from torch import nn

import exportable


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.last, self.cache = 0, None, {}
        self.older = self.old = torch.zeros(2, 3)
        self.queue = collections.deque(maxlen=4)
        self.register_buffer("mean", torch.zeros(3))


class Recurrent(Base):
    def forward(self, x):
        self.calls += 1
        self.last = x.relu()
        y = x + self.old
        self.old = y / 2  # stores
        return y


class SlowAverage(Base):
    def forward(self, x):
        self.mean.data.lerp_(x.mean(0), 3e-4)  # stores
        return x - self.mean


class KeyFrame(Base):
    def forward(self, x):
        if self.last is None:
            self.last = x.clone()  # stores
        return x * self.last


class Delay(Base):
    def forward(self, x):
        y = x + self.older
        self.older, self.old = self.old, x  # stores
        return y


class WarmUp(Base):
    def forward(self, x):
        self.calls += 1  # stores
        return x * (2 if self.calls > 8 else 1)


class Window(Base):
    def forward(self, x):
        self.queue.append(x)  # stores
        return torch.cat(list(self.queue))


class Caches(Base):
    def forward(self, x):
        self.calls += 1
        self.last = x.softmax(1)
        self.mean += 1
        if 3 not in self.cache:
            self.cache[3] = torch.arange(3.0).sin()
        return x * self.cache[3] + torch.rand_like(x)


def verified(stock, build):
    x = torch.randn(2, 3)
    return exportable.verify(build(), stock(build(), (x,)), (x,))


@pytest.mark.parametrize("kind", [Recurrent, SlowAverage, KeyFrame, Delay, WarmUp, Window])
def test_the_line_that_stores_the_state_is_named(stock, kind):
    report = verified(stock, lambda: nn.Sequential(kind()))
    [found] = [f for f in report.findings if f.code == "stateful"]
    lines, first = inspect.getsourcelines(kind)
    assert (found.file, found.severity) == (__file__, "warning")
    assert "# stores" in lines[found.line - first]


def test_caching_counting_and_drawing_are_not_state(stock, codes):
    assert codes(verified(stock, Caches)) == {"random-operator"}


def test_state_that_cannot_be_put_back_is_not_taken_for_float_noise(stock, codes):
    ticks = itertools.count()

    class Clock(nn.Module):
        def forward(self, x):
            return x + next(ticks) / 100

    report = verified(stock, Clock)
    assert not report.ok and "stateful" in codes(report)
    assert "changes from call to call" in report.trials[0].detail
