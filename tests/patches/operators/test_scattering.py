import pytest
import torch

import exportable
from support import IMAGE, Apply, export

EXAMPLE = (2, 4, 8, 12)
OTHERS = [(1, 4, 1, 2), (3, 4, 13, 40)]


def pairs(x, axis):
    return torch.arange(x.shape[axis], device=x.device) // 2


def into_a_view(x):
    y = x * 2
    y[:, :2].index_add_(3, pairs(x, 3), x[:, 2:])
    return y


def test_indices_that_occur_twice(check):
    variants = {
        "function": lambda x: torch.index_add(x, 2, pairs(x, 2), x.sin(), alpha=3),
        "in place": lambda x: torch.zeros_like(x).index_add_(-1, pairs(x, 3), x),
        "into a view": into_a_view,
        "put": lambda x: x[0, 0].T.clone().index_put_((pairs(x, 3),), x[0, 1].T, accumulate=True),
        "mean": lambda x: x.scatter_reduce(3, pairs(x, 3).expand_as(x), x.sin(), "mean"),
        "mean of the others": lambda x: (x * 2).scatter_reduce_(
            3, pairs(x, 3).expand_as(x), x.sin(), reduce="mean", include_self=False
        ),
    }
    check(variants, EXAMPLE, IMAGE, OTHERS)


def test_an_opset_that_cannot_accumulate_is_reported():
    with pytest.raises(exportable.ExportError, match=r"test_scattering.py:\d+: .*opset 16"):
        export(Apply(into_a_view), EXAMPLE, "tracer", opset=13, diagnose=False, strict=True)


def test_reductions_by_index(check):
    def cells(x):
        return (x[:, 0, 0] > 0).long()

    def start(x):
        return x.new_full((3, x.shape[3]), 9.0)

    reductions = {
        "without self": lambda x: start(x).scatter_reduce_(
            0, cells(x), x[:, 1, 0], "amin", include_self=False
        ),
        "scatter": lambda x: start(x).scatter(0, cells(x), 2.0, reduce="multiply"),
        "index_reduce": lambda x: start(x).index_reduce(0, cells(x)[:, 0], x[:, 1, 0], "prod"),
        "put": lambda x: start(x).put(cells(x) - 1, x[:, 1, 0], accumulate=True),
    }
    check(reductions, EXAMPLE, IMAGE, OTHERS, diagnose=False)
