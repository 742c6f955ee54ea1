import math
from functools import partial

import pytest
import torch

import exportable
from support import IMAGE, SEQUENCE, Apply, assert_exports, export

EXAMPLE = (2, 4, 8, 12)
OTHERS = [(1, 4, 7, 2), (3, 4, 13, 10)]
real = torch.view_as_real


def spectrum(x):
    return torch.complex(x, x.cos() + 2)


@pytest.mark.parametrize("exporter", ["tracer"])
def test_complex_arithmetic(check):
    turns = torch.polar(torch.ones(4, 1, 1), torch.randn(4, 1, 1))
    variants = {
        "pairs": lambda x: real(torch.view_as_complex(x.unflatten(3, (-1, 2))) * turns),
        "polar": lambda x: real(torch.polar(x[:1].abs(), x).conj().resolve_conj()),
        "broadcast": lambda x: real(torch.complex(x[:, :1], x[..., :1])),
        "quotient": lambda x: real(x / spectrum(x) - spectrum(x) / 2 + x[..., :1]),
        "literals": lambda x: real(torch.exp(1j * x) * (2 - 1j) + (x + 2j)),
        "length": lambda x: spectrum(x).abs() + spectrum(x).angle(),
        "parts": lambda x: (-spectrum(x)).sum(2).real * spectrum(x).mean(2).imag,
        "layout": lambda x: real(spectrum(x).view(x.shape[0], -1)[:, 1::2].t().to("cpu")),
        "joined": lambda x: real(torch.cat(spectrum(x).chunk(2, 1), dim=-1)),
        "sizes": lambda x: x * spectrum(x).shape[2] + spectrum(x).size(3),
    }
    graph = check(variants, EXAMPLE, IMAGE, OTHERS)
    assert sum(name.startswith("operators.complex.") for name in graph.applied.patches) == 6


def test_a_write_into_a_complex_tensor_is_not_lost():
    def doubled(x):
        z = spectrum(x)
        z[:, 0].mul_(2)
        return real(z)

    with pytest.raises(RuntimeError, match=r"(?i)complex"):
        export(Apply(doubled), EXAMPLE, "tracer")


def grid_turns(side, rate):
    cells = torch.arange(side * side)
    return torch.polar(torch.ones_like(cells), (cells % side) * rate)


class Rotary(torch.nn.Module):
    """A complex table for a square grid, kept for one size."""

    def __init__(self):
        super().__init__()
        self.make = partial(grid_turns, rate=0.3)
        turns = self.make(side=3.0)
        self.turns = turns.cuda() if torch.cuda.device_count() > 99 else turns

    def forward(self, x):
        side = math.sqrt(x.shape[1])
        if self.turns.shape[0] != x.shape[1]:
            self.turns = self.make(side=side).to(x.device)
        return real(torch.view_as_complex(x) * self.turns)


def test_a_cached_rotary_table_is_rebuilt_in_the_graph():
    graph = assert_exports(Rotary(), (2, 9, 2), "tracer", SEQUENCE, [(1, 25, 2), (3, 4, 2)])
    assert not graph.ops["If"]


def test_a_range_with_real_bounds_has_as_many_steps_as_in_torch(exporter):
    def steps(x):
        return x.sum() + torch.arange(1, exportable.ops.to_float(x.shape[1]) * 0.7 + 1, 0.7)

    assert_exports(Apply(steps), (2, 6), exporter, SEQUENCE, [(1, n) for n in range(1, 40)])
