"""Nodes that mark where a branch or a loop begins and ends, for `passes/control_flow.py`.

Both arms of a branch, or one turn of a loop, are recorded in line with the rest of the model. The
exporters cannot see through these nodes, so they assume nothing about what comes out of them.

| Marker | Inputs | Gives |
|---|---|---|
| `Enter` | a value | The same value, for use inside one region |
| `Turn` | any | The number of a loop's turn |
| `Carry` | the first value | What the turn before left in one slot |
| `Branch` | the condition, then each slot's two values | A handle |
| `Repeat` | the count, then the first and next value of the condition and of each slot | A handle |
| `Exit` | a handle | One slot's result |
| `SizeOf`, `Same` | a value | One of its sizes; the value, now with those sizes |
| `Empty`, `Append`, `At`, `Length`, `Concat` | | ONNX's operators on sequences |
"""

from collections.abc import Collection, Sequence
from typing import Any

import torch

from exportable.capture.computed_sizes import size_from
from exportable.capture.onnx_nodes import inferred_sizes, is_constant, lowered, onnx_node
from exportable.capture.recording import by_tracer
from exportable.capture.sizes import Size
from exportable.torch_internals import untraced

DOMAIN = "exportable"
#: The first in which a Loop can carry a sequence.
OPSET = 13
#: In the metadata of an If or a Loop: the file and line that it stands for.
LINE = "exportable.line"


def scalar(dtype: torch.dtype, value: Any = 0) -> torch.Tensor:
    """An example for a marker that gives one number."""
    with untraced():
        return torch.scalar_tensor(value, dtype=dtype, device="cpu")


def mark(
    kind: str,
    inputs: Sequence[torch.Tensor],
    example: torch.Tensor,
    shape: Sequence[Size | None] = (),
    *,
    alike: Sequence[torch.Tensor] = (),
    hints: Sequence[int | None] = (),
    filled: Collection[int] = (),
    **attributes: Any,
) -> torch.Tensor:
    """The output of a marker. It has the dtype and device of `example`.

    `None` in `shape` is a size that only the running graph knows. For dynamo it becomes a new
    symbol, with its value on the example from `hints`, and at least 1 on the axes in `filled`. The
    tracer goes on with the values of `example`, and knows the sizes on which all of `alike` agree,
    or of a `Same`, those in `shape`.
    """
    if by_tracer():
        with torch.inference_mode(False):  # or writes to the result would not be counted
            result = _traced(kind, inputs, example, shape, alike, attributes)
        # Diagnosis follows a size only if it has seen an operator make it. This one adds no node.
        return result if result.ndim else result.contiguous()

    def node(kind: str, inputs: Any, shape: Any, dtype: Any, /, **attributes: Any) -> Any:
        return onnx_node(f"{DOMAIN}::{kind}", inputs, attributes, shape=shape, dtype=dtype)

    sizes = [1 if size is None else size for size in shape]
    result = node(kind, inputs, sizes, example.dtype, **attributes)
    if any(size is None for size in shape):
        for axis in (axis for axis, size in enumerate(shape) if size is None):
            size = node("SizeOf", [result], (), torch.int64, axis=axis)
            sizes[axis] = size_from(size, int(axis in filled), hints[axis] if hints else None)
        result = node("Same", [result], sizes, example.dtype)
    return result if result.device == example.device else result.to(example.device)


def _traced(
    kind: str,
    inputs: Sequence[torch.Tensor],
    example: torch.Tensor,
    shape: Sequence[Size | None],
    alike: Sequence[torch.Tensor],
    attributes: dict[str, Any],
) -> torch.Tensor:
    count, dtype, free = len(inputs), example.dtype, [size is None for size in shape]
    typed = {
        f"{name}_{'s' if isinstance(value, str) else 'i'}": value
        for name, value in attributes.items()
    }

    def symbolic(g: Any, *values: Any) -> Any:
        if kind == "Enter" and is_constant(values[0]):  # some operators need to see a constant
            return values[0]
        seen = [inferred_sizes(value) for value in values[count:]]
        known = [s if s is not None and len(s) == len(free) else [None] * len(free) for s in seen]
        options = [{sizes[axis] for sizes in known} for axis in range(len(free))]
        sizes = [
            o.pop() if len(o) == 1 and not f else None for o, f in zip(options, free, strict=True)
        ]
        if kind == "Same":
            sizes = [size if isinstance(size, int) else None for size in shape]
        output = g.op(f"{DOMAIN}::{kind}", *values[:count], **typed)
        output.setType(torch.TensorType.get().with_dtype(dtype).with_sizes(sizes))
        return output

    return lowered(symbolic, [*inputs, *alike], example)
