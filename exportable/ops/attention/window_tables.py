"""Index tables that are cheap to trace and stay small in the file.

A table's entries are given by a function that takes an `int` or a tensor of positions alike.
"""

import math
from collections.abc import Callable, Sequence

import torch

from exportable.capture.computed_sizes import size_from
from exportable.capture.export_call import current_export
from exportable.capture.onnx_nodes import can_emit, onnx_node
from exportable.capture.recording import by_tracer
from exportable.capture.sizes import Size, fixed, is_static, settle, size_tensor
from exportable.torch_internals import surely


def map_sizes(sizes: Sequence[Size]) -> tuple[Size, ...]:
    """The spatial sizes of a map, as plain numbers if at most the batch may vary."""
    return tuple(map(fixed if current_export().batch_only else settle, sizes))


def renamed(size: Size) -> Size:
    """A positive `size`, as a new symbol if it is symbolic. Python can't branch on the result.

    Dynamo reasons about every shape that an operator makes, at a cost that grows with the
    expressions in it. About a plain symbol there is little to find out.
    """
    return size_from(size_tensor(size), minimum=1) if isinstance(size, torch.SymInt) else size


def is_multiple(size: Size, length: int) -> bool:
    """Whether `size` is a multiple of `length` for every input."""
    if isinstance(size, torch.SymInt):
        return surely(size % length == 0)
    return is_static(size) and size % length == 0


def quotient(value: Size, divisor: int) -> Size:
    """`value // divisor` for `value >= 0`, as one node."""
    if not isinstance(value, torch.Tensor):
        return value // divisor
    if can_emit() and not by_tracer():  # dynamo would divide in float32
        return onnx_node("Div", [value, size_tensor(divisor, value.device)], shape=value.shape)
    return torch.div(value, divisor, rounding_mode="trunc")


def remainder(value: Size, divisor: Size) -> Size:
    """`value % divisor`. Dynamo can't translate a tensor modulo a symbolic size."""
    if isinstance(value, torch.Tensor):
        return value % size_tensor(divisor, value.device)
    return value % divisor


def choose(condition: bool | torch.Tensor, yes: Size, no: Size) -> Size:
    """`yes` where `condition` holds, and `no` elsewhere."""
    if isinstance(condition, torch.Tensor):
        device = condition.device
        return torch.where(condition, size_tensor(yes, device), size_tensor(no, device))
    return yes if condition else no


def at_most(value: Size, limit: Size) -> Size:
    """The smaller of `value` and `limit`."""
    if isinstance(value, torch.Tensor) and not by_tracer():
        return value.clamp(max=limit)
    return choose(value < limit, value, limit)  # opset 11 can't clamp integers


def times(value: Size, factor: Size) -> Size:
    """`value * factor`, with no node for a factor of 1."""
    return value if is_static(factor) and factor == 1 else value * factor


def outer_sum(
    term: Callable[[int, Size], Size], shapes: Sequence[Sequence[Size]], device: torch.device | None
) -> torch.Tensor:
    """The sum of one table for each axis, with their dimensions interleaved.

    Table `i` holds `term(i, position)` and has shape `shapes[i]`. Shapes `(a, b)` and `(c, d)` give
    a result of shape `(a, c, b, d)`.
    """
    static = is_static(*(size for shape in shapes for size in shape))
    tables = []
    for i, shape in enumerate(shapes):
        spread = [size if j == i else 1 for size in shape for j in range(len(shapes))]
        if static and current_export().exporter == "dynamo":
            # Dynamo takes milliseconds for each operator, even one that it then folds.
            table = size_tensor([term(i, at) for at in range(math.prod(shape))], device)
        else:
            table = term(i, torch.arange(math.prod(shape), device=device))
        tables.append(table.reshape(spread))
    return sum(tables[1:], start=unfolded(tables[0]) if static else tables[0])


def unfolded(constant: torch.Tensor) -> torch.Tensor:
    """`constant` (integers, none negative), hidden from the exporter's constant folding.

    What is computed from it stays out of the file. A runtime still folds it as it loads the graph.
    """
    if not can_emit():
        return constant
    # Each exporter has its own few operators that it does not evaluate.
    if by_tracer():
        return onnx_node(
            "Abs", [constant], compute=torch.abs, shape=list(map(fixed, constant.shape))
        )
    one = size_tensor([1], constant.device)
    zero = onnx_node("ConstantOfShape", [one], shape=[1], dtype=torch.float32)
    return constant + zero.to(constant.dtype)
