"""3-D convolutions, also transposed ones, as one 2-D convolution for each slab."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from exportable.passes.volumes.kernels import Form, Layer, winograd
from exportable.passes.volumes.slabs import (
    Sizes,
    Tiling,
    Volume,
    floats,
    numbers,
    scanned,
    with_axes,
)
from exportable.passes.writing import Writer


def convolved(write: Writer, x: Volume, form: Form, with_moments: bool) -> Volume:
    layer, along = form.layer, form.layer.depth.axis
    sizes = _sizes(write, x, layer)
    as_image = write("Concat", [1, form.groups * form.inputs], x.sizes.plane, axis=0)
    interleaved = _interleaving(write, layer, sizes)

    def compute(write: Writer, y: ir.Value, inside: ir.Value) -> ir.Value:
        if form.points:
            mix, _, unmix = map(floats, winograd(form.points, along.kernel))
            y = write("MatMul", write("Mul", mix, write("Transpose", inside)), write("Flatten", y))
        elif along.before or along.after:
            y = write("Mul", write("Flatten", y), inside)
        y = _conv2d(write, write("Reshape", y, as_image), form)
        if form.points:
            y = with_axes(write("MatMul", unmix, write("Reshape", y, [form.points, -1])), 2)
        return interleaved(write, y)

    offsets = (form.frames * along.dilation - along.before).tolist()
    tiling = Tiling(offsets, form.steps * along.stride, form.steps * layer.depth.phases)
    return scanned(write, x, sizes, tiling, compute, with_moments)


def projected(write: Writer, x: Volume, layer: Layer, with_moments: bool) -> Volume:
    """For a kernel of one weight, which the 3-D operator does as a plain matrix product."""

    def compute(write: Writer, frame: ir.Value, _: ir.Value) -> ir.Value:
        frame = write("Unsqueeze", frame, [2])
        return with_axes(write("Conv", frame, layer.weight, *filter(None, [layer.bias])), 5)

    return scanned(write, x, _sizes(write, x, layer), Tiling(), compute, with_moments)


def _sizes(write: Writer, x: Volume, layer: Layer) -> Sizes:
    shape = write("Mul", x.sizes.all, [1, 0, *(walk.factor for walk in layer.walks)])
    shape = write("Add", shape, [0, layer.outputs, *(walk.added for walk in layer.walks)])
    return Sizes(write, write("Div", shape, [1, 1, *(walk.divisor for walk in layer.walks)]))


def _conv2d(write: Writer, image: ir.Value, form: Form) -> ir.Value:
    """From the channels `(frame, input)` to `(group, frame, output, row's phase, column's phase)`.

    Its weights are computed in the graph, so that the file holds each of the layer's once. That
    must be beside the Conv, where onnxruntime folds them and then picks a blocked kernel.
    """
    layer, rows, columns = form.layer, form.layer.height.axis, form.layer.width.axis
    own_axes = "iodhw" if layer.is_transposed else "oidhw"
    tables, result = {"fgd": form.depth_taps()}, "forcgiyx"
    for walk, letters in ((layer.height, "ryh"), (layer.width, "cxw")):
        if walk.is_own:
            result = result.replace(letters[0], "").replace(letters[1], letters[2])
        else:
            tables[letters] = walk.taps
    equation = f"{','.join([own_axes, *tables])}->{result}"
    weight = write("Einsum", layer.weight, *map(floats, tables.values()), equation=equation)
    inputs = [image, write("Reshape", weight, [-1, form.inputs, rows.kernel, columns.kernel])]
    if layer.bias is not None:
        own = np.arange(layer.outputs).repeat(layer.height.phases * layer.width.phases)
        bias = write("Gather", layer.bias, np.tile(own, layer.depth.phases))
        if form.points:  # every frame of the result takes the second point, 1, as it is
            bias = write("Reshape", write("Mul", floats(np.eye(form.points)[:, 1:2]), bias), [-1])
        inputs.append(bias)
    return write(
        "Conv",
        *inputs,
        strides=[rows.stride, columns.stride],
        dilations=[rows.dilation, columns.dilation],
        pads=[rows.before, columns.before, rows.after, columns.after],
        group=form.groups,
    )


def _interleaving(
    write: Writer, layer: Layer, sizes: Sizes
) -> Callable[[Writer, ir.Value], ir.Value]:
    """Moves the phases of rows and columns from the channels into the image."""
    rows, columns = layer.height.phases, layer.width.phases
    if rows == columns == 1:
        return lambda _, y: y
    steps = write("Div", write("Add", sizes.plane, [rows - 1, columns - 1]), [rows, columns])
    by_column = write("Concat", [-1, columns], write("ReduceProd", steps), axis=0)
    by_row = write("Concat", [-1], write("Mul", steps, [rows, columns]), axis=0)
    row = numbers(write, write("Gather", sizes.plane, [0]))
    first = write("Mul", write("Mod", row, [rows]), write("Gather", steps, [0]))
    order, width = write("Add", first, write("Div", row, [rows])), write("Gather", sizes.plane, [1])

    def interleaved(write: Writer, y: ir.Value) -> ir.Value:
        if columns > 1:
            y = write("Transpose", write("Reshape", y, by_column), perm=[0, 2, 1])
        y = write("Gather", write("Reshape", y, by_row), order, axis=1)
        return with_axes(
            write("Slice", y, [0], width, [2]) if layer.width.added % columns else y, 3
        )

    return interleaved
