"""`export(precision="float16")`, judged by onnx's own evaluator, which really computes in it."""

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn
from torch.nn import functional as F

import exportable

HALF, FLOAT = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT


class Between(nn.Module):
    """A function between two linear layers."""

    def __init__(self, function, gain=1.0):
        super().__init__()
        self.first, self.last = nn.Linear(16, 32), nn.Linear(32, 8)
        self.first.weight.data *= gain
        self.middle = Step(function)

    def forward(self, x):
        return self.last(self.middle(self.first(x)))


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def lowered(model, x, folder, **options):
    path = folder / "half.onnx"
    options = {"dynamo": False, "precision": "float16", **options}
    report = exportable.export(model.eval(), (x,), path, **options)
    assert report.ok, str(report)
    onnx.checker.check_model(path, full_check=True)
    return report, onnx.shape_inference.infer_shapes(onnx.load(path), True, True)


def types_of(graph, operator):
    """The type of the result of each such node, in branches and bodies too."""
    known = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    found = [known[node.output[0]] for node in graph.node if node.op_type == operator]
    bodies = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return found + [kind for body in bodies for kind in types_of(body, operator)]


def assert_right(proto, model, x, tolerance=0.02):
    (port,) = proto.graph.input
    dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
    with np.errstate(all="ignore"):
        (got,) = ReferenceEvaluator(proto).run(None, {port.name: x.numpy().astype(dtype)})
    expected = model(x).detach().numpy()
    assert np.abs(got - expected).max() <= tolerance * np.abs(expected).max()


def test_a_network_is_converted_and_keeps_its_interface(tmp_path, exporter):
    layers = nn.Conv2d(3, 8, 3), nn.GELU(), nn.Conv2d(8, 8, 3), nn.AdaptiveAvgPool2d(1)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 5))
    axes = {"input": {0: "batch", 3: "width=8..40"}}
    report, proto = lowered(
        model, torch.randn(2, 3, 8, 12), tmp_path, dynamo=exporter == "dynamo", dynamic_axes=axes
    )
    assert types_of(proto.graph, "Conv") == [HALF, HALF]
    assert FLOAT not in {weight.data_type for weight in proto.graph.initializer}
    ports = [
        (v.name, v.type.tensor_type.elem_type) for v in (*proto.graph.input, *proto.graph.output)
    ]
    assert ports == [("input", FLOAT), ("output", FLOAT)]
    assert_right(proto, model, torch.randn(1, 3, 8, 21))
    assert (report.precision, report.float16_share, report.tolerance) == ("float16", 1, 0.02)
    assert 1e-5 < report.precision_cost["output"].relative_error < 3e-3
    assert exportable.Report.from_json(report.to_json()) == report
    again = exportable.verify(model, tmp_path / "half.onnx", (torch.randn(2, 3, 8, 12),))
    assert again.ok and again.claim == report.claim == {"batch": "any", "width": "8..40"}


@pytest.mark.parametrize(
    ("function", "gain", "reason"),
    [
        (lambda x: x / (x * x).mean(-1, keepdim=True).sqrt(), 500, "overflow"),
        (lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6), 500, "overflow"),
        (lambda x: (x * 1e5).relu() / 1e5, 1, "overflow"),
        (lambda x: (x * 1e-4 * 1e-3).relu() * 1e3 * 1e4, 1, "underflow"),
        (lambda x: x.masked_fill(torch.arange(32) > 20, -1e9).softmax(-1), 3, "overflow"),
        (lambda x: torch.sin(x + torch.arange(32.0) * 300), 1, "coordinates"),
        (lambda x: x.cumsum(-1), 1, "sums"),
        (lambda x: (x + 1000).relu() - 1000, 1, "accuracy"),
    ],
)
def test_what_float16_would_ruin_is_kept_and_named(tmp_path, function, gain, reason):
    model, x = Between(function, gain), torch.randn(4, 16)
    report, proto = lowered(model, x, tmp_path)
    assert reason in report.kept_in_float32["middle"]
    assert types_of(proto.graph, "Gemm") == [HALF, HALF]
    assert_right(proto, model, torch.randn(4, 16))
    (note,) = [finding for finding in report.findings if finding.code == "kept-float32"]
    assert "100 % of the multiply-adds" in note.message and "middle" in note.message


def test_there_is_headroom_over_the_trials(tmp_path):
    model = Between(lambda x: (x.tanh() * 30_000).relu() / 30_000, 10)
    report, proto = lowered(model, torch.randn(4, 16), tmp_path)
    assert report.kept_in_float32 == {"middle": ["overflow"]}
    assert types_of(proto.graph, "Relu") == [FLOAT] and types_of(proto.graph, "Tanh") == [HALF]


