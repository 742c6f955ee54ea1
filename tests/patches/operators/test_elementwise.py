import math

import numpy as np
import torch

from support import Apply, export

EDGES = torch.tensor([0.0, -0.0, 1, -1, 0.5, -3, 8, 1e-6, 1e30, math.inf, -math.inf])
FUNCTIONS = {
    "atan2": lambda x: torch.atan2(x, x[:, None]),
    "arctan2 in place": lambda x: x.clone().arctan2_(x.flip(0)),
    "atan2 with out": lambda x: torch.atan2(x, -x, out=torch.zeros_like(x)),
    "copysign": lambda x: torch.ops.aten.copysign.Tensor(x, x[:, None]),
    "hypot": lambda x: x.hypot(x[:, None]),
    "fmax": lambda x: torch.fmax(x.sqrt(), x.sqrt()[:, None]),
    "erfinv": lambda x: torch.special.erfinv(x) + (x.sin() * 0.99999).nan_to_num().erfinv(),
    "mantissa": lambda x: x.frexp().mantissa,
    "exponent": lambda x: x.frexp().exponent,
    "signbit": torch.signbit,
    "trunc": lambda x: (x * 1.5).trunc(),
    "logsigmoid": torch.nn.functional.logsigmoid,
    "asinh": torch.asinh,
}


def test_values_at_the_edges(exporter):
    functions = FUNCTIONS | ({"expm1": torch.expm1} if exporter == "tracer" else {})
    model = Apply(lambda x: [function(x) for function in functions.values()])
    graph = export(model, EDGES + 1, exporter, diagnose=False)
    for name, got, expected in zip(functions, graph(EDGES), model(EDGES), strict=True):
        np.testing.assert_allclose(got, expected, rtol=2e-5, err_msg=name)
