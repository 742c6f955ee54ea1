import pytest
import torch

from support import SEQUENCE

OTHERS = [(1, 1, 4), (3, 31, 4), (2, 2, 4)]


def test_medians(check):
    def holed(x):
        return torch.where(x > 1, torch.nan, x)

    variants = {
        "all": torch.median,
        "axis": lambda x: tuple(x.median(1)),
        "ties": lambda x: x.round().median(dim=-1, keepdim=True).values,
        "integers": lambda x: (x * 9).int().median(0).values,
        "with NaN": lambda x: tuple(holed(x).median(1)),
        "without NaN": lambda x: holed(x).nanmedian(1).values,
        "kthvalue": lambda x: tuple(x.kthvalue(x.shape[1] // 2 + 1, 1)),
    }
    check(variants, (2, 6, 4), SEQUENCE, OTHERS)


@pytest.mark.parametrize("function", [torch.quantile, torch.nanquantile])
def test_quantiles(check, function):
    q = torch.tensor([0, 0.3, 0.5, 1])
    variants = {
        "all": lambda x: function(x, 0.9, keepdim=True),
        "with NaN": lambda x: function(torch.where(x > 1, torch.nan, x), q, 1, True),
    }
    if function is torch.quantile:
        for name in ("lower", "higher", "midpoint", "nearest"):
            variants[name] = lambda x, name=name: x.quantile(q, dim=1, interpolation=name)
    check(variants, (2, 6, 4), SEQUENCE, OTHERS)