def test_a_product_that_overflows_is_kept_and_counted(tmp_path):
    model, x = Between(torch.tanh, 1e5), torch.randn(4, 16)
    report, proto = lowered(model, x, tmp_path)
    assert types_of(proto.graph, "Gemm") == [FLOAT, HALF]
    assert report.float16_share == pytest.approx(8 / (16 + 8))
    assert [f.severity for f in report.findings if f.code == "kept-float32"] == ["warning"]


def test_the_search_finds_the_one_sensitive_product(tmp_path):
    layers = [nn.Linear(16, 16) for _ in range(8)]
    for layer in layers:
        nn.init.orthogonal_(layer.weight)
    layers[5].bias.data += 2000
    model = nn.Sequential(*layers[:6], Step(lambda x: x - 2000), *layers[6:])
    report, proto = lowered(model, torch.randn(4, 16), tmp_path)
    assert types_of(proto.graph, "Gemm") == [HALF] * 5 + [FLOAT] + [HALF] * 2
    assert report.kept_in_float32["5"] == ["accuracy"]


def test_the_layer_before_many_near_ties_is_kept_if_that_is_cheap(tmp_path, codes):
    for width, kept in ((256, {"2": ["accuracy"]}), (8, {})):
        layers = nn.Linear(width, 64), nn.Identity(), nn.Linear(64, 4), Step(lambda x: x.argmax(1))
        layers[2].bias.data[:] = 300
        report, _ = lowered(nn.Sequential(*layers), torch.randn(400, width), tmp_path)
        assert report.kept_in_float32 == kept and report.float16_share > 0.96
        assert ("precision-flips" in codes(report)) == (not kept)


