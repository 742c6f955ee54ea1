"""Graphs of half precision from elsewhere: a CPU must not hide what a GPU would do to them."""

import copy
import inspect

import onnx
import pytest
import torch
from torch import nn

import exportable
from support import Apply

LARGE = torch.tensor([300.0, 400, 500, 600])
BODY = "square = Mul(h, h) mean = ReduceMean(square) root = Sqrt(mean) scaled = Div(h, root)"


def normalise(x):
    x = x + 0
    square = x * x
    return x / square.mean().sqrt()


SQUARING = inspect.getsourcelines(normalise)[1] + 2


def saved(folder, body, kind="float", more=""):
    text = f"""<ir_version: 9, opset_import: ["": 18, "local": 1]>
        g ({kind}[4] x) => ({kind}[4] y) {{ {body} }} {more}"""
    onnx.save(onnx.parser.parse_model(text), folder / "graph.onnx")
    return folder / "graph.onnx"


def halved(body):
    return f"h = Cast<to=10>(x) {body} y = Cast<to=1>(scaled)"


def fault(report):
    assert not report.ok, str(report)
    (finding,) = [finding for finding in report.findings if finding.severity == "error"]
    return finding


SPELLINGS = {
    "product": (halved(BODY),),
    "power": (
        halved(
            BODY.replace("square = Mul(h, h)", "n = Constant<value_int=2>() square = Pow(h, n)")
        ),
    ),
    "ports": (f"h = Identity(x) {BODY} y = Identity(scaled)", "float16"),
    "cast": (
        "w = Mul(x, x) h = Cast<to=10>(x) "
        + BODY.replace("Mul(h, h)", "Cast<to=10>(w)")
        + " y = Cast<to=1>(scaled)",
    ),
    "cast like": (halved("w = Mul(x, x) " + BODY.replace("Mul(h, h)", "CastLike(w, h)")),),
    "branch": (
        halved(
            """c = Constant<value=bool{1}>() scaled = If(c) <
            then_branch = a () => (float16[4] t) { BODY },
            else_branch = b () => (float16[4] e) { e = Identity(h) }>"""
        ).replace("BODY", BODY.replace("scaled", "t")),
    ),
    "loop": (
        halved(
            """n = Constant<value_int=2>() c = Constant<value=bool{1}>() scaled = Loop(n, c, h) <
            body = b (int64 i, bool go, float16[4] s) => (bool on, float16[4] t)
            { on = Identity(go) BODY }>"""
        ).replace("BODY", BODY.replace("scaled", "t")),
    ),
    "function": (
        halved("scaled = local.norm(h)"),
        "float",
        f'<domain: "local", opset_import: ["": 18]> norm (h) => (scaled) {{ {BODY} }}',
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_overflow_shows_at_its_line(tmp_path, spelling):
    path = saved(tmp_path, *SPELLINGS[spelling])
    finding = fault(exportable.verify(Apply(normalise), path, (LARGE,)))
    assert (finding.code, finding.file, finding.line) == ("precision-range", __file__, SQUARING)
    assert "overflows: it gives 3.6e+05" in finding.message
    report = exportable.verify(Apply(normalise), path, (LARGE / 100,))
    assert report.ok and "float16 rounding emulated" in report.runtime


def test_openvino_hides_no_overflow_either(tmp_path):
    pytest.importorskip("openvino")
    path = saved(tmp_path, halved(BODY))
    finding = fault(exportable.verify(Apply(normalise), path, (LARGE,), target="openvino"))
    assert (finding.code, finding.line) == ("precision-range", SQUARING)
    assert exportable.verify(Apply(normalise), path, (LARGE / 100,), target="openvino").ok


def test_an_underflow_shows_at_its_line(tmp_path):
    path = saved(tmp_path, halved(BODY))
    finding = fault(exportable.verify(Apply(normalise), path, (LARGE / 5e6,)))
    assert "Mul underflows" in finding.message and finding.line == SQUARING


def test_an_input_that_overflows(tmp_path):
    path = saved(tmp_path, "y = Relu(x)", "float16")
    assert "input x overflows" in fault(exportable.verify(nn.ReLU(), path, (LARGE * 200,))).message


def test_lost_digits_are_traced_to_their_node(tmp_path):
    body = "k = Constant<value_float=3e3>() n = CastLike(k, h) up = Add(h, n) scaled = Sub(up, n)"
    model = Apply(lambda x: x + 3000 - 3000)
    finding = fault(exportable.verify(model, saved(tmp_path, halved(body)), (LARGE / 170,)))
    assert finding.code == "precision-loss" and "(node up," in finding.message


def test_a_harmless_infinity_passes(tmp_path):
    body = "e = Exp(h) scaled = Reciprocal(e)"
    x = torch.tensor([0.0, 0.5, 1, 20])
    assert exportable.verify(Apply(lambda x: 1 / x.exp()), saved(tmp_path, halved(body)), (x,)).ok


class Attention(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.project = nn.Linear(16, 16)
        self.project.weight.data *= gain

    def forward(self, x):
        q = self.project(x)
        scores = q @ q.transpose(1, 2)
        return (scores / 4).softmax(-1) @ x


def in_type(model, x, dtype, path, **options):
    options = {"dynamo": False, "verbose": False, **options}
    torch.onnx.export(copy.deepcopy(model).to(dtype).eval(), (x.to(dtype),), path, **options)
    return path


@pytest.mark.parametrize("exporter", ["tracer", pytest.param("dynamo", marks=pytest.mark.slow)])
def test_a_model_that_was_halved_and_exported(tmp_path, exporter):
    model, x = Attention(200), torch.randn(2, 5, 16)
    path = in_type(model, x, torch.float16, tmp_path / "m.onnx", dynamo=exporter == "dynamo")
    finding = fault(exportable.verify(model, path, (x,)))
    assert "MatMul overflows" in finding.message
    assert finding.line == inspect.getsourcelines(Attention.forward)[1] + 2


@pytest.mark.parametrize(("number", "state"), [(1e-12, "0"), (1e5, "infinite")])
def test_a_constant_that_float16_cannot_hold(tmp_path, number, state):
    model = Apply(lambda x: x.relu() / (x.relu() + number) * max(number, 1) ** 0.5)
    x = torch.randn(40)
    path = in_type(model, x, torch.float16, tmp_path / "m.onnx")
    assert f"a constant of Add is {state}" in fault(exportable.verify(model, path, (x,))).message


def network():
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(128, 10)).eval()


@pytest.mark.parametrize(
    "target", ["onnxruntime", pytest.param("openvino", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(("dtype", "usual"), [(torch.float16, 5e-4), (torch.bfloat16, 4e-3)])
def test_a_right_graph_passes_with_its_cost(tmp_path, dtype, usual, target):
    pytest.importorskip(target)
    model, x = network(), torch.randn(4, 3, 8, 8)
    path = in_type(model, x, dtype, tmp_path / "m.onnx", dynamo=True, opset_version=22)
    report = exportable.verify(model, path, (x,), target=target)
    assert report.ok and f"torch.{report.precision}" == str(dtype), str(report)
    cost = report.precision_cost["output"]
    assert usual / 4 < cost.relative_error < usual * 4 and 0.999 < cost.cosine < 1
    assert cost.top1 > 0.8 and f"{report.precision} costs a relative error" in str(report)
    assert "output-type" not in [finding.code for finding in report.findings]
    assert not exportable.verify(model, path, (x,), target=target, tolerance=usual / 10).ok

    assert exportable.verify(copy.deepcopy(model).to(dtype), path, (x.to(dtype),), target=target).ok
    model[2].weight.data = model[2].weight.data.flip(-1)
    assert fault(exportable.verify(model, path, (x,), target=target)).code == "exporter-at-fault"


@pytest.mark.parametrize("target", ["cpu", "openvino"])
def test_bfloat16_ports_are_fed_and_read(tmp_path, target):
    pytest.importorskip("openvino")
    path = saved(tmp_path, "w = Cast<to=1>(x) v = Neg(w) y = Cast<to=16>(v)", "bfloat16")
    for x in (LARGE * 1e6, LARGE.bfloat16()):
        assert exportable.verify(Apply(torch.neg), path, (x,), target=target).ok
        assert not exportable.verify(Apply(torch.abs), path, (x,), target=target).ok


def test_missing_kernels_fail_only_a_graph_for_the_cpu(tmp_path):
    path = saved(tmp_path, "y = Sigmoid(x)", "bfloat16")
    report = exportable.verify(nn.Sigmoid(), path, (torch.randn(4),))
    assert report.ok and [(f.code, f.severity) for f in report.findings] == [
        ("provider", "warning")
    ]
    report = exportable.verify(nn.Sigmoid(), path, (torch.randn(4),), target="cpu")
    assert fault(report).code == "load-error"


def test_a_graph_with_mixed_types_is_not_repaired_by_the_emulation(tmp_path):
    path = saved(tmp_path, "h = Cast<to=10>(x) y = Add(x, h)")
    assert fault(exportable.verify(Apply(lambda x: x + x), path, (LARGE,))).code == "load-error"


def test_a_model_that_rounds_by_itself_gets_no_more_room(tmp_path):
    path = saved(tmp_path, "h = Cast<to=10>(x) y = Cast<to=1>(h)")
    report = exportable.verify(Apply(lambda x: x.half().float() * 1.01), path, (LARGE,))
    assert not report.ok and (report.precision, report.tolerance) == ("float32", 0.001)


class Labels(nn.Module):
    def __init__(self):
        super().__init__()
        self.logits = nn.Conv2d(3, 6, 3)
        self.stripe = False

    def forward(self, x):
        labels = self.logits(x).argmax(1)
        if self.stripe:
            labels[..., 0] = 0
        return labels


def test_near_ties_may_flip_and_a_wrong_column_may_not(tmp_path):
    model, x = Labels(), torch.randn(1, 3, 96, 96)
    path = in_type(model, x, torch.float16, tmp_path / "m.onnx")
    report = exportable.verify(model, path, (x,))
    assert report.ok and report.trials[0].flipped
    assert 0.99 < report.precision_cost["output"].top1 < 1
    model.stripe = True
    assert not exportable.verify(model, path, (x,)).ok


def test_flips_are_no_excuse_when_there_are_many(tmp_path, codes):
    model, x = Labels(), torch.randn(1, 3, 32, 32)
    model.logits.bias.data[:] = 300
    path = in_type(model, x, torch.float16, tmp_path / "m.onnx")
    report = exportable.verify(model, path, (x,))
    assert report.ok and "precision-flips" in codes(report)
    model.logits.bias.data[:] = 8000
    path = in_type(model, x, torch.float16, tmp_path / "m.onnx")
    assert "float16 changes" in exportable.verify(model, path, (x,)).trials[0].detail
