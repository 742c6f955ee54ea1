import pytest
import torch
import torch.nn.functional as F

from support import IMAGE

EXAMPLE = (2, 2, 8, 12)
OTHERS = [(1, 2, 2, 3), (1, 2, 7, 9), (3, 2, 13, 10), (1, 2, 5, 5), (1, 2, 31, 50)]


def test_grids(check):
    def grid(x, corners):
        return F.affine_grid(x.mean((2, 3))[:, :, None] + torch.eye(2, 3), x.shape, corners)

    variants = {
        "steps": lambda x: torch.linspace(-1, 1, x.shape[2]),
        "ends": lambda x: torch.linspace(0.5, x.shape[3] - 0.5, steps=x.shape[3]),
        "integers": lambda x: torch.linspace(0, x.shape[3] - 1, 7, dtype=torch.long),
        "truncated": lambda x: torch.linspace(0, x.shape[3] - 1, 7).long(),
        "double": lambda x: torch.linspace(0, 0.1, x.shape[2], dtype=torch.float64),
        "one step": lambda x: x + torch.linspace(3, 4, 1),
        "log": lambda x: torch.logspace(0, 2, x.shape[2], base=3),
        "affine": lambda x: grid(x, False),
        "affine, corners": lambda x: grid(x, True),
        "affine 3d": lambda x: F.affine_grid(
            x.mean() + torch.eye(3, 4)[None], (1, 1, 2, *x.shape[2:]), False
        ),
    }
    check(variants, EXAMPLE, IMAGE, [(1, 2, 1, n) for n in range(1, 40)] + OTHERS)


@pytest.mark.parametrize("exporter", ["tracer"])
def test_a_window_of_one_sample(check):
    windows = {str(p): lambda x, p=p: x * torch.hann_window(x.shape[3], p) for p in (False, True)}
    check(windows, EXAMPLE, IMAGE, [(1, 2, 3, 1), (1, 2, 3, 7)])
