"""Find the axes that a model lets vary, and compare a graph with it at other sizes."""

import dataclasses
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import nn

from benchmarks.processes import cause
from benchmarks.sweep.subject import Sizes, Subject
from exportable.arguments.labels import Formula

#: The error allowed, relative to the largest magnitude in each output.
TOLERANCE = 1e-3
_MOST_DRAWS = 4
_MULTIPLES = (2, 4, 8, 14, 16, 28, 32, 64)


@dataclasses.dataclass(frozen=True)
class Trial:
    sizes: Sizes
    inputs: dict[str, torch.Tensor]
    outputs: list[torch.Tensor]


def attempt(subject: Subject, model: nn.Module, sizes: Sizes) -> Trial | None:
    """None if the model does not take these sizes."""
    axes = [n for shape in subject.shapes.values() for n in shape if isinstance(n, str)]
    if any(Formula(axis).at(sizes) % 1 for axis in axes):
        return None
    inputs = subject.inputs(sizes)
    try:
        with torch.no_grad():
            outputs = subject.run(model, {name: x.clone() for name, x in inputs.items()})
    except Exception:
        return None
    return Trial(sizes, inputs, outputs)


def _steady(subject: Subject, model: nn.Module, sizes: Sizes) -> Trial | None:
    """Draw the values again if rounding alone moves the model's outputs by much of the tolerance.

    Random weights can blow an input up, or leave two scores of a top-k all but tied.
    """
    for _ in range(_MOST_DRAWS):
        if (trial := attempt(subject, model, sizes)) is None:
            return None
        nudged = {
            name: x * (1 + 3e-7 * torch.randn_like(x)) if x.is_floating_point() else x.clone()
            for name, x in trial.inputs.items()
        }
        with torch.no_grad():
            pairs = zip(subject.run(model, nudged), trial.outputs, strict=True)
        if all(_error(a.numpy(), b.numpy()) < TOLERANCE / 5 for a, b in pairs):
            break
    return trial


def plan(subject: Subject, model: nn.Module) -> tuple[dict[str, dict[int, str]], list[Trial]]:
    """The dynamic axes, and the trials: the example's sizes, larger, smaller, and two mixtures."""
    example = subject.example

    def nearest(names: list[str], factor: float) -> Sizes:
        for size in _candidates(example[names[0]], factor):
            if attempt(subject, model, {**example, **(moved := dict.fromkeys(names, size))}):
                return moved
        return {}

    larger: Sizes = {}
    smaller: Sizes = {}
    for index, name in enumerate(example):
        larger |= nearest([name], 1.4 + 0.1 * index)
        smaller |= nearest([name], 0.5 if name == "batch" else 0.7)
    labels = {name: name for name in larger | smaller}
    sides = [name for name in example if name in ("depth", "height", "width")]
    if sides and not labels.keys() & sides and len({example[name] for name in sides}) == 1:
        larger |= nearest(sides, 1.5)
        smaller |= nearest(sides, 0.7)
        labels |= {name: sides[0] for name in sides if name in larger | smaller}

    ends = (larger, smaller)
    mixtures = [
        {
            name: ends[(i + turn) % 2].get(name, size)
            for i, (name, size) in enumerate(example.items())
        }
        for turn in (0, 1)
    ]
    wanted = [example, example, example | larger, example | smaller, *mixtures]
    wanted = wanted[:2] + [s for i, s in enumerate(wanted) if s not in wanted[:i] and i]
    trials = [trial for sizes in wanted if (trial := _steady(subject, model, sizes))]
    for name in labels:  # a size that works alone may not work with the others
        if all(trial.sizes[name] == example[name] for trial in trials):
            moved = {k: v for k, v in (smaller | larger).items() if labels[k] == labels[name]}
            trials += filter(None, [_steady(subject, model, example | moved)])
    axes = {
        name: {
            axis: labels.get(size, size)
            for axis, size in enumerate(shape)
            if isinstance(size, str) and labels.keys() & Formula(size).names
        }
        for name, shape in subject.shapes.items()
    }
    return axes, trials


def _candidates(size: int, factor: float) -> Iterable[int]:
    """An odd size if possible, and otherwise ever rounder ones."""
    rounded = math.ceil if factor > 1 else math.floor
    sizes = [int(size * factor) | 1, *(rounded(size * factor / m) * m for m in _MULTIPLES)]
    sizes.append(size * 2 if factor > 1 else size // 2)
    return [n for n in dict.fromkeys(sizes) if n != size and 0 < n <= 2 * size]


def signal(trials: list[Trial]) -> float:
    """How far other values move the outputs, in tolerances. Near 1, a pass would prove nothing."""
    pairs = zip(trials[0].outputs, trials[1].outputs, strict=True)
    return max(_error(a.numpy(), b.numpy()) for a, b in pairs) / TOLERANCE


def fault(path: Path, trials: list[Trial]) -> str | None:
    """The first way in which the graph differs from the model."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(path, options)
    except Exception as error:
        return f"does not load: {cause(error)}"
    for trial in trials:
        place = ", ".join(f"{name}={size}" for name, size in trial.sizes.items())
        try:
            feed = {i.name: trial.inputs[i.name].numpy() for i in session.get_inputs()}
            outputs = session.run(None, feed)
        except Exception as error:
            return f"fails at {place}: {cause(error)}"
        if len(outputs) != len(trial.outputs):
            return f"has {len(outputs)} outputs, not {len(trial.outputs)}"
        for index, (ours, theirs) in enumerate(zip(outputs, trial.outputs, strict=True)):
            if not (error_size := _error(ours, theirs.numpy())) <= TOLERANCE:
                return f"output {index} is off by {error_size:.2g} at {place}"
    return None


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return math.inf
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    actual, expected = actual[finite].astype(float), expected[finite].astype(float)
    return float(np.abs(actual - expected).max(initial=0) / np.abs(expected).max(initial=1e-12))
