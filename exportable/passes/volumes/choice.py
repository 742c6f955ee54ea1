"""Choose the form of a 3-D convolution that onnxruntime's CPU provider runs fastest."""

import dataclasses
import math
from collections.abc import Iterator
from statistics import fmean

from exportable.passes.volumes.kernels import POINTS, Form, Layer

# Costs are in multiply-adds of a blocked kernel at its best. They were fitted on a core with AVX2.
#: The channels in a block, with AVX2 and with AVX-512, as the graph may run on either. A kernel
#: makes up to four blocks at once, and takes at least as long as it does for this many.
_LEAST_BLOCKS = {8: 2.7, 16: 1.4}
_MATMUL = 1.16  # a multiply-add in a matrix product
_UNFOLD = 18  # the plain kernel's copy of an input value, made for each weight that reads it
_SCATTER = 100  # the plain transposed kernel's addition of one product to its result
_COPY = 10  # moving a value within the cache
# A form may have more weights than its layer, up to this many or this share of the whole graph's.
_MOST_WEIGHTS, _MOST_SHARE = 2**20, 1 / 8


def forms(layer: Layer) -> Iterator[Form]:
    for rows in (1, 2, 4):
        wider = dataclasses.replace(layer, height=layer.height.in_blocks(rows))
        for frames in (1, 2, 3, 4, 6):
            yield Form(dataclasses.replace(wider, depth=layer.depth.in_blocks(frames)))
        along = layer.depth.axis
        if along.stride == along.dilation == 1 < along.kernel:
            yield from (Form(wider, points) for points in POINTS if points > along.kernel)


def fastest(layer: Layer, depth: int | None, all_weights: int) -> Form | None:
    """None if the layer is best left as it is. `depth` is that of its result, if it is known."""

    def cost(form: Form) -> float:
        """For each step of the layer itself."""
        frames = form.steps * form.layer.depth.phases
        slabs = math.ceil(depth / frames) / depth if depth else 1 / frames
        rows = layer.height.phases / form.layer.height.phases
        return _slab_cost(form) * slabs * layer.depth.phases * rows

    most = max(_MOST_WEIGHTS, _MOST_SHARE * all_weights, layer.weights)
    best = min((form for form in forms(layer) if form.weights <= most), key=cost, default=None)
    moving = _SCATTER / layer.inputs if layer.is_transposed else _UNFOLD / layer.outputs
    # The layers around one that is left must hold its input and its result whole.
    around = 2 * _COPY * (layer.inputs + layer.outputs * math.prod(w.phases for w in layer.walks))
    return best if best and cost(best) < layer.weights * (_MATMUL + moving) + around else None


def _slab_cost(form: Form) -> float:
    """Of one step of the 2-D convolution, with the copies around it."""
    layer, rows, columns = form.layer, form.layer.height.axis, form.layer.width.axis
    taps = rows.kernel * columns.kernel
    reads, writes = (4, 3) if form.points else (3, 1)
    writes += (layer.height.phases > 1) + 3 * (layer.width.phases > 1)
    copies = reads * form.inputs * rows.stride * columns.stride + writes * form.outputs
    return form.groups * (taps * fmean(_products(form, n) for n in _LEAST_BLOCKS) + _COPY * copies)


def _products(form: Form, block: int) -> float:
    if form.groups > 1 and (form.inputs % block or form.outputs % block):
        return form.inputs * (_UNFOLD + _MATMUL * form.outputs)
    inputs = form.inputs if form.inputs < block else math.ceil(form.inputs / block) * block
    fours, rest = divmod(math.ceil(form.outputs / block), 4)
    return inputs * block * (4 * fours + (rest and max(rest, _LEAST_BLOCKS[block])))
