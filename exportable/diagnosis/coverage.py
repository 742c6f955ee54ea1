"""Try each side of each If, and each Loop at one, two and more turns, or say that none could."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

import torch

from exportable.arguments.space import Sizes
from exportable.findings import Finding
from exportable.passes import reading
from exportable.verification import paths, runtimes
from exportable.verification.audit import Audit
from exportable.verification.report import Trial

#: Values to try: the example's times a gain, plus so many times their largest magnitude.
_VALUES = ((-1, 0), (0.1, 0), (3, 0), (1, 1), (1, -1), (0.003, 0), (30, 0), (0.3, 0), (0.03, 0))
_MOST_SECONDS = 20
_REMEDY = "to try it, pass an input that leads there in examples=, or its sizes in shapes="


def other_ways(audit: Audit) -> Iterator[Trial]:
    """A trial for each input that takes a new way. The ways that none takes become notes."""
    if not audit.has_ways:
        return
    model = reading.read(audit.graph)
    judge, deadline = audit.judge, time.monotonic() + _MOST_SECONDS
    try:
        counter = paths.Counter(model.clone() if model is audit.graph else model)
    except Exception as error:
        message = f"which branches the trials took is not known: {runtimes.brief(error)}"
        audit.report.findings.append(Finding("untried-path", message, severity="note"))
        return
    left = set(counter.ways)
    for label, sizes, values in _inputs(audit):
        if not left or time.monotonic() > deadline:
            break
        try:
            new = left & counter.taken(judge.binding.feed(values), judge.reference.seconds)
        except Exception:  # as at a size that the model does not take either
            continue
        if new and label:
            args, kwargs = judge.example.call(values)
            trial = judge.repeat(Trial("ok", label, sizes=sizes, args=args, kwargs=kwargs))
            if trial.status == "rejected":
                continue
            yield trial
        left -= new
    missed = (way for way in counter.ways if way in left)
    for (operator, file, line), ways in itertools.groupby(missed, lambda way: way[:3]):
        names = " or ".join(way.name for way in ways)
        what = f"made this condition {names}" if operator == "If" else f"ran this loop for {names}"
        finding = Finding("untried-path", f"no trial {what}", file, line, _REMEDY, "note")
        audit.report.findings.append(finding)


def _inputs(audit: Audit) -> Iterator[tuple[str, Sizes, list[Any]]]:
    """Labels, sizes and values. Those without a label have been compared already."""
    example, axes = audit.judge.example, audit.judge.axes
    for given in (example, *audit.call.others):
        yield "", axes, given.values
    for sizes in _sizes(audit):
        label = ", ".join(f"{name}={n}" for name, n in sizes.items() if n != axes[name])
        yield label, sizes, example.resized(audit.judge.binding.shapes(sizes, follow=True))
    for gain, shift in _VALUES:
        label = (
            f"values times {gain}" if not shift else f"values moved {'up' if shift > 0 else 'down'}"
        )
        yield label, axes, [_moved(x, gain, shift) for x in example.values]


def _sizes(audit: Audit) -> Iterator[Sizes]:
    axes, space = audit.judge.axes, audit.judge.binding.space
    tried = [trial.sizes for trial in audit.report.trials if trial.status == "ok"]
    near = (
        axes | {name: space.ranges[name].nearest(other)}
        for name, size in axes.items()
        for other in (1, 2, 3, size // 2, 2 * size, 3 * size)
    )
    distinct = {tuple(sorted(sizes.items())): sizes for sizes in (*tried, *near) if sizes != axes}
    return (sizes for sizes in distinct.values() if sizes in tried or audit.cost.allows(sizes))


def _moved(x: Any, gain: float, shift: float) -> Any:
    if not isinstance(x, torch.Tensor) or not x.is_floating_point() or not x.numel():
        return x
    return x.detach() * gain + shift * x.detach().abs().max()
