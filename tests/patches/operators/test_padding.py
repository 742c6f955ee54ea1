import pytest
import torch.nn.functional as F

from support import IMAGE, SEQUENCE, Apply, assert_exports


def test_padding_that_also_crops(check):
    pads = {
        "circular": lambda x: F.pad(x, (-1, 2, 1, -2), "circular"),
        "replicate": lambda x: F.pad(x, (2, -4, 0, 1), "replicate"),
    }
    check(pads, (2, 1, 5, 4), IMAGE, [(1, 1, 7, 9)], diagnose=False)


@pytest.mark.parametrize(
    ("amounts", "is_multiple"),
    [
        (lambda n: (0, (4 - n % 4) % 4), True),
        (lambda n: ((4 - n % 4) % 4 // 2, (4 - n % 4) % 4 - (4 - n % 4) % 4 // 2), True),
        (lambda n: (-n % 4, 0), True),
        (lambda n: (0, 4 - n % 4), False),
        (lambda n: (0, (4 - (n + 1) % 4) % 4), False),
    ],
)
def test_padding_to_a_multiple_is_told_by_its_formula(amounts, is_multiple):
    model = Apply(lambda x: F.pad(x, amounts(x.shape[1]), value=2.0))
    others = [(1, n) for n in (1, 4, 5, 7, 8)]
    graph = assert_exports(model, (2, 6), "dynamo", SEQUENCE, others, source_fixes=False)
    assert ("operators.pad_to_multiple" in graph.applied.patches) == is_multiple
