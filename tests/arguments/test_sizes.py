"""Labels, and the sizes that they declare."""

import pytest
import torch
from torch.export import Dim

from exportable.arguments import dynamic
from exportable.arguments.example import Example
from exportable.arguments.labels import ANY, Range, split
from exportable.arguments.space import Space


class Three(torch.nn.Module):
    def forward(self, a, b, c): ...


def space(sizes, labels):
    example = Example(Three(), tuple(map(torch.ones, sizes)), None)
    return Space(example, dynamic.from_dynamic_shapes(example, [[x] for x in labels], Three()))


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("height", ("height", ANY)),
        ("height=224..1024/14", ("height", Range(224, 1024, 14))),
        ("h = ..9", ("h", Range(0, 9))),
        ("h=2..", ("h", Range(2))),
        ("h=/32", ("h", Range(multiple=32))),
        ("a=b", ("a=b", ANY)),
    ],
)
def test_labels(label, expected):
    assert split(label) == expected


@pytest.mark.parametrize("label", ["h=9..2", "h=/0", "h=15..27/14"])
def test_an_empty_range_is_refused(label):
    with pytest.raises(ValueError, match="no size lies in"):
        split(label)


def test_axes_follow_from_others_in_any_order():
    found = space((12, 5, 7), ("past+new", "past", "new"))
    assert found.sizes == {"past": 5, "new": 7}
    assert found.shapes({"new": 1}) == {0: [6], 1: [5], 2: [1]}
    found = space((4, 16, 17), ("height/4", "height=8..64", "height + 1"))
    assert found.claim() == {"height": "8..64/4"}
    assert found.shapes({"height": 8}) == {0: [2], 1: [8], 2: [9]}


def test_a_derived_dim_limits_its_root_and_is_written_back():
    patches = Dim("patches", min=2, max=9)
    found = space((28, 3, 5), (14 * patches, Dim("n", max=4), None))
    assert found.claim() == {"n": "1..4", "patches": "2..9"}
    again = space((28, 3, 5), (found.label((0, 0)), found.label((1, 0)), None))
    assert again.claim() == found.claim()


def test_what_is_untrue_of_the_example_is_only_a_name():
    found = space((4, 9, 6), ("past", "past + 1", "past"))
    assert found.sizes == {"past": 4, "past + 1": 9, "c.shape[0]": 6}


def test_an_example_outside_its_range_is_refused():
    with pytest.raises(ValueError, match=r"size 30 in the example, which is outside h=14\.\./14"):
        space((30, 1, 1), ("h=/14", None, None))
