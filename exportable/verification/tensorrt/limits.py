"""Known blockers for TensorRT, found in the graph with no GPU. docs/targets.md lists the sources.

The operator table and the restrictions are those of docs/operators.md in onnx/onnx-tensorrt for
TensorRT 10.15, and its changelog says since when. Its columns of types are left out: the parser
takes more types than they list.
"""

import collections
import contextlib
import dataclasses
import math
import re
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from exportable.findings import Finding, Severity
from exportable.passes import reading
from exportable.targets import TENSORRT_VERSIONS
from exportable.verification import graphs, runtimes

Version = tuple[int, int]
NEWEST = TENSORRT_VERSIONS[-1]
#: The newest opset that each version is known to read. The oldest is 9.
_OPSETS = {(10, 0): 20, (10, 6): 22, (10, 11): 23, (10, 15): 24, (11, 2): 25}
#: docs.nvidia.com/deeplearning/tensorrt/latest/_static/operators/TopK.html
MOST_TOP_K = 3840
#: docs.nvidia.com/deeplearning/tensorrt/latest/_static/operators/NMS.html
MOST_NMS_BOXES = 5000
#: nvinfer1::Dims64::MAX_DIMS in the C++ API reference of TensorRT 10.2
MOST_AXES = 8

_SUPPORTED_NAMES = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast
    CastLike Ceil Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum
    DepthToSpace DequantizeLinear Div Dropout Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor
    Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater
    GreaterOrEqual GridSample GroupNormalization GRU HardSigmoid HardSwish Hardmax Identity If
    ImageScaler InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log
    LogSoftmax Loop LpNormalization LpPool LRN LSTM MatMul Max MaxPool Mean
    MeanVarianceNormalization Min Mish Mod Mul Neg NonMaxSuppression NonZero Not OneHot Or Pad
    ParametricSoftplus Pow PRelu QuantizeLinear RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence
    RNN RoiAlign Round ScaledTanh Scan Scatter ScatterElements ScatterND Selu Shape Shrink Sigmoid
    Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan
    Tanh ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Upsample Where Xor
