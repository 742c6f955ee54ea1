import torch

from support import SEQUENCE


def with_diagonal_written(x):
    y = x.clone()
    y.diagonal(1).mul_(3)
    return y


def frames(x):
    row, step = x.stride()
    return x.as_strided((x.shape[0], x.shape[1] - 1, 2), (row, step, step))


def test_views_by_strides(check, exporter):
    views = {"diagonal_scatter": lambda x: x.diagonal_scatter(x.diagonal(-1) + 1, -1)}
    if exporter == "tracer":
        views |= {
            "beside an inf": lambda x: x.masked_fill(x > 1, torch.inf).diagonal(-1),
            "write": with_diagonal_written,
            "as_strided": frames,
        }
    check(views, (4, 6), SEQUENCE, [(7, 3), (2, 9)], diagnose=False)
