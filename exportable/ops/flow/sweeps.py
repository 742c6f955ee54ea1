"""Run a function on overlapping windows, and add up its results where they overlap.

Each axis is one Loop, so the graph holds the function once. A turn carries just one window's
length of the sum, and hands out the part that no later window reaches. Every size inside a body is
fixed, and no turn copies the whole result.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from exportable.capture.markers import mark, scalar
from exportable.capture.onnx_nodes import onnx_node
from exportable.capture.plain_nodes import zero_padded
from exportable.capture.recording import by_tracer
from exportable.capture.sizes import Size, ceil_div, size_tensor
from exportable.ops.flow.forms import Contents, Form, packed
from exportable.ops.flow.regions import Region
from exportable.ops.flow.truth import as_flag
from exportable.torch_internals import untraced


class Sweep(NamedTuple):
    """Windows of `length` along `axis`, one each `step`. The last one ends where the axis does."""

    axis: int
    size: Size
    length: int
    step: int


class Sized(NamedTuple):
    """A tensor, and its shape in terms that hold outside any loop."""

    tensor: torch.Tensor
    shape: tuple[Size, ...]

    def part(self, axis: int, start: Size, length: Size) -> "Sized":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        first = size_tensor(start).reshape(1)
        bounds = [first, first + size_tensor(length), size_tensor([axis])]
        result = onnx_node("Slice", [self.tensor, *bounds], shape=shape)
        return Sized(mark("Same", [result], result, shape), shape)


def swept(x: Sized, sweep: Sweep, function: Callable[[Sized], Sequence[Sized]]) -> list[Sized]:
    """The sums of what `function` gives, which is as long as its window along the sweep's axis.

    Only for a graph: under the tracer, the results have the right shapes but not the right values.
    """
    axis, size, length, step = sweep
    region, last = Region({}), size_tensor(size - length)
    count = ceil_div(size - length, step) + 1
    turn = mark("Turn", [size_tensor(count)], scalar(torch.int64), region=region.number)
    start = torch.minimum(turn * step, last)
    shift = start - torch.maximum(turn - 1, torch.zeros_like(turn)) * step
    parts = function(x.part(axis, start, length))

    slots: list[tuple[torch.Tensor, torch.Tensor, Form]] = []

    def carry(first: torch.Tensor, form: Form) -> torch.Tensor:
        shape = () if form.listed else form.shape
        options = {"region": region.number, "slot": len(slots), **form.attributes()}
        return mark("Carry", [first], first, shape, alike=[first], **options)  # type: ignore[arg-type]

    for part in parts:
        form = Form("tensor", part.tensor, part.shape)
        zeros = torch.zeros(part.shape, dtype=part.tensor.dtype, device=part.tensor.device)
        before = Sized(zero_padded(carry(zeros, form), axis, 0, step), part.shape)
        total = Sized(before.part(axis, shift, length).tensor + part.tensor, part.shape)
        slots.append((zeros, total.tensor, form))
        rows = Form("tensor", part.tensor, listed=True)
        empty = packed(Contents(), rows)
        finished = Contents((total.part(axis, 0, step).tensor,), carry(empty, rows))
        slots.append((empty, packed(finished, rows), rows))

    inputs = [size_tensor(count), as_flag(True), as_flag(True)]
    inputs += [tensor for *pair, _ in slots for tensor in pair]
    handle = mark("Repeat", inputs, scalar(torch.float32), regions=[region.number], counted=1)

    def result(number: int) -> torch.Tensor:
        first, _, form = slots[number]
        shape = () if form.listed else form.shape
        return mark("Exit", [handle], first, shape, alike=[first], slot=number, **form.attributes())

    return [
        _assembled(result(2 * number + 1), Sized(result(2 * number), part.shape), sweep, count)
        for number, part in enumerate(parts)
    ]


def _assembled(rows: torch.Tensor, end: Sized, sweep: Sweep, count: Size) -> Sized:
    """What the turns handed out up to the last window, and then the sum over that window."""
    axis, size, length, step = sweep
    before, after = end.shape[:axis], end.shape[axis + 1 :]
    shape = (*before, count, step, *after)
    with untraced():
        example = end.tensor.new_zeros(shape) if by_tracer() else end.tensor
    stacked = mark("Concat", [rows], example, shape, axis=axis, new_axis=1, rank=len(shape))
    flat = (*before, count * step, *after)
    start = Sized(onnx_node("Reshape", [stacked, size_tensor(list(flat))], shape=flat), flat)
    pieces = [start.part(axis, 0, size - length).tensor, end.tensor]
    whole = (*before, size, *after)
    return Sized(onnx_node("Concat", pieces, {"axis": axis}, shape=whole), whole)
