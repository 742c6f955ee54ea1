import random

import pytest
import torch
import torch.nn.functional as F
from numpy import s_ as s

import exportable
from exportable.ops.operators.assignment import assigned, parse_key
from support import IMAGE, Apply, assert_exports, export

EXAMPLE = (2, 4, 8, 12)
OTHERS = [(1, 4, 1, 2), (3, 4, 13, 7)]


def test_assigned_matches_torch_on_random_keys():
    rng = random.Random(0)

    def item(size):
        bounds = [None, *range(-size - 1, size + 2)]
        return rng.choice(
            [
                slice(None),
                rng.randrange(-size, size),
                slice(rng.choice(bounds), rng.choice(bounds), rng.choice([None, None, 2])),
                torch.randperm(size)[:2] - rng.choice([0, size]),
                torch.randperm(size) < 2,
            ]
        )

    for _ in range(500):
        x = torch.randn(3, 4, 2, 5)
        key = [item(size) for size in x.shape[: rng.randint(1, 4)]]
        if rng.random() < 0.3:
            key.insert(rng.randrange(len(key) + 1), None)
        shape = x[tuple(key)].shape
        value = torch.randn(shape[rng.randint(0, len(shape)) :])
        got = assigned(x, parse_key(x, tuple(key)), value)
        x[tuple(key)] = value
        assert torch.equal(got, x), key


def put(key, value):
    def function(x):
        y = x * 2
        y[key(x)] = value(x)
        return y

    return function


def augmented(x):
    y = x.sin()
    y[:, 1:3, :, 1:] += x[:, :1, :, 1:]
    y[:, 0] *= 3
    return y


PLAIN = {
    "channels": put(lambda x: s[:, 1:3], lambda x: x[:, :2]),
    "inside": put(lambda x: s[..., 1:-1, 1:-1], lambda x: 5),
    "integers": put(lambda x: s[-1, :, 0], lambda x: x[0, 0, 0]),
    "steps": put(lambda x: s[..., 1::2], lambda x: x[..., :1]),
    "from a size": put(lambda x: s[..., x.shape[3] // 2 :], lambda x: x.shape[2]),
    "mask": put(lambda x: x > 0, lambda x: 1),
    "mask, vector": put(lambda x: x[..., 0] > 0, lambda x: x[0, 0, 0]),
    "mask, later axis": put(lambda x: s[:, 1, x[0, 0] > 0], lambda x: -1),
    "augmented": augmented,
}


def test_assignment(check):
    variants = PLAIN | {
        "mask, values": put(lambda x: x > 1, lambda x: x[x > 1].log()),
        "mask, columns": put(lambda x: s[..., x[0, 0, 0] > 0], lambda x: x[..., :1]),
        "index, row": put(lambda x: s[:, [3, 0]], lambda x: x[0, 0, 0]),
        "indices apart": put(lambda x: s[:, [3, 0], :, [0, 1]], lambda x: x[:, 0, :, 0]),
    }
    check(variants, EXAMPLE, IMAGE, OTHERS)


def test_assignment_needs_no_scatter_for_tensorrt(check):
    assert not check(PLAIN, EXAMPLE, IMAGE, OTHERS, target="tensorrt").ops["ScatterND"]


def after(write):
    def function(x):
        y = x * 2
        earlier = y[..., 1:]
        write(y)
        return y, earlier + 1

    return function


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt"])
def test_writes_through_views(check, target):
    writes = {
        "slice": lambda y: y[:, :2].clamp_(min=0),
        "view of a view": lambda y: y[:, 1][..., 0].zero_(),
        "base": lambda y: y.add_(1),
        "chunk": lambda y: y.chunk(2, 1)[1].sigmoid_(),
        "reshaped": lambda y: y.flatten(1).__setitem__((0, 0), 7),
        "permuted": lambda y: y.permute(0, 2, 3, 1)[..., 2].mul_(3),
        "narrowed": lambda y: y.narrow(1, 1, 1).copy_(y[:, :1] + 1),
        "activation": lambda y: F.relu(y[0], inplace=True),
        "activation_": lambda y: F.leaky_relu_(y[:, 1:]),
        "detached": lambda y: y.detach()[:, :2].zero_(),
        "data": lambda y: y.data[:, 1:].mul_(3),
        "data, augmented": lambda y: setattr(y, "data", y.data.add_(1)),
        "out, a view": lambda y: torch.add(y[:, :1], 1, out=y[:, 3:]),
        "out, the base": lambda y: torch.exp(y / 4, out=y),
    }
    variants = {name: after(write) for name, write in writes.items()}
    graph = check(variants, EXAMPLE, IMAGE, OTHERS, target=target)
    assert not (target == "tensorrt" and graph.ops["ScatterND"])


def test_the_tracer_follows_views_that_overlap():
    def function(x):
        y = x * 2
        frames, copies = y.unfold(1, 3, 1), y.expand(2, -1, -1, -1, -1)
        y.unfold(1, 1, 2).neg_()
        return y, frames + 1, copies + 1

    assert_exports(Apply(function), EXAMPLE, "tracer", IMAGE, OTHERS, source_fixes=False)


class Weighted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(4, 1, 1))

    def forward(self, x):
        return x * self.weight.data + torch.arange(4.0)[:, None, None].data


def test_the_data_of_weights_and_constants(exporter):
    assert_exports(Weighted(), EXAMPLE, exporter, IMAGE, OTHERS)


def replace_data(x):
    y = x * 2
    earlier = y[..., 1:]
    y.data = y[:, :2] + 1
    y.add_(3)
    return y, earlier + 1


def test_the_tracer_follows_an_assignment_to_data():
    assert_exports(Apply(replace_data), EXAMPLE, "tracer", IMAGE, OTHERS, source_fixes=False)


def test_an_assignment_to_data_is_reported_under_dynamo():
    with pytest.raises(exportable.ExportError, match=r"test_writes.py:\d+: .*`\.data`"):
        model = Apply(after(lambda y: setattr(y, "data", y + 1)))
        export(model, EXAMPLE, "dynamo", diagnose=False, strict=True)


def test_an_index_that_the_tracer_loses_is_reported():
    with pytest.raises(exportable.ExportError, match=r"test_writes.py:\d+: .*True or False"):
        model = Apply(put(lambda x: True, lambda x: 1))
        export(model, EXAMPLE, "tracer", diagnose=False, strict=True)


def test_a_write_whose_base_is_not_used_again_needs_no_patch(assert_stock):
    assert_stock(lambda x: F.relu(x.sin().flatten(1), inplace=True), EXAMPLE, IMAGE)
