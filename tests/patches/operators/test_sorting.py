import torch

from support import SEQUENCE

SORTS = {
    "stable": lambda x: torch.sort(x.round(), stable=True, dim=1, descending=True),
    "argsort of a mask": lambda x: (x > 0).argsort(dim=0, stable=True),
    "searchsorted": lambda x: torch.searchsorted(x.round().sort().values, x.round(), side="right"),
    "isin": lambda x: torch.isin(x.long(), x[0].long() + 1),
    "runs": lambda x: torch.unique_consecutive(x > 0, return_inverse=True, return_counts=True),
    "mode": lambda x: x.round().mode(1).values,
    "nonzero_static": lambda x: torch.nonzero_static(x > 0.5, size=6),
    "histogram": lambda x: torch.histogram(x, torch.tensor([-1.0, 0.0, 0.3, 2.0])).hist,
    "histc": lambda x: torch.histc(x, 4, -1, 1),
}


def test_sorts_and_searches(check):
    check(SORTS, (3, 5), SEQUENCE, [(1, 1), (40, 37)], diagnose=False)
