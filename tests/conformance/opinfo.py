"""Export torch's own samples of each operator, and compare the graph with eager results.

`python -m conformance.opinfo [NAME ...]`, from `tests`, measures again and rewrites results.tsv.
"""

import concurrent.futures
import contextlib
import csv
import functools
import io
import itertools
import logging
import multiprocessing
import random
import re
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import exportable
from exportable import passes
from support import reuse_dynamos_tables

TABLE = Path(__file__).with_name("results.tsv")
COLUMNS = ("operator", "dtype", "exporter", "stock", "patched", "changes")
DTYPES = ("float32", "int64", "bool")
EXPORTERS = ("tracer", "dynamo")
SAMPLES = 3

_LEFT_OUT = re.compile(
    "|".join(
        [
            # Private, or with no meaning in a graph
            r"^_[^_]|^torch\.|^native|^unsafe|jiterator|triton|sparse|^masked\.|_copy$|empty|^resize",
            r"^(item|to|equal|allclose|broadcast_shapes|hash_tensor|nextafter)$|^as_strided",
            r"^(bfloat16|cdouble|cfloat|chalf)$",
            # Random
            r"rand|dropout|rrelu|fractional|^(bernoulli|cauchy|exponential|geometric|multinomial)",
            r"^(log_)?normal|^uniform",
            # Training
            r"backward|\.grad|loss|cross_entropy|kl_div",
            # Factorisations, and what is computed from them
            r"svd|eig|qr|lu$|lu_|ldl|chole|lstsq|pinv|householder|rank|cond|linalg\.polar|sqrth",
            r"nuc$|tensorinv|tensorsolve|matrix_exp",
            # Special functions
            r"^special|gamma|^i0|windows\.(kaiser|general)",
        ]
    )
)
#: Their indices must be distinct or their values in order, so their samples can't be made longer.
_ONE_SIZE = re.compile(r"put|index_copy|^scatter$|unpool|searchsorted|bucketize|histogram")
#: Torch does not say which index it gives among equal values.
_TIES = re.compile(r"topk|kthvalue|median|^mode")


@functools.cache
def operators():
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db if not _LEFT_OUT.search(op.full_name)}


class Calls(torch.nn.Module):
    """Calls an operator once for each sample. The samples' tensors are its inputs."""

    def __init__(self, op, samples):
        super().__init__()
        self.call, self.kept = op.op, 1 if _TIES.search(op.full_name) else None
        self.samples = [tree_map_only(torch.Tensor, lambda _: _Input(), s) for s in samples]

    def forward(self, *inputs):
        rest, results = iter(inputs), []
        for first, args, kwargs in tree_map_only(_Input, lambda _: next(rest), self.samples):
            results += tree_leaves(self.call(first, *args, **kwargs))[: self.kept]
        return tuple(torch.view_as_real(y) if y.is_complex() else y for y in results)

    def expected(self, inputs):
        return [y.resolve_neg().numpy() for y in self(*(x.clone() for x in inputs))]


class _Input:
    """Where a sample had a tensor."""


def _tensors(samples):
    return [x.detach().clone() for x in tree_leaves(samples) if isinstance(x, torch.Tensor)]


def _runs(op, sample, inputs):
    with contextlib.suppress(Exception):
        return Calls(op, [sample]).expected(inputs)


def _samples(op, dtype):
    if dtype not in op.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    found = [(s.input, s.args, s.kwargs) for s in op.sample_inputs("cpu", dtype, set_seed=False)]
    random.Random(0).shuffle(found)

    def is_usable(sample):
        inputs = _tensors(sample)
        plain = all(x.numel() and not x.is_complex() for x in inputs)
        return plain and any(x.ndim for x in inputs) and _runs(op, sample, inputs)

    return list(itertools.islice(filter(is_usable, found), SAMPLES))


def _longer(op, sample):
    """The sample's tensors, with all axes of one size longer by 3 if the operator takes that."""
    inputs = _tensors(sample)
    sizes = {n for x in inputs for n in x.shape if n > 1 and not _ONE_SIZE.search(op.full_name)}
    for size in sorted(sizes, reverse=True):
        longer = [_drawn_from(x, [n + 3 * (n == size) for n in x.shape]) for x in inputs]
        results = _runs(op, sample, longer)
        if results and all(np.abs(y.astype(float)).max(initial=0) < 1e6 for y in results):
            return longer
    return inputs


