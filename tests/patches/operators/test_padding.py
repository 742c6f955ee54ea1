import torch.nn.functional as F

from support import IMAGE


def test_padding_that_also_crops(check):
    pads = {
        "circular": lambda x: F.pad(x, (-1, 2, 1, -2), "circular"),
        "replicate": lambda x: F.pad(x, (2, -4, 0, 1), "replicate"),
    }
    check(pads, (2, 1, 5, 4), IMAGE, [(1, 1, 7, 9)], diagnose=False)
