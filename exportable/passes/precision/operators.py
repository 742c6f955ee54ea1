"""What the choice of a precision needs to know of each operator."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from exportable.passes import reading

Shape = Sequence[int]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Sums of products, which are what float16 speeds up.
PRODUCTS = _names(
    "Attention Conv ConvTranspose DeformConv Einsum Gemm GRU LSTM MatMul MultiHeadAttention RNN"
)
#: These hand on every value of their first input, and no other.
VIEWS = _names("DepthToSpace Flatten Identity Reshape SpaceToDepth Squeeze Transpose Unsqueeze")
#: These only pick and arrange values, so they round nothing.
MOVES = VIEWS | _names(
    "Concat Expand Gather GatherElements GatherND Pad Slice Split Tile Trilu Where"
)
#: Their results are small whatever their inputs, and so are no coordinates.
BOUNDED = _names(
    "Cos GroupNormalization InstanceNormalization LayerNormalization Sigmoid Sin Softmax Tanh"
)
#: What may compute in float16. Every other operator stays in float32.
HALF = (PRODUCTS | MOVES | BOUNDED) - {"Cos", "DeformConv", "Sin"} | _names(
    "Abs Add AveragePool BatchNormalization Clip Div Elu Erf Gelu GlobalAveragePool GlobalMaxPool"
    " HardSigmoid HardSwish LeakyRelu Max MaxPool Min Mul Neg PRelu ReduceMax ReduceMin Relu Resize"
    " RotaryEmbedding ScatterND Selu Sub"
)
#: These give more, the more values they read.
SUMS = _names("CumSum ReduceL1 ReduceL2 ReduceSum ReduceSumSquare")
#: What these add up, or give, grows with the sizes or leaves the range at the next input.
WIDE = SUMS | _names(
    "Exp Log LogSoftmax Pow Reciprocal ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd Softplus"
    " Sqrt"
)
#: These take any type of float, and their results do not follow it.
ANY_TYPE = _names("Cast Shape Size")
#: These take features at the places that their second input gives.
SAMPLERS = _names("GridSample MaxRoiPool RoiAlign Upsample")
#: The inputs that are places, sizes or angles.
COORDINATES = {
    **dict.fromkeys(_names("AffineGrid Ceil Cos Floor NonMaxSuppression Round Sin Tan"), (0,)),
    **dict.fromkeys(SAMPLERS, (1,)),
    "DeformConv": (2,),
    "Mod": (0, 1),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
}
#: The input whose values are put in order. Rounding would tie them.
RANKED = {"ArgMax": 0, "ArgMin": 0, "Hardmax": 0, "NonMaxSuppression": 1, "TopK": 0}
_STEPS = _names(
    "Ceil Equal Floor Greater GreaterOrEqual Less LessOrEqual Mod NonZero Round Sign"
    " ThresholdedRelu Unique"
)


def may_be_half(node: ir.Node) -> bool:
    if node.op_type == "ScatterND" and reading.attribute(node, "reduction", "none") != "none":
        return False
    return node.op_type in HALF and node.domain in ("", "com.microsoft")


def operands(node: ir.Node) -> range:
    """The inputs that have the node's own type, if they are floats."""
    return range(1 if node.op_type == "Resize" else len(node.inputs))


def is_wide(node: ir.Node) -> bool:
    return node.op_type in WIDE or (node.op_type == "Mul" and node.inputs[0] is node.inputs[1])


def is_cast_to_whole(node: ir.Node) -> bool:
    return node.op_type == "Cast" and ir.DataType(reading.attribute(node, "to")).is_integer()


def is_average(node: ir.Node) -> bool:
    """Whether it is a product with weights from a Softmax, which add up to 1."""
    makers = [value.producer() for value in node.inputs if value is not None]
    for maker in makers:
        if maker is not None and maker.op_type in MOVES | {"Cast", "Dropout"}:
            before = (value.producer() for value in maker.inputs if value is not None)
            makers += [other for other in before if other not in makers]
    return "Attention" in node.op_type or any(m and m.op_type == "Softmax" for m in makers)


def decides(node: ir.Node) -> bool:
    """Whether the least change of a float that it reads can change its result by any amount."""
    if node.op_type == "GridSample":
        return bool(reading.attribute(node, "mode") == "nearest")
    if node.op_type == "Cast":
        return not ir.DataType(reading.attribute(node, "to")).is_floating_point()
    is_indexed = node.op_type == "MaxPool" and len(node.outputs) > 1
    return node.op_type in _STEPS or node.op_type in RANKED or is_indexed


def terms(node: ir.Node, shapes: Sequence[Shape]) -> tuple[int, int]:
    """How many sums a product or one of `SUMS` has, and how many terms each.

    `shapes` are those of its first three inputs, empty for one that it lacks, and of its result.
    """
    a, b, c, result = shapes
    count = math.prod(result)
    if node.op_type in SUMS:  # a CumSum's axis is not known here
        return count, math.prod(a) // (1 if node.op_type == "CumSum" else count or 1)
    match node.op_type:
        case "Conv" | "DeformConv":
            return count, math.prod(b[1:])
        case "ConvTranspose":
            return math.prod(a), math.prod(b[1:])
        case "MatMul":
            return count, a[-1]
        case "Gemm":
            return count, a[0 if reading.attribute(node, "transA") else 1]
        case "GRU" | "LSTM" | "RNN":
            return math.prod(a[:2]) * math.prod(b[:2]), b[2] + c[2]
        case "Einsum":
            return count, _summed(reading.attribute(node, "equation"), (a, b, c))
    return math.prod(a) + count, b[-2]  # attention: each query with each key, and then each value


def _summed(equation: str, shapes: Sequence[Shape]) -> int:
    given, arrow, kept = equation.replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    for letters, shape in zip(given.split(","), shapes, strict=False):
        before, _, after = letters.partition("...")
        sizes |= zip(before, shape, strict=False)
        sizes |= zip(reversed(after), reversed(shape), strict=False)
    gone = (x for x in sizes if (x not in kept if arrow else given.count(x) > 1))
    return math.prod(sizes[letter] for letter in gone)
