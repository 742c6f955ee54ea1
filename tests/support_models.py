"""What the tests of several libraries' MViT and Swin have in common."""

import pytest
import torch

import exportable
from support import IMAGE, VOLUME, assert_exports, randomized

CONTROL_FLOW = {"If", "ScatterND"}


def lively(model):
    """Fresh linear layers are so small that attention would hardly reach the output."""
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            torch.nn.init.normal_(module.weight, std=module.in_features**-0.5)
    return randomized(model)


def assert_same_when_patched(model, shape, patch, target="onnxruntime"):
    x = torch.randn(shape)
    expected = model(x)
    with exportable.patched(model, target=target) as applied:
        torch.testing.assert_close(model(x), expected, rtol=1e-4, atol=1e-4)
    assert patch in applied.patches


# Smaller than a window, equal to it and one more, on each axis, after a stride of 2.
PLANES = [(1, 3, 6, 22), (3, 3, 8, 8), (1, 3, 10, 8), (1, 3, 34, 4)]
CLIPS = [(1, 3, 2, 6, 22), (3, 3, 4, 8, 8), (1, 3, 7, 11, 4)]


def example_for(others):
    return (2, 3, 20, 24) if others is PLANES else (2, 3, 12, 20, 24)


def assert_one_graph_serves_every_size(name, build, others, exporter):
    axes = IMAGE if others is PLANES else VOLUME
    graph = assert_exports(
        randomized(build()), example_for(others), exporter, axes, others, diagnose=False
    )
    assert any(patch.startswith(f"{name.split()[0]}.") for patch in graph.applied.patches)
    assert not graph.ops["ScatterND"] and "monai.swin_unetr.block" not in graph.applied.patches


def assert_a_static_graph_computes_no_sizes(build, others, exporter):
    graph = assert_exports(randomized(build()), example_for(others), exporter)
    assert not graph.ops.keys() & {"Shape", "If", "ScatterND"}


#: For a test whose run under dynamo takes long.
EXPORTERS = ["tracer", pytest.param("dynamo", marks=pytest.mark.slow)]


class Picked(torch.nn.Module):
    """A model of transformers, with some of its outputs as a tuple."""

    def __init__(self, model, *keys):
        super().__init__()
        self.model, self.keys = model, keys or ("last_hidden_state",)

    def forward(self, x):
        output = self.model(x)
        return tuple(output[key] for key in self.keys)
