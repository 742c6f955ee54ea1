"""Export a model and judge the graph in onnxruntime, with none of the product's own checks."""

import collections
import contextlib
import copy
import functools
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import exportable

#: Where `export` puts the model and the example. `pytest --device` sets it.
DEVICE = "cpu"

BATCH = {0: "batch"}
SEQUENCE = {0: "batch", 1: "length"}
IMAGE = {0: "batch", 2: "height", 3: "width"}
VOLUME = {0: "batch", 2: "depth", 3: "height", 4: "width"}


class Apply(torch.nn.Module):
    """A function as a model."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, *inputs):
        return self.function(*inputs)


class Listed(torch.nn.Module):
    """A model given its inputs as one tuple. Dynamo can't name the axes of `*inputs`."""

    def __init__(self, model):
        super().__init__()
        self.model = model
        self.training = model.training

    def forward(self, inputs):
        return self.model(*inputs)


def leaves(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]


def tensors(inputs):
    """Inputs given as a tensor, a shape, or a list of either. A shape gets random values."""
    inputs = inputs if isinstance(inputs, list) else [inputs]
    return tuple(x if isinstance(x, torch.Tensor) else torch.randn(x) for x in inputs)


@torch.no_grad()
def randomized(model):
    """`model` in eval mode, with position tables and constant parameters made to matter."""
    for name, parameter in model.named_parameters():
        if "rel_pos" in name or "relative_position" in name:
            parameter.normal_(0, 0.5)
        elif parameter.numel() and parameter.min() == parameter.max():
            parameter.add_(torch.randn_like(parameter) / 10)
    return model.eval()


class Graph:
    """An exported graph: `proto`, operator counts in `ops`, and the `applied` patches."""

    def __init__(self, proto, applied=None):
        self.proto = proto
        self.applied = applied
        self.ops = collections.Counter(node.op_type for node in proto.graph.node)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        self.session = onnxruntime.InferenceSession(
            proto.SerializeToString(), options, ["CPUExecutionProvider"]
        )

    def __call__(self, *inputs):
        names = [i.name for i in self.session.get_inputs()]  # torch 2.9 may add a suffix
        feed = {n: inputs[int(n.removeprefix("input").partition("_")[0])].numpy() for n in names}
        return self.session.run(None, feed)

    def assert_matches(self, model, inputs, tolerance=1e-4):
        """`tolerance` is relative to the largest magnitude in each output."""
        inputs = tensors(inputs)
        with torch.no_grad():
            expected = [y.numpy() for y in leaves(model(*(x.clone() for x in inputs)))]
        got = self(*inputs)
        assert [y.shape for y in got] == [y.shape for y in expected]
        for a, b in zip(got, expected, strict=True):
            scale = np.abs(b[np.isfinite(b)].astype(np.float64)).max(initial=1e-30)
            np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale)


def on_device(model, example):
    """Copies on `DEVICE`. Skips the test if the unpatched model can't run there."""
    if DEVICE == "cpu":
        return model, example
    example = tuple(x.to(DEVICE) for x in example)
    try:
        copy.deepcopy(model).to(DEVICE)(*(x.clone() for x in example))
    except (RuntimeError, TypeError) as error:
        pytest.skip(f"the model itself does not run on {DEVICE}: {error}")
    return copy.deepcopy(model).to(DEVICE), example


def export(
    model, example, exporter, dynamic=None, *, patch=True, opset=None, dims=False, **options
):
    """Export inside `exportable.patched(model, **options)`, failing on any ExportWarning.

    `dynamic` is one `{axis: name}` for all inputs, or a list with one for each. `dims` passes it
    as `dynamic_shapes`. With `patch=False` this is the stock exporter.
    """
    model, example = on_device(model, tensors(example))
    names = [f"input{i}" for i in range(len(example))]
    axes = dynamic if isinstance(dynamic, list) else [dynamic] * len(example)
    keywords = {}
    listed = dynamic and exporter == "dynamo" and isinstance(model, Apply)
    copies = tuple(x.clone() for x in example)
    if dynamic and dims and exporter == "dynamo":
        shapes = tuple(a and dict.fromkeys(a, torch.export.Dim.DYNAMIC) for a in axes)
        keywords["dynamic_shapes"] = (shapes,) if listed else shapes
    elif listed:
        keywords["dynamic_shapes"] = (tuple(axes),)
    elif dynamic:
        keywords["dynamic_axes"] = {name: a for name, a in zip(names, axes, strict=True) if a}
    context = exportable.patched(model, **options) if patch else contextlib.nullcontext()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        path = Path(folder, "model.onnx")
        with context as applied:
            torch.onnx.export(
                Listed(model) if listed else model,
                (copies,) if listed else copies,
                path,
                input_names=names,
                dynamo=exporter == "dynamo",
                opset_version=opset,
                verbose=False,
                **keywords,
            )
        proto = onnx.load(path)
    warned = [str(w.message) for w in caught if w.category is exportable.ExportWarning]
    assert not warned, warned
    return Graph(proto, applied)


def assert_exports(model, example, exporter, dynamic=None, others=(), tolerance=1e-4, **options):
    """Export `model`, and compare the graph with an untouched copy at `example` and `others`."""
    reference = copy.deepcopy(model.eval())
    graph = export(model, example, exporter, dynamic, **options)
    for inputs in (example, *others):
        graph.assert_matches(reference, inputs, tolerance)
    return graph


def reuse_dynamos_tables():
    """Build dynamo's tables of operators once. Each export would spend half a second on them."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    build = functools.cache(ONNXRegistry.from_torchlib)

    def from_torchlib(*args, **kwargs):
        registry = copy.copy(build(*args, **kwargs))
        registry.functions = {op: list(forms) for op, forms in registry.functions.items()}
        return registry

    ONNXRegistry.from_torchlib = staticmethod(from_torchlib)
