import numpy as np
import pytest
import torch

from support import Apply, export, leaves, tensors


def _agrees(got, expected, tolerance):
    if got.shape != expected.shape or got.dtype != expected.dtype:
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(got, expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-30)
    return np.allclose(got, expected, rtol=0, atol=tolerance * scale, equal_nan=True)


@pytest.fixture
def check(exporter):
    """Export all of `variants`, `{name: function}`, as one graph, and name those that are wrong."""

    def check(variants, example, dynamic=None, others=(), tolerance=1e-4, **options):
        model = Apply(lambda *inputs: [function(*inputs) for function in variants.values()])
        example = list(tensors(example))
        graph = export(model, example, exporter, dynamic, **options)
        wrong = []
        for inputs in map(tensors, (example, *others)):
            outputs = iter(graph(*inputs))
            for name, function in variants.items():
                with torch.no_grad():
                    expected = leaves(function(*(x.clone() for x in inputs)))
                if not all([_agrees(next(outputs), y.numpy(), tolerance) for y in expected]):  # noqa: C419
                    wrong.append(f"{name} at {tuple(inputs[0].shape)}")
        assert not wrong, "; ".join(wrong)
        return graph

    return check


@pytest.fixture
def assert_stock(exporter):
    """Assert that the patches leave the operators of a function's graph as they are."""

    def assert_stock(function, example, dynamic=None):
        stock, patched = (
            export(Apply(function), example, exporter, dynamic, patch=patch).proto.graph.node
            for patch in (False, True)
        )
        assert [(n.op_type, n.attribute) for n in patched] == [
            (n.op_type, n.attribute) for n in stock
        ]

    return assert_stock
