import torch

from support import SEQUENCE

PRODUCTS = {
    "uneven ellipses": lambda x: torch.einsum("...c,...cd->...d", x, x[0, :, :, None] * x[0, 0]),
    "implicit, with capitals": lambda x: torch.einsum("baC,bAC", [x, x]),
    "summed ellipsis": lambda x: torch.einsum("...c->c", x),
    "sublists": lambda x: torch.einsum(x, [..., 0], x[0], [..., 0], [...]),
    "kron": lambda x: torch.kron(x, x[0]),
    "multi_dot": lambda x: torch.linalg.multi_dot([x[0], x[0].T, x[0]]),
}


def test_products(check):
    check(PRODUCTS, (2, 5, 3), SEQUENCE, [(1, 1, 3), (4, 7, 3)], diagnose=False)
