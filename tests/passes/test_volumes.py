"""3-D networks for `target="cpu"`, computed a slab of frames at a time."""

import random

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import exportable
from exportable.passes import volumes
from exportable.passes.volumes import choice
from support import VOLUME, Graph, assert_exports, export, randomized


def one_node(operator, weight, bias, **attributes):
    x = ir.val("input0", ir.DataType.FLOAT, [None] * 5)
    given = {"w": weight} if bias is None else {"w": weight, "b": bias}
    constants = [ir.val(name, const_value=ir.tensor(t.numpy())) for name, t in given.items()]
    y = ir.val("y", ir.DataType.FLOAT)
    nodes = [ir.node(operator, [x, *constants], attributes, outputs=[y])]
    graph = ir.Graph([x], [y], nodes=nodes, initializers=constants, opset_imports={"": 13})
    return ir.Model(graph, ir_version=8)


def random_layer(rng):
    """A graph of one convolution, the same in torch, and the shape of an input."""
    inputs, outputs = rng.choices([1, 2, 3, 5, 8], k=2)
    kernel, pads = rng.choices([1, 2, 3, 4], k=3), rng.choices([0, 1, 2], k=3)
    strides, dilations = rng.choices([1, 1, 1, 2, 3], k=3), rng.choices([1, 1, 1, 2], k=3)
    bias = rng.choice([None, torch.randn(outputs)])
    shape = (rng.randint(1, 2), inputs, *(rng.randint(7, 13) for _ in range(3)))
    how = {"strides": strides, "dilations": dilations, "pads": pads * 2}
    if rng.random() < 0.6:
        weight = torch.randn(outputs, inputs, *kernel)
        model = one_node("Conv", weight, bias, **how)
        return model, lambda x: F.conv3d(x, weight, bias, strides, pads, dilations), shape
    weight, extra = torch.randn(inputs, outputs, *kernel), [rng.randrange(n) for n in strides]
    model = one_node("ConvTranspose", weight, bias, output_padding=extra, **how)
    arguments = (weight, bias, strides, pads, extra, 1, dilations)
    return model, lambda x: F.conv_transpose3d(x, *arguments), shape


def test_every_form_equals_torch(monkeypatch):
    rng, seen = random.Random(0), []

    def any_form(layer, *_):
        forms = list(choice.forms(layer))
        form = rng.choice([form for form in forms if form.points] * 2 + forms)
        seen.append((layer.is_transposed, bool(form.points), form.layer.height.phases > 1))
        return form

    monkeypatch.setattr(choice, "fastest", any_form)
    for _ in range(250):
        model, function, shape = random_layer(rng)
        if volumes.in_slabs(model):
            Graph(ir.to_proto(model)).assert_matches(function, shape)
    assert len(seen) > 150 and len(set(seen)) >= 7


