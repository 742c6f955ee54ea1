"""Known blockers for TensorRT, found in the graph with no GPU. docs/targets.md lists the sources.

The operator table and the restrictions are those of docs/operators.md in onnx/onnx-tensorrt for
TensorRT 10.15. Its columns of types are left out: the parser takes more types than they list.
"""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from exportable.findings import Finding, Severity
from exportable.passes import reading
from exportable.verification import graphs, runtimes

VERSION = "10.15"
OPSETS = range(9, 25)
#: docs.nvidia.com/deeplearning/tensorrt/latest/_static/operators/TopK.html
MOST_TOP_K = 3840
#: docs.nvidia.com/deeplearning/tensorrt/latest/_static/operators/NMS.html
MOST_NMS_BOXES = 5000
#: nvinfer1::Dims64::MAX_DIMS in the C++ API reference of TensorRT 10.2
MOST_AXES = 8

_SUPPORTED_NAMES = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool
    BatchNormalization BlackmanWindow Cast CastLike Ceil Celu Clip Concat Constant ConstantOfShape
    Conv ConvTranspose Cos Cosh CumSum DeformConv DepthToSpace DequantizeLinear Div Dropout Einsum
    Elu Equal Erf Exp Expand EyeLike Flatten Floor Gather GatherElements GatherND Gelu Gemm
    GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample
    GroupNormalization GRU HammingWindow HannWindow HardSigmoid HardSwish Hardmax Identity If
    ImageScaler InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log
    LogSoftmax Loop LpNormalization LpPool LRN LSTM MatMul Max MaxPool Mean
    MeanVarianceNormalization Min Mish Mod Mul Neg NonMaxSuppression NonZero Not OneHot Or Pad
    ParametricSoftplus Pow PRelu QuantizeLinear RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence
    RMSNormalization RNN RoiAlign RotaryEmbedding Round ScaledTanh Scan Scatter ScatterElements
    ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign
    SpaceToDepth Split Sqrt Squeeze STFT Sub Sum Tan Tanh TensorScatter ThresholdedRelu Tile TopK
    Transpose Trilu Unsqueeze Upsample Where Xor
