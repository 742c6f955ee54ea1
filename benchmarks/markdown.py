"""How figures and tables are written."""

import math
from collections.abc import Iterable, Sequence
from statistics import median

NONE = "n/a"


def figure(value: float) -> str:
    """Three significant digits, and no exponent."""
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0)}f}" if value > 0 else "0"


def duration(samples: Sequence[float]) -> str:
    """The median, and the range if there is one."""
    scale, unit = (1000, "ms") if median(samples) < 1 else (1, "s")
    middle, low, high = (figure(f(samples) * scale) for f in (median, min, max))
    return f"{middle} {unit}" + (f" ({low} to {high})" if len(samples) > 1 else "")


def megabytes(count: float) -> str:
    return f"{figure(count / 1e6)} MB"


def ratio(a: float, b: float) -> str:
    return f"{a / b:.2f}x" if b > 0 else NONE


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', '/') for c in line)} |" for line in lines)
