"""A 3-D convolution's kernel, and other kernels that give the same result."""

import dataclasses
import functools
import math

import numpy as np
import onnx_ir as ir

from exportable.ops.conv3d.convolutions import Axis
from exportable.passes import reading

#: For Winograd's algorithm: where the polynomials are evaluated, besides infinity. Reciprocal
#: pairs keep the rounding error near 2e-6 of the output's largest magnitude.
POINTS = {4: (0, 1, -1), 6: (0, 1, -1, 0.5, -2), 8: (0, 1, -1, 0.5, -0.5, 2, -2)}


@dataclasses.dataclass(frozen=True)
class Walk:
    """A plain convolution along one axis, with `phases` neighbouring results at each step."""

    axis: Axis
    #: `[phase, place in this kernel, place in the layer's own]`: 1 where that is its weight.
    taps: np.ndarray
    #: The result's size is `(size * factor + added) // divisor`.
    factor: int
    added: int
    divisor: int

    @property
    def phases(self) -> int:
        return len(self.taps)

    @property
    def is_own(self) -> bool:
        return np.array_equal(self.taps, np.eye(self.taps.shape[2])[None])

    def in_blocks(self, steps: int) -> "Walk":
        """The same, taking that many steps at once."""
        if steps == 1:
            return self
        old, spare = self.axis, (steps - 1) * self.axis.stride
        axis = Axis(old.reach + spare + 1, steps * old.stride, 1, old.before, old.after + spare)
        places = _one_hot(np.arange(axis.kernel) - old.stride * np.arange(steps)[:, None], old)
        taps = np.einsum("snk,pko->spno", places, self.taps)
        return dataclasses.replace(self, axis=axis, taps=taps.reshape(-1, *taps.shape[2:]))


def _one_hot(distances: np.ndarray, axis: Axis) -> np.ndarray:
    """For each distance from the first weight, a 1 at the weight that lies there."""
    return distances[..., None] == np.arange(axis.kernel) * axis.dilation


def _plain(axis: Axis, _: int) -> Walk:
    added = axis.before + axis.after - axis.reach - 1 + axis.stride
    return Walk(axis, np.eye(axis.kernel)[None], 1, added, axis.stride)


def _transposed(axis: Axis, extra: int) -> Walk:
    """It has a phase for each step of the stride."""
    first, last = -((axis.reach - axis.before) // axis.stride), -(-axis.before // axis.stride)
    places = np.arange(axis.stride)[:, None] + axis.before
    taps = _one_hot(places - axis.stride * np.arange(first, last + 1), axis)
    added = axis.reach + 1 - axis.stride - axis.before - axis.after + extra
    plain = Axis(last - first + 1, 1, 1, -first, last + math.ceil(added / axis.stride))
    return Walk(plain, taps, axis.stride, added, 1)


@dataclasses.dataclass(frozen=True)
class Layer:
    """A Conv or a ConvTranspose of volumes, with one group and constant float32 weights."""

    weight: ir.Value
    bias: ir.Value | None
    inputs: int
    outputs: int
    is_transposed: bool
    depth: Walk
    height: Walk
    width: Walk

    @property
    def walks(self) -> tuple[Walk, Walk, Walk]:
        return self.depth, self.height, self.width

    @property
    def weights(self) -> int:
        return self.inputs * self.outputs * math.prod(walk.taps.shape[2] for walk in self.walks)

    @property
    def is_pointwise(self) -> bool:
        points = (walk.axis == Axis(1, 1, walk.axis.dilation, 0, 0) for walk in self.walks)
        return all(points) and not self.is_transposed


def layer_at(node: ir.Node) -> Layer | None:
    if node.domain or node.op_type not in ("Conv", "ConvTranspose"):
        return None
    read = functools.partial(reading.attribute, node)
    weight, bias = node.inputs[1], reading.argument(node, 2)
    tensor = reading.constant(weight)
    # The blocked kernels take no other weights.
    if weight is None or tensor is None or tensor.dtype != ir.DataType.FLOAT or not tensor.size:
        return None
    is_usual = read("auto_pad", "NOTSET") == "NOTSET" and not read("output_shape")
    if len(tensor.shape) != 5 or read("group", 1) != 1 or not is_usual:
        return None
    outputs, inputs, *kernel = tensor.shape.numpy()
    pads, ones = read("pads", (0,) * 6), (1, 1, 1)
    axes = map(Axis, kernel, read("strides", ones), read("dilations", ones), pads[:3], pads[3:])
    if is_transposed := node.op_type == "ConvTranspose":
        inputs, outputs = outputs, inputs
    walks = [
        *map(_transposed if is_transposed else _plain, axes, read("output_padding", (0, 0, 0)))
    ]
    if any(min(walk.axis.before, walk.axis.after, walk.axis.reach) < 0 for walk in walks):
        return None
    return Layer(weight, bias, inputs, outputs, is_transposed, *walks)


def winograd(points: int, kernel: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrices that mix input frames, the kernel's frames, and the convolutions' results.

    A slab of `points` frames is mixed into as many new ones, each of which takes its own 2-D
    convolution. Mixing their results gives `points - kernel + 1` frames. With 8 points and a kernel
    of 3, that is 8 convolutions for 6 frames, where the direct way takes 18. The method is from
    Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
    """

    def evaluation(terms: int) -> np.ndarray:
        """From a polynomial's coefficients to its values. That at infinity is the last one."""
        return np.vstack([np.vander(POINTS[points], terms, increasing=True), np.eye(terms)[-1]])

    interpolation = np.linalg.inv(evaluation(points)).round(14)
    return interpolation.T, evaluation(kernel), evaluation(points - kernel + 1).T


@dataclasses.dataclass(frozen=True)
class Form:
    """How a slab is convolved. With `points`, by Winograd's algorithm along the depth.

    Without, its frames become the channels of one image, and so do those of its result.
    """

    layer: Layer
    points: int = 0

    @functools.cached_property
    def frames(self) -> np.ndarray:
        """Those that a slab holds, as places in the kernel."""
        if self.points:
            return np.arange(self.points)
        frames = np.flatnonzero(self.layer.depth.taps.any((0, 2)))
        # Past one vector of channels, the blocked kernels take only multiples of four.
        while (channels := len(frames) * self.layer.inputs) > 8 and channels % 4:
            frames = np.append(frames, frames[-1])
        return frames

    @property
    def steps(self) -> int:
        """How many steps along the depth one slab takes."""
        return self.points - self.layer.depth.axis.reach if self.points else 1

    @property
    def groups(self) -> int:
        return self.points or 1

    @property
    def inputs(self) -> int:
        """The channels that each group of the 2-D convolution takes."""
        return self.layer.inputs * len(self.frames) // self.groups

    @property
    def outputs(self) -> int:
        return self.layer.outputs * math.prod(walk.phases for walk in self.layer.walks)

    @property
    def weights(self) -> int:
        taps = self.layer.height.axis.kernel * self.layer.width.axis.kernel
        return self.groups * self.inputs * self.outputs * taps

    def depth_taps(self) -> np.ndarray:
        """`[(group, phase), frame of a group, place in the layer's own kernel]`."""
        taps = self.layer.depth.taps
        if self.points:
            mixed = np.einsum("gk,pko->gpo", winograd(self.points, taps.shape[1])[1], taps)
            return mixed.reshape(-1, 1, taps.shape[2])
        is_first = np.diff(self.frames, prepend=-1) > 0
        return taps[:, self.frames] * is_first[:, None]
