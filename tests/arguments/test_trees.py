import collections
import dataclasses

import torch

from exportable.arguments import trees


class Box:
    def __init__(self, **own):
        vars(self).update(own)


class Slotted:
    __slots__ = ("unset", "x")


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: torch.Tensor


def test_tensors_are_found_in_anything_and_replaced_in_a_copy():
    one, slotted = torch.ones(1), Slotted()
    slotted.x = one
    value = Box(a={(0, 1): one}, b=[Frozen(one), slotted], c=collections.deque([one]), d=Box(n=1))
    value.top, value.layer, value.best = value, torch.nn.Linear(1, 1), one.max(0)
    paths = [("a", (0, 1)), ("b", 0, "x"), ("b", 1, "x"), ("c", 0), ("best", 0), ("best", 1)]
    assert [leaf.path for leaf in trees.tensor_leaves(value)] == paths

    new = trees.mapped(lambda x: x + 1 if torch.is_tensor(x) else x, value)
    assert [new.a[0, 1], new.b[0].x, new.b[1].x, new.c[0], new.best.values] == [2] * 5
    assert [value.a[0, 1], value.b[0].x, value.b[1].x, value.c[0]] == [1] * 4
    assert new.d is value.d and new.layer is value.layer


def test_an_object_with_no_tensor_yet_is_copied_and_a_sentinel_is_not():
    cache, sentinel = Box(keys=[]), object()
    trees.copied(cache).keys.append(1)
    assert cache.keys == [] and trees.copied(sentinel) is sentinel
