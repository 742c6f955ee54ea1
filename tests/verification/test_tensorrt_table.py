"""The table of TensorRT's limits: for each version, and against NVIDIA's builder."""

import onnx
import pytest

from exportable.targets import TARGETS, target_named
from exportable.verification.tensorrt import builder, limits


def constant(name, kind, values):
    return f"{name} = Constant<value = {kind} {{{values}}}>() "


def graph(given, result, body, opset=20):
    header = f'<ir_version: 9, opset_import: ["": {opset}]>'
    return onnx.parser.parse_model(f"{header} g ({given} x) => ({result}[] y) {{ {body} }}")


def errors(proto, version=None):
    found = limits.check(proto, {}, version)
    return {
        f.code.removeprefix("tensorrt-")
        for f in found
        if f.severity == "error" or f.code == "tensorrt-opset"
    }


PLANE, SQUARE = "float[1,1,8,8]", "float[2,2]"
RESIZE = constant("s", "float[4]", "1,1,0.5,0.5") + 'y = Resize<mode="linear"{}>(x, "", s)'
TOP = constant("k", "int64[1]", "%d") + "y, i = TopK(x, k)"
SCATTER = constant("i", "int64[1,1]", "0") + 'y = ScatterND<reduction="%s">(x, i, x)'
NORM = constant("s", "float[2]", "1,1") + "%s = LayerNormalization(x, s)"
#: Each limit, from both sides: the error, the input, the output's type, and the nodes.
CASES = [
    (None, "uint8[4]", "float", "y = Cast<to=1>(x)"),
    (None, "float[4]", "uint8", "y = Cast<to=2>(x)"),
    ("type", "float[4]", "float", "a = Cast<to=2>(x) y = Cast<to=1>(a)"),
    ("type", "uint8[4,3]", "float", "a = Transpose(x) y = Cast<to=1>(a)"),
    ("type", "float[4]", "float", "a = Cast<to=5>(x) y = Cast<to=1>(a)"),
    ("type", "int16[4]", "float", "y = Cast<to=1>(x)"),
    (None, "float[4]", "float", "a = Cast<to=3>(x) y = Cast<to=1>(a)"),
    (None, "double[4]", "double", "y = Add(x, x)"),
    ("type", "int64[2,2]", "int64", "y = MatMul(x, x)"),
    ("type", "int32[2,2]", "int32", "y = MatMul(x, x)"),
    (None, SQUARE, "float", "y = MatMul(x, x)"),
    ("type", "bool[4]", "bool", "y = ReduceMax(x)"),
    ("type", "bool[4]", "bool", "y = ReduceMin(x)"),
    (None, "int64[4]", "int64", "y = ReduceMax(x)"),
    ("operator", "int32[4]", "int32", "y = BitwiseAnd(x, x)"),
    ("operator", SQUARE, "float", "y = Det(x)"),
    ("option", SQUARE, "float", 'y = Einsum<equation="aB,Bc->ac">(x, x)'),
    (None, SQUARE, "float", 'y = Einsum<equation="...b,bc->...c">(x, x)'),
    (None, PLANE, "float", "y = MaxPool<kernel_shape=[2,2]>(x)"),
    ("option", PLANE, "float", "y, i = MaxPool<kernel_shape=[2,2]>(x)"),
    ("option", PLANE, "float", "y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)"),
    ("option", PLANE, "float", "y = AveragePool<kernel_shape=[2,2], dilations=[2,2]>(x)"),
    (None, "float[1,3,3,3,3]", "float", "y = GridSample(x, x)"),
    (None, PLANE, "float", RESIZE.replace("{}", "")),
    ("option", PLANE, "float", RESIZE.replace("{}", ", antialias=1")),
    (
        "option",
        PLANE,
        "float",
        RESIZE.replace("{}", ', coordinate_transformation_mode="half_pixel_symmetric"'),
    ),
    (None, "float[4000]", "float", TOP % 3840),
    ("topk", "float[4000]", "float", TOP % 3841),
    (None, "float[1]", "float", SCATTER % "none"),
    ("option", "float[1]", "float", SCATTER % "add"),
    (None, "float[2]", "float", constant("i", "int64[2]", "0,0") + "y = ScatterElements(x, i, x)"),
    (
        "option",
        "float[1]",
        "float",
        constant("i", "int64[2]", "0,0") + "u = Concat<axis=0>(x, x) y = ScatterElements(x, i, u)",
    ),
    (None, SQUARE, "int64", "y = ArgMax(x)"),
    ("option", "float[2]", "int64", "y = ArgMax(x)"),
    (None, SQUARE, "float", NORM % "y"),
    ("option", SQUARE, "float", NORM % "y, mean, spread"),
    (None, "float[1,1,1,1,1,1,1,2]", "float", "y = Relu(x)"),
    ("rank", "float[1,1,1,1,1,1,1,1,2]", "float", "y = Relu(x)"),
]


def test_each_limit_from_both_sides():
    assert [errors(graph(*case)) for _, *case in CASES] == [{c} - {None} for c, *_ in CASES]


@pytest.mark.tensorrt
def test_the_builder_refuses_just_what_the_table_does(tmp_path):
    path, differing = tmp_path / "m.onnx", []
    with builder.started("tensorrt_rtx") as nvidias:
        for _, *case in CASES:
            onnx.save(proto := graph(*case), path)
            built = (
                not nvidias.ask("parse", str(path)) and nvidias.ask("build", {}, {}, False) == []
            )
            differing += [case] * (built == bool(errors(proto)))
    assert not differing


@pytest.mark.tensorrt
def test_the_parser_has_the_tables_operators():
    import tensorrt_rtx as trt

    logger = trt.Logger()
    network = trt.Builder(logger).create_network()
    parser = trt.OnnxParser(network, logger)
    standard = {s.name for s in onnx.defs.get_all_schemas_with_history() if is_readable(s)}
    parsed = set(filter(parser.supports_operator, standard))
    assert parsed <= limits.SINCE.keys()
    assert standard & limits.SINCE.keys() - parsed == {"DFT", "DeformConv"}  # full TensorRT's alone


def is_readable(schema):
    return schema.domain == "" and schema.since_version <= 25


@pytest.mark.parametrize(
    ("code", "last", "first", "case"),
    [
        ("operator", "11.1", "11.2", ("float[1,8,1]", "float", "y = DFT(x)")),
        ("option", "11.1", "11.2", ("float[1,3,3,3,3]", "float", "y = GridSample(x, x)")),
        ("opset", "11.1", "11.2", (SQUARE, "float", "y = Relu(x)", 25)),
        ("opset", "10.5", "10.6", (SQUARE, "float", "y = Relu(x)", 22)),
        ("option", "10.11", "10.12", (SQUARE, "float", 'y = Einsum<equation="...a->...">(x)')),
    ],
)
def test_a_limit_ends_with_a_version(code, last, first, case):
    before, after = (TARGETS[f"tensorrt-{name}"].tensorrt_version for name in (last, first))
    assert (errors(graph(*case), before), errors(graph(*case), after)) == ({code}, set())


def test_an_unknown_version_is_refused():
    with pytest.raises(ValueError, match=r"tensorrt-10\.0 to tensorrt-11\."):
        target_named("tensorrt-8.6")
