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


def half(x):
    return x.shape[3] // 2


KERNELS = {
    "avg, global": lambda x: F.avg_pool2d(x, x.shape[2:]),
    "avg, rows": lambda x: F.avg_pool2d(x, (1, x.size(3))),
    "avg, ceil": lambda x: F.avg_pool1d(x[:, 0], half(x), 2, 1, True),
    "avg, no pad": lambda x: F.avg_pool1d(x[:, 0], half(x), None, half(x) // 2, True, False),
    "avg, divisor": lambda x: F.avg_pool2d(x, (1, 3), padding=(0, 1), divisor_override=2),
    "avg, no batch": lambda x: F.avg_pool2d(x[0], 2),
    "max, global": lambda x: F.max_pool3d(x[:, None], x.shape[1:]),
    "max, dilated": lambda x: F.max_pool1d(x[:, 0], half(x), 1, 1, 2, ceil_mode=True),
    "max, indices": lambda x: F.max_pool2d(x, (2, half(x)), return_indices=True),
    "lp": lambda x: F.lp_pool2d(x, 2, (x.shape[2], 2)),
}


def test_kernels_from_sizes(check):
    check(KERNELS, EXAMPLE, IMAGE, [(1, 3, 2, 4), (3, 3, 13, 11), (2, 3, 5, 7)])


def test_kernels_from_sizes_that_do_not_vary(check):
    variants = {name: KERNELS[name] for name in ("avg, global", "max, global", "avg, no pad")}
    graph = check(variants, EXAMPLE, BATCH, [(3, 3, 9, 12)])
    assert (graph.ops["AveragePool"], graph.ops["MaxPool"]) == (2, 1)


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt"])
def test_unpooling(check, target):
    variants = {
        "1d": lambda x: F.max_unpool1d(*F.max_pool1d(x[:, 0], 2, return_indices=True), 2),
        "2d": lambda x: F.max_unpool2d(
            *F.max_pool2d(x, 3, 2, 1, return_indices=True), 3, 2, 1, x.shape
        ),
        "3d": lambda x: F.max_unpool3d(
            *F.max_pool3d(x[:, None], 2, return_indices=True), 2, output_size=x.shape[1:]
        ),
    }
    graph = check(variants, EXAMPLE, IMAGE, [(1, 3, 2, 2), (3, 3, 6, 7)], target=target)
    assert not (target == "tensorrt" and graph.ops["ScatterND"])