def _drawn_from(x, shape):
    if x.is_floating_point():
        return x.min() + torch.rand(shape, dtype=x.dtype) * (x.max() - x.min())
    return x.flatten()[torch.randint(x.numel(), shape)]


def measure(name, dtype, exporter):
    """A row of the table, or None if torch has no sample for it."""
    op = operators()[name]
    with warnings.catch_warnings(action="ignore"):
        samples = _samples(op, getattr(torch, dtype))
        if not samples:
            return None
        model = Calls(op, samples).eval()
        trials = _tensors(samples), [x for sample in samples for x in _longer(op, sample)]
        with (
            _passes_that_change() as changes,
            exportable.patched(model, diagnose=False, source_fixes=False) as applied,
        ):
            patched = _verdict(model, trials, exporter)
        changes |= {name.removeprefix("operators.") for name in applied.patches}
        is_stock = patched == "right" and not changes
        stock = patched if is_stock else _verdict(model, trials, exporter)
    patches = " ".join(sorted(changes))
    return dict(zip(COLUMNS, (name, dtype, exporter, stock, patched, patches), strict=True))


@contextlib.contextmanager
def _passes_that_change():
    names = set()

    def watched(change):
        def run(*args):
            changed = change(*args)
            names.update([change.__name__] * changed)
            return changed

        return run

    with mock.patch.object(passes, "PASSES", list(map(watched, passes.PASSES))):
        yield names


def _verdict(model, trials, exporter):
    """ "right", "wrong", or "fails" if the graph is not made, does not load or does not run."""
    names = [f"input{i}" for i in range(len(trials[0]))]
    axes = [
        [axis for axis in range(x.ndim) if x.shape[axis] != y.shape[axis]]
        for x, y in zip(*trials, strict=True)
    ]
    example, file = tuple(x.clone() for x in trials[0]), io.BytesIO()
    if exporter == "dynamo":
        shapes = tuple(dict.fromkeys(varying, torch.export.Dim.AUTO) for varying in axes)
        options = {"dynamo": True, "dynamic_shapes": (shapes,) if any(axes) else None}
    else:
        options = {"dynamo": False, "dynamic_axes": dict(zip(names, axes, strict=True))}
    try:
        torch.onnx.export(model, example, file, input_names=names, verbose=False, **options)
        session = onnxruntime.InferenceSession(file.getvalue(), providers=["CPUExecutionProvider"])
        used = [names.index(given.name) for given in session.get_inputs()]
        results = [session.run(None, {names[i]: xs[i].numpy() for i in used}) for xs in trials]
    except Exception:
        return "fails"
    pairs = zip(results, map(model.expected, trials), strict=True)
    return "right" if all(itertools.starmap(_agree, pairs)) else "wrong"


def _agree(got, expected):
    kinds = [[(y.shape, y.dtype) for y in results] for results in (got, expected)]
    return kinds[0] == kinds[1] and all(
        np.allclose(a, b, 2e-3, 2e-3, equal_nan=True) if a.dtype.kind == "f" else (a == b).all()
        for a, b in zip(got, expected, strict=True)
    )


def read_table():
    with TABLE.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def write_table(rows):
    with TABLE.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, delimiter="\t", lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(rows, key=lambda row: [*row.values()]))


def measure_all(cases):
    """The rows of `cases`, from another process: an integer division by zero would end this one."""
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    reuse_dynamos_tables()
    operators()
    pending = list(cases)
    while pending:
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            while pending:
                case = pending.pop(0)
                try:
                    yield from filter(None, [pool.submit(measure, *case).result()])
                except concurrent.futures.BrokenExecutor:
                    yield dict(zip(COLUMNS, (*case, "crashes", "crashes", ""), strict=True))
                    break


def main(names):
    rows = [row for row in read_table() if row["operator"] not in names] if names else []
    for row in measure_all(itertools.product(names or sorted(operators()), DTYPES, EXPORTERS)):
        print(*row.values(), sep="\t", flush=True)
        rows.append(row)
    write_table(rows)


if __name__ == "__main__":
    main(sys.argv[1:])
