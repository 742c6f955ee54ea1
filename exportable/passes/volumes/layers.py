"""The layers between convolutions, done on each slab as it is read."""

import functools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from exportable.passes import reading
from exportable.passes.volumes.slabs import Sizes, Slab, Volume, floats, numbers
from exportable.passes.writing import Writer

#: Operators that work on each value alone, or on those in one place.
_POINTWISE = (
    "Abs Add BatchNormalization Celu Clip Div Elu Erf Exp Gelu HardSigmoid HardSwish Identity"
    " LeakyRelu Max Min Mish Mul Neg PRelu Relu Selu Sigmoid Softplus Sub Tanh"
)
#: Those whose further operands are not broadcast.
_WITH_PARAMETERS = ("BatchNormalization", "Clip")
_CHANNELS = np.array([0, 1, 0, 0, 0])


def is_per_channel(value: ir.Value | None) -> bool:
    """Whether it is a constant that, against a volume, has one number for each channel or all."""
    tensor = reading.constant(value)
    if tensor is None or tensor.dtype != ir.DataType.FLOAT or len(tensor.shape) > 5:
        return False
    return tensor.size in (1, (1, 1, 1, 1, *tensor.shape.numpy())[-4])


def is_pointwise(node: ir.Node) -> bool:
    is_training = reading.attribute(node, "training_mode") or len(node.outputs) > 1
    return not node.domain and node.op_type in _POINTWISE.split() and not is_training


def varying_operands(node: ir.Node) -> list[ir.Value]:
    """Those of a pointwise node that have to be read as volumes."""
    operands = node.inputs[:1] if node.op_type in _WITH_PARAMETERS else node.inputs
    return [x for x in operands if x is not None and not is_per_channel(x)]


def pointwise(write: Writer, node: ir.Node, operands: Sequence[Volume | ir.Value | None]) -> Volume:
    """`node`, whose operands are volumes and constants that are `is_per_channel`."""
    operator = node.op_type
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    slope = reading.constant(node.inputs[-1])
    if operator == "PRelu" and slope is not None and slope.size == 1:  # which has no vector kernel
        operator, operands = "LeakyRelu", operands[:1]
        attributes = {"alpha": slope.numpy().item()}
    first, *others = dict.fromkeys(x.sizes for x in operands if isinstance(x, Volume))
    tensors = (reading.constant(x) for x in operands if isinstance(x, ir.Value))
    shapes = [_CHANNELS * tensor.size for tensor in tensors if tensor and tensor.size > 1]
    shapes = [*(sizes.all for sizes in others), *shapes]
    sizes = first
    if shapes:
        shape = write("Max", first.all, *shapes)
        sizes = Sizes(write, _checked(write, shape, [first, *others], "Sum") if others else shape)

    def frames(slab: Slab) -> ir.Value:
        def operand(x: Volume | ir.Value | None) -> ir.Value | None:
            if isinstance(x, Volume):
                return slab.read(x)
            is_broadcast = x is not None and operator not in _WITH_PARAMETERS
            return slab.write("Reshape", x, [-1, 1, 1]) if is_broadcast else x

        return slab.write(operator, *map(operand, operands), **attributes)

    return Volume(sizes, frames)


def _checked(
    write: Writer, shape: ir.Value, parts: Sequence[Sizes], operator: str, **attributes: int
) -> ir.Value:
    """`shape`, in a graph that fails if `operator` can't join these batches and depths.

    No slab shows that, and the graph would give a result at sizes that the model rejects.
    """
    hidden = np.array([True, False, True, False, False])
    blanks = (write("ConstantOfShape", write("Where", hidden, part.all, 1)) for part in parts)
    return write("Where", hidden, write("Shape", write(operator, *blanks, **attributes)), shape)


def is_concatenation(node: ir.Node | None) -> bool:
    return bool(node and node.op_type == "Concat" and reading.attribute(node, "axis") in (1, -4))


def concatenated(write: Writer, parts: Sequence[Volume]) -> Volume:
    """Along the channels."""
    shape = parts[0].sizes.all
    for part in parts[1:]:
        shape = write("Add", shape, write("Mul", part.sizes.all, _CHANNELS))
    sizes = Sizes(write, _checked(write, shape, [part.sizes for part in parts], "Concat", axis=1))
    return Volume(sizes, lambda slab: slab.write("Concat", *map(slab.read, parts), axis=1))


