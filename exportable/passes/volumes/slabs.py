"""Volumes that are computed a few frames at a time, in a Scan.

A volume is `(batch, channels, depth, height, width)`. A slab is some frames of one of its samples,
as `(frames, channels, height, width)`. Every size is read in the graph, so any may vary.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from exportable.passes.writing import Writer


class Sizes:
    """The shape of a volume, and its parts. Each is a vector."""

    def __init__(self, write: Writer, shape: ir.Value) -> None:
        self.all = shape
        parts = write.several("Split", 4, shape, [1, 1, 1, 2])
        self.batch, self.channels, self.depth, self.plane = parts


@dataclasses.dataclass(eq=False)
class Volume:
    sizes: Sizes
    #: Writes the nodes that give a slab of it.
    frames: Callable[["Slab"], ir.Value]
    #: If it is held in memory: writes the nodes that give all of it, in ONNX's layout.
    whole: Callable[[Writer], ir.Value] | None = None
    #: The mean and the variance of each plane, `(batch, channels, depth)`, if they were asked for.
    moments: Sequence[ir.Value] = ()


@dataclasses.dataclass
class Slab:
    """In one turn of a Scan: the frames at `depths`, a column, of one sample of these `sizes`."""

    write: Writer
    sizes: Sizes
    sample: ir.Value
    depths: ir.Value
    _read: dict[Volume, ir.Value] = dataclasses.field(default_factory=dict)

    def read(self, volume: Volume) -> ir.Value:
        """A volume of other sizes is broadcast."""
        if volume not in self._read:
            self._read[volume] = volume.frames(self._within(volume.sizes))
        return self._read[volume]

    def _within(self, sizes: Sizes) -> "Slab":
        if sizes is self.sizes:
            return self
        sample = self.write("Mod", self.sample, sizes.batch)
        depths = self.write("Mod", self.depths, sizes.depth)
        return Slab(self.write, sizes, sample, depths, self._read)


@dataclasses.dataclass(frozen=True)
class Tiling:
    """Turn `n` reads the frames at `n * advance + offsets`, and gives the next `step` frames."""

    offsets: Sequence[int] = (0,)
    advance: int = 1
    step: int = 1


#: Writes the result of one turn, in any shape of four axes, or `with_axes`. It is given the frames,
#: of which those outside the volume are copies of the nearest one, and a column with a 0 for each
#: of those and a 1 for the others.
Compute = Callable[[Writer, ir.Value, ir.Value], ir.Value]


def given(write: Writer, x: ir.Value) -> Volume:
    """A value of the graph, in ONNX's layout."""
    sizes = Sizes(write, write("Shape", x))
    starts = write("Mul", numbers(write, sizes.channels), sizes.depth)
    across = write("Mul", sizes.channels, sizes.depth)
    planes = write("Reshape", x, write("Concat", [-1], sizes.plane, axis=0))

    def frames(slab: Slab) -> ir.Value:
        first = slab.write("Add", slab.write("Mul", slab.sample, across), slab.depths)
        return slab.write("Gather", planes, slab.write("Add", first, starts))

    return Volume(sizes, frames, lambda _: x)


def scanned(
    write: Writer, x: Volume, sizes: Sizes, tiling: Tiling, compute: Compute, with_moments: bool
) -> Volume:
    """The volume of `sizes`, held in memory, whose slabs `compute` makes of those of `x`."""
    tiles = write("Div", write("Add", sizes.depth, [tiling.step - 1]), [tiling.step])
    pitch = write("Mul", tiles, [tiling.step])
    as_planes = write("Concat", [1, -1], sizes.plane, axis=0)

    def turn(write: Writer, frames: ir.Value, inside: ir.Value) -> list[ir.Value]:
        y = compute(write, frames, inside)
        return [y, *(_moments(write, write("Reshape", y, as_planes)) if with_moments else ())]

    y, *moments = _scan(write, x, tiling, tiles, turn)
    by_plane = functools.partial(_by_plane, sizes=sizes, pitch=pitch)
    flat = write("Reshape", y, write("Concat", [-1], sizes.channels, sizes.plane, axis=0))

    def frames(slab: Slab) -> ir.Value:
        at = slab.write("Add", slab.write("Mul", slab.sample, pitch), slab.depths)
        return slab.write("GatherND", flat, at)

    def whole(write: Writer) -> ir.Value:
        count = write("Mul", write("Mul", sizes.batch, pitch), sizes.channels)
        planes = write("Reshape", y, write("Concat", [-1], sizes.plane, axis=0))
        return write("Gather", planes, by_plane(write, numbers(write, count)))

    return Volume(sizes, frames, whole, [by_plane(write, values) for values in moments])


