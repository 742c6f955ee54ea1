import pytest

from support import IMAGE

EXAMPLE = (2, 4, 8, 12)
OTHERS = [(1, 4, 7, 9), (3, 4, 13, 10), (2, 4, 2, 3)]


@pytest.mark.parametrize("exporter", ["tracer"])
@pytest.mark.parametrize("dynamic", [None, IMAGE])
def test_floor_division(check, dynamic):
    variants = {
        "negated": lambda x: x * (-x.shape[3] // 5),
        "negative only elsewhere": lambda x: x * ((x.shape[2] - 8) // 4),
        "reflected": lambda x: x * (-25 // x.shape[2]),
        "remainder": lambda x: x * (-x.shape[2] % 5),
        "floats": lambda x: x // 0.5,
        "integers": lambda x: (x * 9).long() // -4,
        "in place": lambda x: (x * 9).long().floor_divide_(4),
    }
    check(variants, EXAMPLE, dynamic, OTHERS if dynamic else [], source_fixes=False)


def test_division_of_sizes_needs_no_patch(assert_stock):
    def divisions(x):
        return x * ((x.shape[2] + 4 - 1) // 4), x.flatten(2).argmax(2) // x.shape[3]

    assert_stock(divisions, EXAMPLE, IMAGE)
