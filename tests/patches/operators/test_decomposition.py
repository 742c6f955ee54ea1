import pytest
import torch
import torch.nn.functional as F

from support import IMAGE, Apply, assert_exports, export

pytestmark = pytest.mark.parametrize("exporter", ["tracer"])
OTHERS = [(3, 4, 7, 10), (1, 4, 2, 2)]


def in_place(x):
    y = x.clone()
    y[:, 1:].addcdiv_(x[:, :3], x[:, 1:].abs() + 1)
    y.mT[..., 0].frac_()
    return y


LACKING = {
    "composite": lambda x: torch.hstack([x, x.fliplr()]).ravel(),
    "property": lambda x: x.mT,
    "overload": lambda x: torch.ops.aten.nansum.default(x, [2]),
    "sizes in its steps": lambda x: x[:, 0].diag_embed(1),
    "through other patches": lambda x: torch.logaddexp2(x, x[:1]) + x[0, 0].trace(),
    "python wrapper": lambda x: F.huber_loss(x, x.flip(3), reduction="none"),
    "several results": lambda x: x.dsplit([1]),
    "in place": in_place,
}


@pytest.mark.parametrize("batch", [1, 2])
def test_operators_that_the_tracer_lacks(check, batch):
    graph = check(LACKING, (batch, 4, 5, 6), IMAGE, OTHERS, diagnose=False)
    assert "operators.decomposition" in graph.applied.patches


def test_a_decomposition_that_fixes_a_size_is_not_used(exporter):
    model = Apply(lambda x: x.sum_to_size(1, 4, 1, 1) + torch.gradient(x, dim=2)[0])
    with pytest.raises(Exception, match=r"test_decomposition.py:\d+"):
        export(model, (2, 4, 5, 6), exporter, IMAGE)


def test_an_operator_of_a_later_opset(exporter):
    model = Apply(lambda x: x.tril(1) + x.triu())
    assert_exports(model, (2, 4, 5, 6), exporter, IMAGE, OTHERS, opset=11)