def stored(write: Writer, x: Volume, with_moments: bool = False) -> Volume:
    """`x`, held in memory."""
    if x.whole is None:
        return scanned(write, x, x.sizes, Tiling(), lambda _, frames, __: frames, with_moments)
    if x.moments or not with_moments:
        return x
    found = _scan(write, x, Tiling(), x.sizes.depth, lambda write, y, _: _moments(write, y))
    moments = [_by_plane(write, values, x.sizes, x.sizes.depth) for values in found]
    return dataclasses.replace(x, moments=moments)


def _scan(
    write: Writer,
    x: Volume,
    tiling: Tiling,
    tiles: ir.Value,
    turn: Callable[[Writer, ir.Value, ir.Value], list[ir.Value]],
) -> Sequence[ir.Value]:
    """What `turn` gives for each of the `tiles` of each sample, stacked."""
    turns = write("Reshape", numbers(write, write("Mul", x.sizes.batch, tiles)), [-1, 1, 1])
    samples = write("Reshape", write("Div", turns, tiles), [-1])
    starts = write("Mul", write("Mod", turns, tiles), [tiling.advance])
    wanted = write("Add", starts, np.array(tiling.offsets)[:, None])
    depths = write("Min", write("Max", wanted, [0]), write("Sub", x.sizes.depth, [1]))
    inside = write("Cast", write("Equal", wanted, depths), to=ir.DataType.FLOAT)

    types = (ir.DataType.INT64, ir.DataType.INT64, ir.DataType.FLOAT)
    sample, at, mask = (ir.val(write.new_name(), dtype) for dtype in types)
    body = ir.Graph([sample, at, mask], [], nodes=[], name=write.new_name())
    inner = write.inside(body)
    body.outputs.extend(turn(inner, Slab(inner, x.sizes, sample, at).read(x), mask))
    for output in body.outputs:
        with_axes(output, len(output.shape or range(4)))
    count = len(body.outputs)
    return write.several("Scan", count, samples, depths, inside, body=body, num_scan_inputs=3)


def _by_plane(write: Writer, x: ir.Value, sizes: Sizes, pitch: ir.Value) -> ir.Value:
    """One number for each plane, as `(batch, channels, depth)`. Frames past the depth go."""
    x = write("Reshape", x, write("Concat", sizes.batch, pitch, sizes.channels, axis=0))
    return write("Transpose", write("Slice", x, [0], sizes.depth, [1]), perm=[0, 2, 1])


def _moments(write: Writer, y: ir.Value) -> list[ir.Value]:
    mean = write.along("ReduceMean", y, [2, 3], since=18)  # twice as fast as GlobalAveragePool
    centred = write("Sub", y, mean)
    return [mean, write.along("ReduceMean", write("Mul", centred, centred), [2, 3], since=18)]


def with_axes(x: ir.Value, count: int) -> ir.Value:
    """onnxruntime must know how many axes a turn's result has, and can't always infer that."""
    x.dtype, x.shape = ir.DataType.FLOAT, ir.Shape([None] * count)
    return x


def numbers(write: Writer, count: ir.Value) -> ir.Value:
    return write("Range", 0, write("Squeeze", count), 1)


def floats(values: object) -> np.ndarray:
    return np.asarray(values, np.float32)
