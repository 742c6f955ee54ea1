"""What two arms, or all turns, have in common about a value, and that value as one tensor."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any, Literal

import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import from_torch_dtype

from exportable.capture.computed_sizes import size_from
from exportable.capture.markers import mark, scalar
from exportable.capture.recording import by_tracer
from exportable.capture.sizes import Size, example_value, size_tensor
from exportable.capture.traced_float import TracedFloat, is_traced_size
from exportable.ops.flow.memory import UNSET
from exportable.ops.flow.record import Refused
from exportable.ops.flow.regions import Region, is_filled, sizes_of
from exportable.ops.flow.truth import as_flag
from exportable.torch_internals import surely, untraced

Kind = Literal["bool", "size", "float", "tensor"]
_ORDER: tuple[Kind, ...] = ("bool", "size", "float", "tensor")


@dataclasses.dataclass(frozen=True, eq=False)
class Form:
    kind: Kind
    #: A tensor of this dtype and device.
    example: torch.Tensor
    #: With None for a size that differs, or that is only known inside a region.
    shape: tuple[Size | None, ...] = ()
    #: The axes that are never empty. Of a size: `{0}` if it is never negative.
    filled: frozenset[int] = frozenset()
    #: Whether the value is a list of such items, and its length if that is known.
    listed: bool = False
    count: Size | None = None

    def outline(self) -> object:
        unknown = [size is None for size in self.shape]
        return self.kind, self.example.dtype, unknown, self.filled, self.listed

    def attributes(self) -> dict[str, Any]:
        dtype: ir.DataType = from_torch_dtype(self.example.dtype)
        return {"dtype": int(dtype), "sequence": int(self.listed)}


@dataclasses.dataclass(frozen=True, eq=False)
class Contents:
    """What a list holds: a sequence in the graph, if there is one, and then the items in `tail`."""

    tail: tuple[Any, ...] = ()
    handle: torch.Tensor | None = None
    form: Form | None = None
    #: For the tracer: what the sequence holds on the example.
    examples: tuple[Any, ...] = ()


def is_same(a: Any, b: Any) -> bool:
    plain = (numbers.Number, str, bytes, torch.dtype, torch.device)
    return a is b or (type(a) is type(b) and isinstance(a, plain) and bool(a == b))


def form_of(leaf: Any, region: Region | None = None) -> Form | None:
    """None for what fits any form: a variable that is not set, or an empty list."""
    if leaf is UNSET:
        return None
    if isinstance(leaf, Contents):
        return _form_of_list(leaf, region)
    if isinstance(leaf, torch.Tensor) and not leaf.is_complex():
        sizes = sizes_of(leaf)
        filled = frozenset(axis for axis, size in enumerate(sizes) if is_filled(size))
        return Form("tensor", leaf, tuple(map(region.outside, sizes)) if region else sizes, filled)
    if isinstance(leaf, (bool, torch.SymBool)):
        return Form("bool", scalar(torch.bool))
    if isinstance(leaf, (numbers.Integral, torch.SymInt)):
        natural = surely(leaf >= 0) if isinstance(leaf, torch.SymInt) else int(leaf) >= 0
        return Form("size", scalar(torch.int64), filled=frozenset([0] if natural else []))
    if isinstance(leaf, (numbers.Real, torch.SymFloat, TracedFloat)):
        return Form("float", scalar(torch.float64), (1,))
    if isinstance(leaf, torch.Tensor):
        raise Refused("it changes a complex tensor")
    name = "None" if leaf is None else f"a {type(leaf).__name__}"
    raise Refused(f"a variable is {name} on one path only")


def _form_of_list(contents: Contents, region: Region | None) -> Form | None:
    form, count = contents.form, contents.form.count if contents.form else 0
    if form and region:
        shape = tuple(map(region.outside, form.shape))
        form, count = dataclasses.replace(form, shape=shape), region.outside(count)
    form = form and dataclasses.replace(form, listed=False)
    for item in contents.tail:
        form = common(form, form_of(item, region))
    count = None if count is None else count + len(contents.tail)
    return form and dataclasses.replace(form, listed=True, count=count)


def common(a: Form | None, b: Form | None) -> Form | None:
    """The form that fits both."""
    if a is None or b is None:
        form = a or b
        return form and dataclasses.replace(form, count=None)
    if a.listed != b.listed:
        raise Refused("a variable is a list on one path only")
    count = _either(a.count, b.count)
    a, b = sorted((a, b), key=lambda form: _ORDER.index(form.kind))
    if a.kind == "float" and is_traced_size(b.example):
        a, b = b, a
    elif a.kind == "float" and not b.example.is_floating_point():
        raise Refused("a variable is a float on one path, and a tensor of integers on another")
    if a.kind != b.kind:
        return dataclasses.replace(b, count=count)
    if (a.example.dtype, len(a.shape)) != (b.example.dtype, len(b.shape)):
        kinds = (f"{len(f.shape)} axes of {f.example.dtype}" for f in (a, b))
        raise Refused("a tensor has {} on one path, and {} on another".format(*kinds))
    shape = tuple(map(_either, a.shape, b.shape))
    return dataclasses.replace(a, shape=shape, filled=a.filled & b.filled, count=count)


def _either(a: Size | None, b: Size | None) -> Size | None:
    return a if a is not None and b is not None and surely(a == b) else None


def packed(leaf: Any, form: Form) -> torch.Tensor:
    """`leaf` as a tensor of this form. What is not set becomes zeros, which nothing reads."""
    dtype, device = form.example.dtype, form.example.device
    if form.listed:
        contents = Contents() if leaf is UNSET else leaf
        handle, item = contents.handle, dataclasses.replace(form, listed=False)
        if handle is None:
            handle = mark("Empty", [torch.zeros(())], scalar(torch.float32), **form.attributes())
        for value in contents.tail:
            inputs = [handle, packed(value, item)]
            handle = mark("Append", inputs, scalar(torch.float32), **form.attributes())
        return handle
    if form.kind == "float":
        return TracedFloat.of(0.0 if leaf is UNSET else leaf).tensor
    if isinstance(leaf, torch.Tensor):
        return leaf
    if isinstance(leaf, (torch.SymFloat, TracedFloat)):
        value = TracedFloat.of(leaf).tensor.to(device, dtype).reshape(())
    elif isinstance(leaf, (bool, torch.SymBool)):
        value = as_flag(leaf).to(device, dtype)
    else:
        value = size_tensor(0 if leaf is UNSET else leaf, device, dtype)
    shape = [1 if size is None or by_tracer() else size for size in form.shape]
    return value.expand(shape) if shape else value


def marked(
    kind: str,
    inputs: Sequence[torch.Tensor],
    form: Form,
    example: Any,
    alike: Sequence[torch.Tensor] = (),
    **attributes: Any,
) -> Any:
    """The value of this form that a marker gives. `example` is what it is on the example."""
    attributes |= form.attributes()
    if form.listed:
        handle = mark(kind, inputs, scalar(torch.float32), **attributes)
        known = isinstance(example, Contents) and by_tracer()
        return Contents((), handle, form, (*example.examples, *example.tail) if known else ())
    if by_tracer():
        values, hints = example_for(example, form), []
    else:
        values = form.example
        hints = [*map(example_value, example.shape)] if isinstance(example, torch.Tensor) else []
    options: Any = {"alike": alike, "hints": hints, "filled": form.filled}
    result = mark(kind, inputs, values, form.shape, **options, **attributes)
    if form.kind == "float":
        return TracedFloat(result)
    if form.kind == "size":
        hint = example_value(example) if isinstance(example, (int, torch.SymInt)) else None
        return size_from(result, 0 if form.filled else -(2**62), hint)
    return result


def example_for(leaf: Any, form: Form) -> torch.Tensor:
    """For the tracer: `leaf` as real values of this form."""
    with untraced():
        if isinstance(leaf, TracedFloat):
            leaf = leaf.tensor.item()
        if isinstance(leaf, torch.Tensor) and form.kind == "tensor":
            return leaf
        like = form.example if form.kind == "tensor" else form.example.expand(form.shape)  # type: ignore[arg-type]
        if leaf is UNSET:
            return like
        return torch.full_like(like, leaf.item() if isinstance(leaf, torch.Tensor) else leaf)
