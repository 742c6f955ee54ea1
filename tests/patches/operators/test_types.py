import torch

from support import SEQUENCE


def whole(x):
    return (x * 9).long()


TYPES = {
    "one minus a mask": lambda x: 1.0 - (x > 0).long(),
    "rsub": lambda x: torch.rsub(whole(x).int(), 0.5),
    "sin": lambda x: whole(x).sin() + torch.exp(x > 0),
    "bitwise": lambda x: (5 | whole(x)) ^ ~whole(x.flip(0)),
    "booleans": lambda x: ((x > 0) + (x < -1)) ^ (x > 1),
    "filled": lambda x: torch.full(x.shape, True) & torch.full_like(x > 0, fill_value=False),
}


def test_booleans_and_integers(check):
    check(TYPES, (2, 5), SEQUENCE, [(4, 7)], diagnose=False)
