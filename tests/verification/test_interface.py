"""Names, types, and outputs that never varied."""

import pytest
import torch
from torch import nn

import exportable
from support import Apply


class Pair(nn.Module):
    def forward(self, left, right):
        return {"mean": left - 2 * right, "std": (left + right).mean(1)}


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (["right", "left"], ["mean", "std"], "input right is forward's left"),
        (["left", "right"], ["std", "mean"], "output std is the model's mean"),
        (["a", "b"], ["output_1", "output_0"], None),
    ],
)
def test_a_name_that_belongs_to_another_value(stock, codes, inputs, outputs, message):
    args = torch.randn(2, 8), torch.randn(2, 8)
    path = stock(Pair(), args, input_names=inputs, output_names=outputs)
    report = exportable.verify(Pair(), path, args)
    assert codes(report) == ({"misnamed"} if message else set())
    assert (message or "") in str(report)


def test_dynamo_naming_an_output_after_its_operator_is_no_misnomer(stock, codes):
    args = torch.randn(2, 8), torch.randn(2, 8)
    report = exportable.verify(Pair(), stock(Pair(), args, dynamo=True), args)
    assert list(report.outputs)[1] == "mean" and not codes(report)
    assert report.exporter == "dynamo"


@pytest.mark.parametrize(("dtype", "ok"), [(torch.float32, False), (torch.int32, True)])
def test_an_output_of_another_type(stock, codes, dtype, ok):
    x = torch.randn(20, 8)
    path = stock(Apply(lambda x: x.argmax(1).to(dtype)), (x,))
    report = exportable.verify(Apply(lambda x: x.argmax(1)), path, (x,))
    assert (report.ok, codes(report)) == (ok, {"output-type"})


@pytest.mark.parametrize(
    ("model", "graph"),
    [
        (lambda x: x > 50, lambda x: x * 0 > 50),
        (lambda x: x.tanh() > 2, None),
        (lambda x: (x.sigmoid() + 5 * torch.eye(8)[2]).argmax(1), None),
        (lambda x: (x + 1, (x.sin() - 2).relu()), None),
    ],
)
def test_an_output_that_never_varied_proves_little(stock, codes, model, graph):
    x = torch.randn(2, 8)
    report = exportable.verify(Apply(model), stock(Apply(graph or model), (x,)), (x,))
    assert report.ok and codes(report) == {"constant-output"}
    assert ("the graph differs" in str(report)) == bool(graph)


def test_an_output_that_varies_by_less_than_the_tolerance(stock):
    model, x = Apply(lambda x: x.sigmoid() * 1e-4 + 0.5), torch.randn(30)
    for graph, severity in ((model, "note"), (Apply(lambda x: x * 0 + 0.5), "warning")):
        [found] = exportable.verify(model, stock(graph, (x,)), (x,)).findings
        assert (found.code, found.severity) == ("constant-output", severity)