"""
_ADDED = {
    (10, 1): "DeformConv",
    (10, 4): "BlackmanWindow HammingWindow HannWindow",
    (10, 5): "STFT",
    (10, 14): "Attention",
    (10, 15): "RMSNormalization RotaryEmbedding TensorScatter",
    (11, 0): "Swish",
    (11, 2): "DFT",
}
#: For each operator, the first version that has it.
SINCE = dict.fromkeys(_SUPPORTED_NAMES.split(), (10, 0)) | {
    name: version for version, names in _ADDED.items() for name in names.split()
}
_T = ir.DataType
_NO_SUCH_TYPE = (_T.INT16, _T.UINT16, _T.UINT32, _T.UINT64, _T.COMPLEX64, _T.COMPLEX128, _T.STRING)
#: Types that the parser has, and refuses for one operator.
_NOT_TAKEN = {"MatMul": (_T.INT32, _T.INT64), "ReduceMax": (_T.BOOL,), "ReduceMin": (_T.BOOL,)}
_TAKE_UINT8 = ("Cast", "Identity", "Shape", "Size")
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
    "type": ("error", "compute this in int32, and cast only the inputs and outputs"),
    "topk": ("error", f"keep k at or below {MOST_TOP_K}; a sort is a TopK of everything"),
    "nms": ("error", f"keep the best {MOST_TOP_K} boxes or fewer before NMS"),
    "rank": ("error", "merge axes that stay next to each other"),
    "growing-topk": ("warning", "declare the greatest size of each axis, or bound k with min()"),
    "data-dependent-shape": ("warning", "use a mask or a fixed k, or give it an output allocator"),
    "float64": ("warning", "check that float32 is exact enough here"),
    "computed-pad": ("warning", "export inside exportable.patched, or pad by Python ints"),
    "instance-norm": ("warning", 'export with target="tensorrt", which writes it as reductions'),
    "if": ("warning", "in place of squeeze(dim), index the axis away or use reshape"),
    "scatter": ("note", "build the tensor with cat or where, not by writing to a slice"),
}


def named(version: Version | None) -> str:
    return "TensorRT {}.{}".format(*version or NEWEST)


def check(
    source: reading.Source,
    feed: runtimes.Feed,
    version: Version | None = None,
    largest: runtimes.Feed | None = None,
    is_bounded: bool = False,
) -> list[Finding]:
    """One finding for each kind of blocker and operator, at the first node that has it.

    `feed` is the example, and `largest` has the greatest sizes known. With `is_bounded`, the graph
    claims none that are greater.
    """
    findings = []
    facts = _Facts(source, version or NEWEST, [feed, *filter(None, [largest])], is_bounded)
    newest = max(opset for since, opset in _OPSETS.items() if since <= facts.version)
    if not 9 <= (opset := reading.opset(facts.graph) or 0) <= newest:
        message = f"{named(version)} is known to read opsets 9 to {newest}, not {opset}"
        findings.append(Finding("tensorrt-opset", message))
    places = collections.defaultdict(list)
    for node in reading.nodes(facts.graph):
        for code, message in (*facts.blockers(node), *facts.risks(node)):
            places[code, "" if code in ("float64", "rank", "type") else node.op_type].append(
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

    def __init__(
        self, source: reading.Source, version: Version, feeds: list[runtimes.Feed], is_bounded: bool
    ) -> None:
        self.graph = graph = reading.read(source)
        self.version = version
        self.functions = {(f.domain, f.name) for f in graph.functions.values()}
        self.static = all(isinstance(n, int) for x in graphs.inputs(graph) for n in x.shape or ())
        fed = graphs.fed(graph)
        self.computed = reading.downstream(graph, fed)
        self.from_data = reading.downstream(graph, fed, lambda n: n.op_type in ("Shape", "Size"))
        with contextlib.suppress(Exception):  # what cannot be inferred is not checked
            ShapeInferencePass(check_type=False, strict_mode=False)(graph)
        # A k, a number of boxes or a rank that the graph computes is measured, on the largest feed.
        self.measured: dict[str, Any] = {}
        watched = {"TopK": 1, "NonMaxSuppression": 0, "Reshape": 1}
        wanted = {
            value.name or "": None
            for node in graph.graph
            if node.op_type in watched
            and (value := reading.argument(node, watched[node.op_type])) is not None
            and (node.op_type != "Reshape" or node.outputs[0].shape is None)
            and (node.op_type != "TopK" or _most(value) > MOST_TOP_K)
        }
        self._is_bounded, self._runs = is_bounded, []
        for feed in feeds if wanted else ():
            with contextlib.suppress(Exception):  # the trials report a graph that does not run
                self.measured = runtimes.inner_values(source, feed, wanted)
                self._runs.append(self.measured)

    def _may_grow(self, k: ir.Value) -> bool:
        """Whether `k` may pass the limit on inputs other than those that were measured."""
        if _most(k) <= MOST_TOP_K or k not in self.computed:
            return False
        if k in self.from_data or self.static:
            return k in self.from_data
        seen = [run[k.name].item() for run in self._runs if k.name in run]
        return len(seen) < 2 or (seen[0] != seen[1] and not self._is_bounded)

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
        since, subject = SINCE.get(op) if standard else None, named(self.version)
        if (node.domain, op) not in self.functions and not (since and since <= self.version):
            name = op if standard else f"{node.domain}::{op}"
            later = f", which came with {named(since)}" if since else ""
            yield "operator", f"{subject} has no operator {name}{later}"
        elif option := self._unsupported_option(node):
            yield "option", f"{subject} has no {op} with {option}"
        if fault := _unsupported_type(node):
            yield "type", f"TensorRT has {fault}"
        if op == "TopK":
            k = (
                self._value(node.inputs[1])
                if len(node.inputs) > 1
                else reading.attribute(node, "k")
            )
            if k is not None and (k := k if isinstance(k, int) else k.item()) > MOST_TOP_K:
                yield "topk", f"TopK takes {k} values, and TensorRT at most {MOST_TOP_K}"
            elif (given := reading.argument(node, 1)) and self._may_grow(given):
                yield "growing-topk", f"the k of a TopK may pass TensorRT's {MOST_TOP_K}"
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
            case "GridSample" if (rank := len(self._shape(node.inputs[0]) or range(4))) != 4:
                return None if rank == 5 and self.version >= (11, 2) else f"an input of {rank} axes"
            case "Einsum" if re.search("[A-Z]", option("equation")):
                return "capitals in its equation"
            case "Einsum" if "..." in option("equation") and self.version < (10, 12):
                return "an ellipsis"
            case "ArgMax" | "ArgMin" if len(self._shape(node.inputs[0]) or ()) == 1:
                return "an input of one axis"
            case "ScatterElements" if option("reduction", "none") == "none":
                data, places = (self._shape(x) or () for x in node.inputs[:2])
                sizes = zip(data, places, strict=False)
                if any(isinstance(n, int) and isinstance(m, int) and m > n for n, m in sizes):
                    return "more indices than places along an axis"
            case "LayerNormalization" if any(y.name for y in node.outputs[1:]):
                return "outputs of statistics"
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


def _unsupported_type(node: ir.Node) -> str | None:
    for value in filter(None, (*node.inputs, *node.outputs)):
        if value.dtype in _NO_SUCH_TYPE:
            return f"no {value.dtype.name.lower()}"
        if value.dtype in _NOT_TAKEN.get(node.op_type, ()):
            return f"no {node.op_type} of {value.dtype.name.lower()}"
        is_port = value.is_graph_input() or value.is_graph_output()
        if value.dtype == _T.UINT8 and not (is_port and node.op_type in _TAKE_UINT8):
            return "uint8 only for an input that is cast at once, or an output that just was"
    return None


def _most(value: ir.Value | None) -> float:
    """A bound on the largest element of `value`, where that is plain to see."""
    if (tensor := reading.constant(value)) is not None:
        return float(tensor.numpy().max(initial=0)) if tensor.size <= MOST_AXES else math.inf
    if value is None or (node := value.producer()) is None:
        return math.inf
    match node.op_type:
        case "Cast" | "Gather" | "Identity" | "Reshape" | "Squeeze" | "Unsqueeze":
            return _most(node.inputs[0])
        case "Min":
            return min(map(_most, node.inputs))
        case "Clip":
            return min(_most(node.inputs[0]), _most(reading.argument(node, 2)))
        case "ReduceMin" if (stack := _producer(node.inputs[0], "Concat")) is not None:
            return min(map(_most, stack.inputs))
        case "Where" if (test := _producer(node.inputs[0], "Less")) is not None:
            pairs = zip(test.inputs, node.inputs[1:], strict=True)
            if all(_is_same(a, b) for a, b in pairs):
                return min(map(_most, node.inputs[1:]))
    return math.inf


def _producer(value: ir.Value | None, operator: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type == operator else None


def _is_same(a: ir.Value | None, b: ir.Value | None) -> bool:
    a, b = (cast.inputs[0] if (cast := _producer(x, "Cast")) else x for x in (a, b))
    return a is b or (None not in map(reading.constant, (a, b)) and _most(a) == _most(b))
