"""The passes on a Scan, and on an If inside a Loop, where the counts are known by hand."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

import exportable
from exportable.passes.precision.narrowing import narrowed
from exportable.passes.precision.plan import Plan
from exportable.verification.precision.running import measure
from support import Apply

WEIGHTS = torch.tensor([[0.3, -0.7], [0.9, 0.1]])
HEAD = """<ir_version: 9, opset_import: ["": 18]> g (float[n, 3, 2] x) => (float[3, 2] y)
    <float[2, 2] w = {0.3, -0.7, 0.9, 0.1}, int64[1] zero = {0}, float limit = {0.0}> {
    peaks = ReduceMax<keepdims=0>(x, zero) start = MatMul(peaks, w)"""
SCAN = """y, all = Scan(start, x) <num_scan_inputs=1, scan_output_axes=[0],
    scan_input_directions=[1], body=
    b (float[3, 2] s, float[3, 2] row) => (float[3, 2] t, float[3, 2] out)
    { p = MatMul(s, w) a = Transpose(row) b = Transpose(a) q = Add(p, b)
     t = Tanh(q) out = Identity(p) }> }"""
LOOP = """size = Shape<end=1>(x) n = Squeeze(size) one = Constant<value_int=1>() turns = Sub(n, one)
    go = Constant<value=bool{1}>() y = Loop(turns, go, start) <body=
    b (int64 i, bool c, float[3, 2] s) => (bool d, float[3, 2] t) {
    d = Identity(c) row = Gather(x, i) top = ReduceMin<keepdims=0>(row) up = Greater(top, limit)
    t = If(up) <then_branch=yes () => (float[3, 2] p) { p = MatMul(s, w) },
    else_branch=no () => (float[3, 2] q) { r = MatMul(row, w) q = Add(r, start) }> }> }"""


def scanned(x):
    state = x.amax(0) @ WEIGHTS
    for row in x.flip(0):
        state = torch.tanh(state @ WEIGHTS + row)
    return state


def looped(x):
    state = start = x.amax(0) @ WEIGHTS
    for row in x[:-1]:
        state = state @ WEIGHTS if row.min() > 0 else row @ WEIGHTS + start
    return state


def planned(text, *inputs):
    model = ir.from_onnx_text(HEAD + text)
    runs = measure(model, [{"x": x.numpy()} for x in inputs], 1)
    products = [node for node in model.graph.all_nodes() if node.op_type == "MatMul"]
    return model, runs, Plan(model, runs, False), products


def rows(*signs):
    return torch.tensor(signs)[:, None, None] * (torch.rand(len(signs), 3, 2) + 1)


def test_each_turn_counts_and_the_largest_value_of_any_is_seen():
    x = rows(1, -1, -50, 1, -1, 1)
    _, (run,), plan, products = planned(LOOP, x)
    assert [plan.multiply_adds(node) for node in products] == [12, 2 * 12, 3 * 12]
    assert run.peaks[products[2].outputs[0]] == pytest.approx((x[2] @ WEIGHTS).abs().max())
    _, _, plan, products = planned(SCAN, x)
    assert [plan.multiply_adds(node) for node in products] == [12, 6 * 12]


@pytest.mark.parametrize(("signs", "untried"), [((1,), [1, 2]), ((1, 1), [2]), ((-1, 1), [1])])
def test_what_never_ran_is_not_converted(signs, untried):
    _, _, plan, products = planned(LOOP, rows(*signs))
    assert [i for i, node in enumerate(products) if node not in plan.half()] == untried
    assert {plan.reasons[products[i]] for i in untried} == {"untried"}


@pytest.mark.parametrize("target", ["cpu", pytest.param("tensorrt", marks=pytest.mark.tensorrt)])
@pytest.mark.parametrize(
    ("text", "function"), [(SCAN, scanned), (LOOP, looped)], ids=["scan", "loop"]
)
def test_the_result_is_strongly_typed(tmp_path, text, function, target):
    x = rows(1, -1, 1, -1)
    model, _, plan, products = planned(text, x)
    before = ir.to_proto(model).SerializeToString()
    assert plan.half() >= set(products)
    ir.save(narrowed(model, plan.half(), ()), path := tmp_path / "half.onnx")
    assert ir.to_proto(model).SerializeToString() == before
    onnx.checker.check_model(path, full_check=True)
    (weights,) = [w for w in onnx.load(path).graph.initializer if len(w.dims) == 2]
    assert onnx.numpy_helper.to_array(weights).dtype == np.float16
    axes = {"x": {0: "n=2..6"}}
    report = exportable.verify(Apply(function), path, (x,), target=target, dynamic_axes=axes)
    assert report.ok and report.precision == "float16", str(report)
    assert target == "cpu" or report.tensorrt in ("built", "run")