"""
SUPPORTED = frozenset(_SUPPORTED_NAMES.split())
_COORDINATES = {
    "align_corners",
    "asymmetric",
    "half_pixel",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
}
#: For an operator, the inputs whose values decide the shape of its output.
_SHAPING_INPUTS = {
    "Compress": (1,),
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "NonMaxSuppression": (0, 1),
    "NonZero": (0,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Slice": (1, 2, 4),
    "Tile": (1,),
    "TopK": (1,),
    "Unique": (0,),
}
#: For each code: how grave it is, and what to do.
_ADVICE: dict[str, tuple[Severity, str]] = {
    "operator": ("error", "compute this in another way, or give TensorRT a plugin for it"),
    "option": ("error", "compute this in another way, or outside the graph"),
    "topk": ("error", f"keep k at or below {MOST_TOP_K}; a sort is a TopK of everything"),
    "nms": ("error", f"keep the best {MOST_TOP_K} boxes or fewer before NMS"),
    "rank": ("error", "merge axes that stay next to each other"),
    "data-dependent-shape": ("warning", "use a mask or a fixed k, or give it an output allocator"),
    "float64": ("warning", "check that float32 is exact enough here"),
    "computed-pad": ("warning", "export inside exportable.patched, or pad by Python ints"),
    "instance-norm": ("warning", 'export with target="tensorrt", which writes it as reductions'),
    "if": ("warning", "in place of squeeze(dim), index the axis away or use reshape"),
    "scatter": ("note", "build the tensor with cat or where, not by writing to a slice"),
}


def check(source: reading.Source, feed: runtimes.Feed) -> list[Finding]:
    """One finding for each kind of blocker and operator, at the first node that has it."""
    findings = []
    facts = _Facts(source, feed)
    if (opset := reading.opset(facts.graph)) not in OPSETS:
        message = f"TensorRT {VERSION} reads opsets {OPSETS[0]} to {OPSETS[-1]}, not {opset}"
        findings.append(Finding("tensorrt-opset", message, severity="error"))
    places = collections.defaultdict(list)
    for node in reading.nodes(facts.graph):
        for code, message in (*facts.blockers(node), *facts.risks(node)):
            places[code, "" if code in ("float64", "rank") else node.op_type].append(
                (node, message)
            )
    for (code, _), ((node, message), *others) in places.items():
        severity, remedy = _ADVICE[code]
        finding = reading.finding_at(node, f"tensorrt-{code}", message, remedy, severity)
        if others:
            modules = dict.fromkeys(reading.module_of(other) or "the root" for other, _ in others)
            more = f"{finding.message}; {len(others)} more in {graphs.some(list(modules))}"
            finding = dataclasses.replace(finding, message=more)
        findings.append(finding)
    return findings


class _Facts:
    """What is known about the graph's values: types, shapes, and what they are computed from."""

    def __init__(self, source: reading.Source, feed: runtimes.Feed) -> None:
        self.graph = graph = reading.read(source)
        self.functions = {(f.domain, f.name) for f in graph.functions.values()}
        self.static = all(isinstance(n, int) for x in graphs.inputs(graph) for n in x.shape or ())
        fed = graphs.fed(graph)
        self.computed = reading.downstream(graph, fed)
        self.from_data = reading.downstream(graph, fed, lambda n: n.op_type in ("Shape", "Size"))
        with contextlib.suppress(Exception):  # what cannot be inferred is not checked
            ShapeInferencePass(check_type=False, strict_mode=False)(graph)
        # A k, a number of boxes or a rank that the graph computes is measured on the example.
        self.measured: dict[str, Any] = {}
        watched = {"TopK": 1, "NonMaxSuppression": 0, "Reshape": 1}
        wanted = {
            value.name or "": None
            for node in graph.graph
            if node.op_type in watched
            and (value := reading.argument(node, watched[node.op_type])) is not None
            and (node.op_type != "Reshape" or node.outputs[0].shape is None)
        }
        if wanted:
            with contextlib.suppress(Exception):  # the trials report a graph that does not run
                self.measured = runtimes.inner_values(source, feed, wanted)

    def _measured(self, value: ir.Value | None) -> Any:
        return None if value is None else self.measured.get(value.name or "")

    def _shape(self, value: ir.Value | None) -> list[Any] | None:
        if (array := self._measured(value)) is not None:
            return list(array.shape)
        return None if value is None else graphs.port(value).shape

    def _value(self, value: ir.Value | None) -> Any:
        tensor = reading.constant(value)
        if tensor is None or isinstance(tensor, ir.ExternalTensor):
            return self._measured(value)
        return tensor.numpy()

    def blockers(self, node: ir.Node) -> Iterator[tuple[str, str]]:
        op = node.op_type
        standard = node.domain in ("", "ai.onnx")
        if (node.domain, op) not in self.functions and not (standard and op in SUPPORTED):
            name = op if standard else f"{node.domain}::{op}"
            yield "operator", f"TensorRT {VERSION} has no operator {name}"
        elif option := self._unsupported_option(node):
            yield "option", f"TensorRT {VERSION} has no {op} with {option}"
        if op == "TopK":
            k = (
                self._value(node.inputs[1])
                if len(node.inputs) > 1
                else reading.attribute(node, "k")
            )
            if k is not None and (k := k if isinstance(k, int) else k.item()) > MOST_TOP_K:
                yield "topk", f"TopK takes {k} values, and TensorRT at most {MOST_TOP_K}"
        if op == "NonMaxSuppression":
            boxes = (self._shape(node.inputs[0]) or [0, 0])[1]
            if isinstance(boxes, int) and boxes > MOST_NMS_BOXES:
                yield "nms", f"NMS gets {boxes} boxes, and TensorRT looks at {MOST_NMS_BOXES}"
        rank = max(len(self._shape(value) or ()) for value in node.outputs)
        if op == "Reshape" and (sizes := self._measured(reading.argument(node, 1))) is not None:
            rank = sizes.size
        if rank > MOST_AXES:
            yield "rank", f"a tensor has {rank} axes, and TensorRT allows {MOST_AXES}"

    def _unsupported_option(self, node: ir.Node) -> str | None:
        def option(name: str, default: Any = None) -> Any:
            return reading.attribute(node, name, default)

        match node.op_type:
            case "Resize" if option("antialias"):
                return "antialiasing"
            case "Resize" if (
                option("coordinate_transformation_mode", "half_pixel") not in _COORDINATES
            ):
                return f"coordinate mode {option('coordinate_transformation_mode')}"
            case "MaxPool" if len(node.outputs) > 1 and node.outputs[1].name:
                return "an output of indices"
            case "MaxPool" | "AveragePool" | "LpPool" if set(option("dilations", ())) - {1}:
                return "dilation"
            case "GridSample" if len(self._shape(node.inputs[0]) or range(4)) != 4:
                return "an input of other than 4 axes"
            case "ScatterND" if option("reduction", "none") != "none":
                return "a reduction"
        return None

    def risks(self, node: ir.Node) -> Iterator[tuple[str, str]]:
        op = node.op_type
        shaping = [x for i, x in enumerate(node.inputs) if i in _SHAPING_INPUTS.get(op, ())]
        if self.from_data.intersection(shaping):
            yield "data-dependent-shape", f"the shape that {op} returns depends on input values"
        if any(x and x.dtype == ir.DataType.DOUBLE for x in (*node.inputs, *node.outputs)):
            yield "float64", "TensorRT computes float64 in float32"
        if op == "Pad" and self.static and self.computed.intersection(node.inputs[1:2]):
            yield "computed-pad", "the amounts of a Pad are computed, though every size is static"
        if op == "InstanceNormalization" and not self.static:
            shape = self._shape(node.inputs[0])
            if shape is None or not all(isinstance(size, int) for size in shape[2:]):
                yield "instance-norm", "InstanceNormalization has a dynamic width, height or depth"
        if op == "If":
            yield "if", "TensorRT needs both branches of an If to return tensors of one rank"
        if op == "ScatterND":
            yield "scatter", "ScatterND copies the whole tensor for each write"