class Net(nn.Module):
    """Each layer that is done on slabs, and some that are not."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv3d(2, 16, 3, padding=1)
        self.block = nn.Sequential(
            nn.GroupNorm(4, 16, eps=0.1),
            nn.SiLU(),
            nn.Conv3d(16, 16, 3, padding=1),
            nn.InstanceNorm3d(16, affine=True),
            nn.PReLU(),
        )
        self.gate = nn.Conv3d(16, 16, 1)
        self.down = nn.Conv3d(16, 16, 3, 2, 1)
        self.norm = nn.BatchNorm3d(16)
        self.norm.running_mean.normal_()
        self.slopes = nn.PReLU(16)
        self.up = nn.ConvTranspose3d(16, 16, 2, 2)
        self.last = nn.Conv3d(34, 3, 1)

    def forward(self, x):
        y = self.first(x)
        y = y + self.block(y)
        y = y * self.gate(y.mean((2, 3, 4), keepdim=True)).sigmoid()
        low = self.slopes(self.norm(self.down(y).clamp(-1, 2)))
        again = F.interpolate(low, y.shape[2:], mode="trilinear")
        return self.last(torch.cat([y, again, x], 1)), self.up(low), F.max_pool3d(low, 1) + low


def scans(graph):
    nodes = (node for node in graph.proto.graph.node if node.op_type == "Scan")
    return [[inner.op_type for inner in node.attribute[0].g.node] for node in nodes]


@pytest.mark.parametrize("dynamic", [None, VOLUME], ids=["static", "volume"])
def test_a_network(dynamic, exporter):
    others = [(1, 2, 1, 2, 3), (3, 2, 13, 5, 9)] if dynamic else []
    example = (2, 2, 7, 6, 8)
    graph = assert_exports(randomized(Net()), example, exporter, dynamic, others, target="cpu")
    assert volumes.PATCH in graph.applied.patches
    onnx.checker.check_model(graph.proto, full_check=True)
    assert not {"InstanceNormalization", "BatchNormalization", "PRelu", "Clip"} & set(graph.ops)
    assert graph.ops["Conv"] <= 1  # the gate
    inside = {operator for body in scans(graph) for operator in body}
    assert {"Resize", "LeakyRelu", "Concat", "Sigmoid"} <= inside


class After(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layer, self.other = nn.Conv3d(8, 8, 3, padding=1), nn.Conv3d(8, 1, 3, padding=1)
        self.table = nn.Parameter(torch.randn(8, 1, 1, 1))
        self.function = function

    def forward(self, x):
        return self.function(self, self.layer(x), x)


AFTER = {
    "nearest": lambda m, y, x: F.interpolate(y, scale_factor=(1.7, 2, 0.6)),
    "nearest-exact": lambda m, y, x: F.interpolate(y, (5, 9, 4), mode="nearest-exact"),
    "fewer frames": lambda m, y, x: F.interpolate(y, scale_factor=0.7, mode="trilinear"),
    "corners": lambda m, y, x: F.interpolate(y, (9, 1, 4), mode="trilinear", align_corners=True),
    "one sample for all": lambda m, y, x: y - m.layer(x[:1]),
    "one frame for all": lambda m, y, x: m.layer(x[:, :, :1]) * y,
    "one channel for all": lambda m, y, x: (m.other(x) * m.table).relu() + y,
    "along the width": lambda m, y, x: y[..., :1] * m.table.flatten() + y.sum(-1, keepdim=True),
    "more axes": lambda m, y, x: y + x[None, :1] * m.table[None, None],
    "along the depth": lambda m, y, x: torch.cat([y, y.relu()], 2),
    "one group": lambda m, y, x: F.group_norm(y + 100, 1, m.table.flatten(), m.table.flatten()),
    "another view": lambda m, y, x: F.instance_norm(y.reshape(-1, 2, 24)).reshape(y.shape),
}


@pytest.mark.parametrize("name", AFTER)
def test_what_follows_a_convolution(name):
    model, others = After(AFTER[name]), [(1, 8, 2, 3, 2), (3, 8, 11, 5, 8)]
    graph = assert_exports(model, (2, 8, 6, 4, 8), "tracer", VOLUME, others, target="cpu")
    assert scans(graph)


MISFITS = {
    "sum": (lambda: After(lambda m, y, x: y + m.layer(x[:, :, :6])), (2, 8, 12, 4, 4)),
    "batches": (lambda: After(lambda m, y, x: y + m.layer(x[:2])), (4, 8, 6, 4, 4)),
    "joined": (lambda: After(lambda m, y, x: torch.cat([y, x[:, :, :6]], 1)), (2, 8, 7, 4, 4)),
    "too shallow": (lambda: nn.Conv3d(8, 32, 3), (2, 8, 2, 4, 4)),
}


@pytest.mark.parametrize("name", MISFITS)
def test_the_graph_fails_at_sizes_that_the_model_rejects(name):
    model, x = MISFITS[name][0](), torch.randn(MISFITS[name][1])
    graph = assert_exports(model, (2, 8, 6, 4, 4), "tracer", VOLUME, target="cpu")
    with pytest.raises(RuntimeError):
        model(x)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        graph(x)
    assert scans(graph)


def test_the_rounding_error_stays_small():
    layer, shape = nn.Conv3d(32, 32, 3, padding=1), (1, 32, 23, 8, 8)
    graph = assert_exports(
        layer, shape, "tracer", None, [torch.rand(shape) + 100], 2e-5, target="cpu"
    )
    assert scans(graph)[0].count("MatMul") == 2


def test_weights_are_stored_once_and_folded_into_blocked_kernels(exporter, tmp_path):
    model = nn.Sequential(nn.Conv3d(32, 32, 3, padding=1), nn.Conv3d(32, 16, 3, 2, 1)).eval()
    graph = export(model, (2, 32, 12, 8, 4), exporter, target="cpu")
    assert len(scans(graph)) == 2
    stored = sum(len(tensor.raw_data) for tensor in graph.proto.graph.initializer)
    assert stored < 1.05 * sum(parameter.nbytes for parameter in model.parameters())
    options = graph.session.get_session_options()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    type(graph.session)(graph.proto.SerializeToString(), options, ["CPUExecutionProvider"])
    assert "Einsum" not in {
        node.op_type for node in ir.load(tmp_path / "optimised.onnx").graph.all_nodes()
    }


@pytest.mark.parametrize(
    "options", [{"skip": volumes.PATCH}, {"opset": 12}, {"target": "onnxruntime"}], ids=str
)
def test_it_is_left_out(options):
    layer, options = nn.Conv3d(16, 16, 3, padding=1), {"target": "cpu"} | options
    assert list(assert_exports(layer, (1, 16, 6, 4, 4), "tracer", **options).ops) == ["Conv"]


@pytest.mark.parametrize("pick", [lambda y, keep: y[keep], lambda y, keep: y[: keep.sum()]])
def test_a_batch_that_values_may_empty_is_left(pick):
    model = After(lambda m, y, x: m.layer(pick(y, x.mean((1, 2, 3, 4)) > 0)))
    example = torch.rand(2, 8, 6, 4, 4)
    graph = assert_exports(model, example, "tracer", None, [-example], target="cpu")
    assert len(scans(graph)) == graph.ops["Conv"] == 1


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Sequential(nn.Conv3d(8, 8, 3, padding=1), nn.InstanceNorm3d(8))

    def forward(self, x):
        y = self.layer(x[0])
        for i in range(x.shape[0]):
            y = self.layer(y + x[i]).tanh()
        return y


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_inside_a_loop(precision, tmp_path):
    path, axes = tmp_path / "m.onnx", {"x": {0: "steps=1..6"}}
    example = (torch.randn(3, 1, 8, 6, 4, 4),)
    options = {"dynamic_axes": axes, "target": "cpu", "precision": precision}
    report = exportable.export(Recurrent().eval(), example, path, dynamo=False, **options)
    assert report.ok and volumes.PATCH in report.patches, report
    (loop,) = (node for node in ir.load(path).graph if node.op_type == "Loop")
    assert "Scan" in {node.op_type for node in loop.attributes["body"].as_graph()}


def test_a_fault_of_the_pass_leaves_the_stock_graph(monkeypatch, tmp_path):
    monkeypatch.setattr(volumes.convolutions, "floats", lambda x: np.float32(1.1 * np.asarray(x)))
    layer, example = nn.Conv3d(16, 16, 3, padding=1).eval(), (torch.randn(1, 16, 6, 4, 4),)
    report = exportable.export(layer, example, tmp_path / "m.onnx", dynamo=False, target="cpu")
    (finding,) = (f for f in report.findings if f.code == "patch-at-fault")
    assert report.ok and volumes.PATCH in finding.message
