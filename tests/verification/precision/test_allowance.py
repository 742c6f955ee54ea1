import numpy as np
import pytest

from exportable.arguments.trees import Leaf
from exportable.verification.compare import Comparison
from exportable.verification.precision.kinds import FULL, Precision

HALF = Precision("float16", 0.02, 2**-11)
VALUES = np.random.default_rng(0).uniform(-1, 1, (40, 100)).astype(np.float32)


def fault(errors, precision=HALF):
    return Comparison([Leaf((), VALUES)], [VALUES + errors], 0.02, precision).fault()


@pytest.mark.parametrize(
    ("count", "size", "is_right"), [(4, 0.07, True), (5, 0.07, False), (1, 0.09, False)]
)
def test_one_value_in_a_thousand_may_be_four_times_as_far_off(count, size, is_right):
    errors = np.zeros_like(VALUES)
    errors[0, :count] = size
    assert (fault(errors) is None) == is_right
    assert fault(errors, FULL)


def test_not_every_value_may_be_nearly_at_the_limit():
    assert "relative error 0.026" in fault(np.float32(0.015))
    assert fault(np.float32(0.01)) is None