class Gram(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.first, self.last, self.pool = nn.Linear(8, 8), nn.Linear(8, 4), pool

    def forward(self, x):
        return self.last(self.pool(self.first(x).relu() + 2))


@pytest.mark.parametrize(
    "pool", [lambda y: y.sum(0), lambda y: y.t() @ y, lambda y: y.cumsum(0)[-1]]
)
def test_a_sum_along_an_axis_with_no_end_has_room_to_grow(tmp_path, pool):
    model, x = Gram(pool), torch.randn(40, 8)
    _, proto = lowered(model, x, tmp_path, dynamic_axes={"x": {0: "length"}})
    assert_right(proto, model, torch.randn(40_000, 8))
    report, _ = lowered(model, x, tmp_path, dynamic_axes={"x": {0: "length=2..100"}})
    assert report.float16_share == 1


def test_attention_does_not_grow_with_its_length(tmp_path):
    model = Gram(lambda y: (y @ y.t() / 8).softmax(-1) @ (y * 100))
    report, _ = lowered(model, torch.randn(40, 8), tmp_path, dynamic_axes={"x": {0: "length"}})
    assert report.float16_share == 1


class Warp(nn.Module):
    def __init__(self):
        super().__init__()
        self.flow = nn.Conv2d(1, 2, 3, padding=1)

    def forward(self, x):
        shift = self.flow(x).permute(0, 2, 3, 1) / 100
        return F.grid_sample(x, shift * 2 - 0.5, align_corners=False)


class Decode(nn.Module):
    def __init__(self):
        super().__init__()
        self.offsets = nn.Conv1d(1, 1, 9, padding=4)

    def forward(self, x):
        return (self.offsets(x).sigmoid() + torch.arange(x.shape[2])) * 2


def test_a_sampling_grid_stays_in_float32(tmp_path):
    _, proto = lowered(Warp(), torch.randn(1, 1, 8, 8), tmp_path)
    assert types_of(proto.graph, "Conv") == [HALF]
    assert {kind for op in ("Div", "Mul", "Sub") for kind in types_of(proto.graph, op)} == {FLOAT}


@pytest.mark.parametrize(("axes", "width"), [({"x": {2: "width"}}, 12), (None, 3000)])
def test_positions_keep_their_fractions(tmp_path, axes, width):
    model = Decode()
    _, proto = lowered(model, torch.randn(1, 1, width), tmp_path, dynamic_axes=axes)
    assert types_of(proto.graph, "Conv") == [HALF]
    assert_right(proto, model, torch.randn(1, 1, 3000), 1e-6)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.calm, self.wild = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        y = self.first(x)
        if x.sum() > 0:
            return self.calm(y).relu()
        return (self.wild(y) * 1e6).relu() / 1e6


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.cell = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        y = self.first(x)
        state = torch.zeros_like(y[0])
        for i in range(y.shape[0]):
            state = torch.tanh((self.cell(state) * 1e6).relu() / 1e6 + y[i])
        return state


@pytest.mark.parametrize("exporter", ["tracer", pytest.param("dynamo", marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", [Branching, Recurrent])
def test_branches_and_loops_are_measured_and_converted(tmp_path, kind, exporter):
    model, x = kind(), torch.randn(5, 2, 8) + 1
    options = {"dynamo": exporter == "dynamo", "dynamic_axes": {"x": {0: "length"}}}
    report, proto = lowered(model, x, tmp_path, **options)
    assert {"If", "Loop", "Scan"} & {node.op_type for node in proto.graph.node}
    products = types_of(proto.graph, "MatMul") + types_of(proto.graph, "Gemm")
    assert len(products) > 1 and set(products) == {HALF} and report.float16_share == 1
    assert FLOAT in types_of(proto.graph, "Relu")
    for sign in (1, -1):
        assert_right(proto, model, sign * (torch.randn(7, 2, 8) + 1))


@pytest.mark.tensorrt
@pytest.mark.parametrize("kind", [Branching, Recurrent])
def test_tensorrt_builds_branches_and_loops(tmp_path, kind, exporter):
    options = {"dynamo": exporter == "dynamo", "dynamic_axes": {"x": {0: "length=2..9"}}}
    x = torch.randn(5, 2, 8) + 1
    report, proto = lowered(kind(), x, tmp_path, target="tensorrt", **options)
    assert {"If", "Loop", "Scan"} & {node.op_type for node in proto.graph.node}
    assert report.tensorrt in ("built", "run") and report.float16_share == 1


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(8, 8)
        self.register_buffer("memory", torch.zeros(2, 8))

    def forward(self, x):
        self.memory = torch.tanh(self.cell(x + self.memory))
        return self.memory * 2


@pytest.mark.parametrize("ports", ["float32", "float16"])
def test_state_is_fed_back(tmp_path, ports):
    report, _ = lowered(Running(), torch.randn(2, 8), tmp_path, state=True, io_precision=ports)
    assert report.trials[-1].label.endswith("in a row") and report.float16_share == 1


def test_boxes_are_not_rounded_on_the_way_out(tmp_path):
    options = {"dynamic_axes": {"x": {2: "width"}}, "io_precision": "float16"}
    _, proto = lowered(Decode(), torch.randn(1, 1, 12), tmp_path, **options)
    assert proto.graph.output[0].type.tensor_type.elem_type == FLOAT


def test_a_graph_that_is_wrong_in_float32_is_not_converted(tmp_path):
    model = Between(lambda x: torch.from_numpy(np.sort(x.detach().numpy()))).eval()
    options = {"dynamo": False, "precision": "float16", "source_fixes": False}
    report = exportable.export(model, (torch.randn(4, 16),), tmp_path / "m.onnx", **options)
    assert not report.ok and report.precision == "float32" and not list(tmp_path.iterdir())


def test_inputs_and_outputs_in_float16_on_request(tmp_path):
    model, x = Between(torch.relu), torch.randn(4, 16)
    report, proto = lowered(model, x, tmp_path, io_precision="float16", external_data=True)
    assert {v.type.tensor_type.elem_type for v in (*proto.graph.input, *proto.graph.output)} == {
        HALF
    }
    assert "Cast" not in {node.op_type for node in proto.graph.node}
    assert sorted(file.name for file in tmp_path.iterdir()) == ["half.onnx", "half.onnx.data"]
    assert all(finding.severity == "note" for finding in report.findings)
    assert_right(proto, model, x)


def test_an_input_that_float16_cannot_hold_stays(tmp_path):
    model = nn.Sequential(Step(lambda x: x / 1e5), nn.Linear(16, 4))
    report, proto = lowered(model, torch.randn(4, 16) * 1e5, tmp_path, io_precision="float16")
    assert proto.graph.input[0].type.tensor_type.elem_type == FLOAT
    assert proto.graph.output[0].type.tensor_type.elem_type == HALF
    assert "would not hold them: input" in str(report)


@pytest.mark.parametrize(
    ("options", "dtype", "words"),
    [
        ({"precision": "int8"}, torch.float32, 'must be "float32" or "float16"'),
        ({"io_precision": "float16"}, torch.float32, 'needs precision="float16"'),
        ({"precision": "float16"}, torch.float16, "starts from a float32 model"),
    ],
)
def test_bad_requests(tmp_path, options, dtype, words):
    model, x = nn.Linear(2, 2).to(dtype), torch.ones(1, 2, dtype=dtype)
    with pytest.raises(ValueError, match=words):
        exportable.export(model, (x,), tmp_path / "half.onnx", **options)
    assert not list(tmp_path.iterdir())
