import pytest
import torch
import torch.nn.functional as F

from support import IMAGE

EXAMPLE = (2, 4, 8, 12)
OTHERS = [(1, 4, 7, 9), (3, 4, 13, 10), (2, 4, 2, 3)]


def test_meta_tensor(check):
    meta_tensor = pytest.importorskip("monai.data").MetaTensor

    def wrapped(x):
        y = F.relu(meta_tensor(x, affine=torch.eye(4) * 3, meta={"gain": 2}) + 1).chunk(2, 1)[1]
        return y.as_tensor() * y.meta["gain"] * y.affine[0, 0].float()

    check({"wrapped": wrapped}, EXAMPLE, IMAGE, OTHERS)