def is_plain_resize(node: ir.Node) -> bool:
    """Whether each frame of the result is a mix of two neighbours in the input."""
    read = functools.partial(reading.attribute, node)
    if (node.domain, node.op_type) != ("", "Resize") or read("antialias") or read("axes"):
        return False
    crops = read("coordinate_transformation_mode") == "tf_crop_and_resize"
    return read("mode", "nearest") in ("nearest", "linear") and not crops


def resized(write: Writer, node: ir.Node, x: Volume) -> Volume:
    """The operator itself says where each frame lies, and how large it is, by resizing a ramp."""
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    wanted = reading.argument(node, 3)

    def resize(write: Writer, y: ir.Value, axes: list[int]) -> ir.Value:
        """Along `axes` of the volume, which are the last ones of `y`, of four."""
        kept = 4 - len(axes)
        if wanted is None:
            scales = write("Gather", node.inputs[2], axes)
            scales = write("Concat", floats([1] * kept), scales, axis=0)
            return write("Resize", y, None, scales, **attributes)
        shape = write("Gather", write("Shape", y), range(kept)), write("Gather", wanted, axes)
        return write("Resize", y, None, None, write("Concat", *shape, axis=0), **attributes)

    ramp = write("Cast", numbers(write, x.sizes.depth), to=ir.DataType.FLOAT)
    places = write("Reshape", resize(write, write("Reshape", ramp, [1, 1, 1, -1]), [2]), [-1])
    floors = write("Floor", places)
    shares = write("Reshape", write("Sub", places, floors), [-1, 1, 1, 1])
    below = write("Cast", floors, to=ir.DataType.INT64)
    above = write("Min", write("Add", below, [1]), write("Sub", x.sizes.depth, [1]))
    blank = write("ConstantOfShape", write("Concat", [1, 1], x.sizes.plane, axis=0))
    plane = write("Gather", write("Shape", resize(write, blank, [3, 4])), [2, 3])
    shape = write("Concat", x.sizes.batch, x.sizes.channels, write("Shape", places), plane, axis=0)

    def frames(slab: Slab) -> ir.Value:
        write = slab.write

        def read(table: ir.Value) -> ir.Value:
            return Slab(write, x.sizes, slab.sample, write("Gather", table, slab.depths)).read(x)

        y = read(below)
        if attributes.get("mode") == "linear":
            share = write("GatherND", shares, slab.depths)
            y = write("Add", y, write("Mul", write("Sub", read(above), y), share))
        return resize(write, y, [3, 4])

    return Volume(Sizes(write, shape), frames)


def normalised(
    write: Writer, x: Volume, groups: int, epsilon: float, affine: Sequence[tuple[str, ir.Value]]
) -> Volume:
    """Group norm of `x`, which has its moments, and then each Mul or Add of `affine`."""
    means, variances = (write("Reshape", m, [0, groups, -1]) for m in x.moments)
    mean = write("GlobalAveragePool", means)
    spread = write("Sub", means, mean)
    variance = write("GlobalAveragePool", write("Add", variances, write("Mul", spread, spread)))
    scale = write("Reciprocal", write("Sqrt", write("Add", variance, floats(epsilon))))
    shift = write("Neg", write("Mul", mean, scale))

    in_group = write("Div", x.sizes.channels, [groups])
    scale, shift = (write("Flatten", write("Expand", v, in_group)) for v in (scale, shift))
    for operator, constant in affine:
        constant = write("Reshape", constant, [-1])
        shift = write(operator, shift, constant)
        scale = write("Mul", scale, constant) if operator == "Mul" else scale
    zeros = write("ConstantOfShape", x.sizes.channels)
    ones = write("Add", zeros, floats(1))

    def frames(slab: Slab) -> ir.Value:
        write = slab.write
        own = (write("Gather", v, write("Squeeze", slab.sample)) for v in (scale, shift))
        # One pass over the slab, where Mul and Add take two.
        return write("BatchNormalization", slab.read(x), *own, zeros, ones, epsilon=0.0)

    return Volume(x.sizes, frames)
