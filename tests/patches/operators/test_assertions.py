import pytest
import torch

from support import IMAGE, Apply, export

EXAMPLE = (2, 4, 8, 12)
OTHERS = [(1, 4, 7, 9), (3, 4, 13, 10), (2, 4, 2, 3)]


def test_assertions(check):
    def asserted(x):
        torch._assert(x.isfinite().all(), "not finite")
        torch._assert_async(x.abs().max() < 99)
        torch._check(x.shape[1] == 4)
        return torch.distributions.Normal(x, x.exp()).log_prob(x.sin())

    check({"asserted": asserted}, EXAMPLE, IMAGE, OTHERS)


def test_the_tracer_still_checks_the_example():
    with pytest.raises(AssertionError, match="too small"):
        export(Apply(lambda x: torch._assert(x.max() > 99, "too small") or x), EXAMPLE, "tracer")
