import pytest
import torch.nn.functional as F

from support import BATCH, IMAGE

EXAMPLE = (2, 3, 9, 12)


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
