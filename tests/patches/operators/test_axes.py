import torch

from support import SEQUENCE

AXES = {
    "permute": lambda x: x.permute(-1, 0, -2),
    "flip": lambda x: x.flip(()),
    "squeeze": lambda x: x[:, :, :1].squeeze((0, -1)),
    "scalar": lambda x: x.sum().index_select(0, torch.tensor([0])),
}


def test_ways_to_name_axes(check):
    check(AXES, (2, 5, 3), SEQUENCE, [(4, 7, 3)], diagnose=False)
