"""The public window functions against plain slicing, across the edges of a window."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from exportable import ops
from support import Apply, export

LAYOUTS = {"2d": ((3, 4), (1, 2)), "3d": ((2, 3, 2), (1, 1, 0))}


def edges(window):
    """Every combination of: 1, just under, at and just over a window, and past two."""
    return itertools.product(*(sorted({1, n - 1, n, n + 1, 2 * n + 1}) for n in window))


def cut(x, window):
    """Windows in order, one slice at a time, from a map padded with zeros."""
    sizes = x.shape[1:-1]
    pads = [p for n, w in zip(sizes[::-1], window[::-1], strict=True) for p in (0, -n % w)]
    x = F.pad(x, (0, 0, *pads))
    spans = [[slice(i, i + w) for i in range(0, n, w)] for n, w in zip(sizes, window, strict=True)]
    return torch.stack([item[box] for item in x for box in itertools.product(*spans)])


def mask(sizes, window, shift):
    """Tokens may attend to each other if the roll wrapped them along the same axes."""
    padded = [n + -n % w for n, w in zip(sizes, window, strict=True)]
    places = torch.stack(torch.meshgrid(*map(torch.arange, padded), indexing="ij"), -1)
    wrapped = (places < torch.tensor(shift)).roll([-s for s in shift], [*range(len(sizes))])
    labels = cut(wrapped[None].float(), window).flatten(1, -2)
    return (labels[:, :, None] != labels[:, None]).any(-1) * -100.0


@pytest.mark.parametrize("name", LAYOUTS)
def test_one_graph_is_right_across_the_edges(name, exporter):
    window, shift = LAYOUTS[name]

    def everything(x):
        sizes = x.shape[1:-1]
        windows, padded = ops.padded_window_partition(x, window)
        whole = ops.window_reverse(windows, window, *padded)
        back = ops.padded_window_reverse(windows * 2, window, padded, sizes)
        regions = ops.shifted_window_mask(sizes, window, shift)
        return windows, ops.window_partition(whole, window), back, regions

    def expected(x):
        return cut(x, window), cut(x, window), x * 2, mask(x.shape[1:-1], window, shift)

    axes = {axis: f"axis{axis}" for axis in range(len(window) + 1)}
    example = (2, *(2 * n + 1 for n in window), 2)
    graph = export(Apply(everything), example, exporter, axes, patch=False)
    assert not graph.ops["ScatterND"] and not graph.ops["If"]
    for i, sizes in enumerate(edges(window)):
        x = torch.randn(1 + i % 3, *sizes, 2)
        torch.testing.assert_close(everything(x), expected(x), rtol=0, atol=0)
        graph.assert_matches(expected, x, 0)


def test_bad_windows_are_named():
    with pytest.raises(ValueError, match="no whole number"):
        ops.window_partition(torch.ones(1, 5, 4, 1), 4)
    with pytest.raises(ValueError, match="2 spatial axes"):
        ops.window_partition(torch.ones(1, 4, 4, 1), (2, 2, 2))
    with pytest.raises(ValueError, match="smaller than window_size"):
        ops.shifted_window_mask((8, 8), 4, 4)
