import torch

from support import SEQUENCE


def spoiled(x):
    return x.round().masked_fill(x > 2.7, torch.nan).masked_fill(x < -2, -torch.inf)


def test_scans_of_any_length(check):
    scans = {"cumprod": lambda x: (x / 9 + 1).cumprod_(1)}
    check(scans, (2, 5), SEQUENCE, [(1, 1), (3, 16), (1, 17), (2, 300)], diagnose=False)


def test_scans_of_a_fixed_length(check):
    scans = {
        "cummax": lambda x: spoiled(x).cummax(-1),
        "cummin of integers": lambda x: torch.cummin(x.long()[:, :4], 1),
        "cumprod of a mask": lambda x: (x[:, :4] > -1).cumprod(1),
        "cumsum of a mask": lambda x: (x > 0).cumsum(1),
        "logcumsumexp": lambda x: (x * 200).logcumsumexp(1),
    }
    check(scans, (30, 15), diagnose=False)
