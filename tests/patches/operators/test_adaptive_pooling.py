import pytest
import torch
import torch.nn.functional as F

from support import BATCH, IMAGE, Apply, assert_exports

EXAMPLE = (2, 3, 9, 12)
OTHERS = [(1, 3, 1, 1), (1, 3, 2, 5), (3, 3, 13, 10), (2, 3, 20, 7)]

ADAPTIVE = {
    "avg 1d": lambda x: F.adaptive_avg_pool1d(x.flatten(2), 5),
    "avg 2d": lambda x: F.adaptive_avg_pool2d(x, 3),
    "avg 2d, None": lambda x: F.adaptive_avg_pool2d(x, (None, 1)),
    "avg 2d, no batch": lambda x: F.adaptive_avg_pool2d(x[0], 1),
    "avg 3d": lambda x: F.adaptive_avg_pool3d(x[:, None], (2, 1, 7)),
    "max 1d": lambda x: torch.adaptive_max_pool1d(x.flatten(2), 5),
    "max 2d": lambda x: F.adaptive_max_pool2d(x, (3, 4)),
    "max 2d, global": lambda x: F.adaptive_max_pool2d(x, 1),
    "max 2d, ties": lambda x: F.adaptive_max_pool2d(x.round(), (1, 5), return_indices=True),
    "max 3d, no batch": lambda x: F.adaptive_max_pool3d(x, (None, 1, 5)),
}


def test_adaptive_pooling_at_any_size(check):
    variants = ADAPTIVE | {
        "to a computed size": lambda x: F.adaptive_avg_pool2d(x, (x.shape[3] // 2 + 1, 2)),
        "infinite": lambda x: F.adaptive_avg_pool2d(1 / x.round().abs(), (None, 9)),
    }
    check(variants, EXAMPLE, IMAGE, OTHERS)


def test_adaptive_pooling_at_a_fixed_size(check):
    check(ADAPTIVE, (2, 3, 8, 11))


def test_adaptive_pooling_at_opset_11():
    model = Apply(ADAPTIVE["avg 2d"])
    assert_exports(model, EXAMPLE, "tracer", IMAGE, OTHERS, opset=11)


@pytest.mark.parametrize("dynamic", [None, BATCH])
def test_even_pooling_needs_no_patch(assert_stock, dynamic):
    def pools(x):
        return F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, 3), F.max_pool2d(x, 2)

    assert_stock(pools, EXAMPLE, dynamic)
