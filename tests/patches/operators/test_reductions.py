import torch

from support import SEQUENCE

REDUCTIONS = {
    "too few values": lambda x: torch.var(x, 1, correction=2),
    "no axes": lambda x: torch.std_mean(x, correction=0.5, keepdim=True),
    "any of numbers that cancel": lambda x: torch.cat([x, -x], 1).any(1),
    "all over two axes": lambda x: (x > -3).all((0, 1)),
    "aminmax": lambda x: x.aminmax(),
    "cov": torch.cov,
}


def test_reductions(check):
    check(REDUCTIONS, (3, 5), SEQUENCE, [(2, 1), (4, 2), (5, 9)], diagnose=False)
