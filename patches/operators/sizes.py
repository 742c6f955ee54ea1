"""Sizes that pass through a tensor, as in `torch.tensor([h, w])`, and come back out."""

import operator as python
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from exportable import ops
from exportable.capture.sizes import is_static, settle, size_tensor
from exportable.capture.traced_float import TracedFloat, is_traced_size
from exportable.ops.operators import size_tensors
from exportable.ops.operators.size_tensors import remember, sizes_in, with_sizes

from ._support import dynamo, name_of, named, operator_patch, tracer

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": python.add,
    "sub": python.sub,
    "mul": python.mul,
    "floordiv": python.floordiv,
    "floor_divide": python.floordiv,
}
_ALONG_AN_AXIS = ("cumsum", "prod", "sum")
_TAKE_SIZES = (
    "arange empty expand eye full linspace narrow new_empty new_full new_ones new_zeros ones"
    " repeat reshape split split_with_sizes tile topk unflatten view zeros __getitem__ __setitem__"
)


@operator_patch("tensor_of_sizes", *named("tensor as_tensor asarray new_tensor"))
def tensor_of_sizes(operator: Any, *args: Any, dtype: Any = None, device: Any = None) -> Any:
    """The tracer makes a constant of `torch.tensor([h, w])`, and of a list of 0-d tensors."""
    data = args[-1]
    if len(args) != 1 + (operator is Tensor.new_tensor):
        return NotImplemented
    if isinstance(data, Tensor) and not (is_traced_size(data) and name_of(operator) != "as_tensor"):
        return NotImplemented
    shape, data = size_tensors.nested_shape(data), settle(data)
    numbers = size_tensors.leaves(data)
    if len(args) == 2:
        dtype, device = dtype or args[0].dtype, device or args[0].device
    if any(isinstance(number, TracedFloat) for number in numbers):  # made by a source fix
        return ops.tensor(data, dtype, device)
    if shape is None or is_static(numbers) or not all(map(size_tensors.is_number, numbers)):
        return NotImplemented
    if tracer() or any(isinstance(number, Tensor) for number in numbers):
        device = torch.get_default_device() if device is None else device
        result = size_tensor(data, device, dtype or size_tensors.inferred_dtype(data)).detach()
    else:
        result = torch.tensor(data, dtype=dtype, device=device)
    sizes = with_sizes(numbers)
    if all(isinstance(size, int) or is_traced_size(size) for size in sizes):
        remember(result, size_tensors.as_array(sizes, shape))
    return result


@operator_patch(
    "sizes_read_back",
    *named("item tolist unbind __getitem__ __floordiv__ __rsub__"),
    *named(" ".join([*_ARITHMETIC, *_ALONG_AN_AXIS])),
)
def sizes_read_back(operator: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    """A size that is read back from such a tensor is a constant to the tracer, and data to dynamo.

    It is followed through indexing, iteration, integer arithmetic, `sum`, `prod` and `cumsum`.
    """
    sizes, name = sizes_in(input), name_of(operator).strip("_")
    if sizes is None:
        return NotImplemented
    if name in ("item", "tolist"):
        return getattr(sizes, name)()
    result = operator(input, *args, **kwargs)
    argument = args[0] if args else kwargs.get("dim")
    if len(args) + len(kwargs) != (argument is not None) and name != "getitem":
        return result
    if name == "unbind":
        for index, part in enumerate(result):
            remember(part, sizes.take([index], argument or 0).squeeze(argument or 0))
    elif name == "getitem":
        if size_tensors.is_plain_key(argument):
            remember(result, sizes[argument])
    elif name in _ALONG_AN_AXIS:
        remember(result, getattr(np, name)(sizes, argument))
    elif (other := size_tensors.as_operand(argument)) is not None:
        remember(result, other - sizes if name == "rsub" else _ARITHMETIC[name](sizes, other))
    return result


@operator_patch("sizes_as_arguments", *named(_TAKE_SIZES), F.interpolate, F.pad, when=dynamo)
def sizes_as_arguments(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """Dynamo fails when an element of a tensor of sizes is used as a size."""
    first = int(bool(args) and isinstance(args[0], Tensor) and name_of(operator) != "arange")
    if not size_tensors.mentions_sizes([args[first:], list(kwargs.values())]):
        return NotImplemented
    keywords = {key: with_sizes(value) for key, value in kwargs.items()}
    return operator(*args[:first], *with_sizes(args[first:]), **keywords)
