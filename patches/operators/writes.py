"""Assignment to part of a tensor, and in-place operators on views."""

import functools
import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportable.capture.export_call import ExportCall
from exportable.capture.sizes import fixed
from exportable.ops.operators import views
from exportable.ops.operators.assignment import assigned, parse_key
from exportable.targets import TARGETS
from exportable.torch_internals import shares_memory

from ._support import dynamo, known_wrong, name_of, named, operator_patch, tracer

_RESHAPES = "detach flatten ravel reshape reshape_as squeeze unflatten unsqueeze view view_as"
_PARTS = (
    "T __getitem__ as_strided broadcast_to diagonal expand expand_as mT moveaxis movedim narrow"
    " permute select swapaxes swapdims t transpose"
)
_PIECES = "chunk dsplit hsplit split split_with_sizes tensor_split unbind vsplit"
# These change a tensor's shape, storage or flags, and none of its values.
_NO_WRITES = (
    "apply_ as_strided_ detach_ map2_ map_ rename_ requires_grad_ resize_ resize_as_ set_"
    " resize_as_sparse_ share_memory_ sparse_resize_ sparse_resize_and_clear_ squeeze_ swapaxes_"
    " swapdims_ t_ transpose_ unsqueeze_"
)
_IN_PLACE = " ".join(
    name
    for name in dir(Tensor)
    if name.endswith("_") and not name.startswith("_") and name not in _NO_WRITES.split()
)
_AUGMENTED = "__iand__ __idiv__ __imod__ __ior__ __ipow__ __itruediv__ __ixor__"
_ACTIVATIONS = (
    "celu elu hardsigmoid hardswish hardtanh leaky_relu mish relu relu6 selu silu threshold"
    " elu_ hardtanh_ leaky_relu_"
)
_WITH_OUT = (
    "abs add addcdiv addcmul addmm baddbmm bmm cat clamp clip concat cos cumsum div exp gather"
    " index_select lerp log matmul maximum mean minimum mm mul neg pow rsqrt sigmoid sin sqrt"
    " square stack sub sum tanh where"
)


def _views_matter(call: ExportCall) -> bool:
    """Dynamo follows views by itself, but with a ScatterND for each write."""
    return tracer() or (dynamo() and TARGETS[call.target].builds_engine)


@operator_patch("assignment", Tensor.__setitem__)
def assignment(input: Tensor, key: Any, value: Any) -> Any:
    """`x[key] = value` exports as ScatterND with an index for each element, and with a mask or an
    index tensor, both exporters broadcast the value wrongly.

    Slices become Concat, and a mask with one value becomes Where.
    """
    if torch.compiler.is_dynamo_compiling():
        return NotImplemented
    if views.is_view(value, input, key):  # the end of `x[key] += ...`, which is already recorded
        return None
    items = parse_key(input, key)
    if tracer() and any(type(item) is bool for item in (key if type(key) is tuple else [key])):
        return known_wrong(
            "the tracer loses an assignment with True or False as an index",
            "Assign under an `if`, without that index.",
        )
    is_number = isinstance(value, (int, float, torch.SymInt, torch.SymFloat))
    if not items or not (is_number or isinstance(value, Tensor)):
        return NotImplemented
    if dynamo() and not is_number and shares_memory(value, input):
        return NotImplemented
    views.write(input, assigned(input, items, value))
    return None


@operator_patch("views", *named(f"{_RESHAPES} {_PARTS} {_PIECES}"), when=_views_matter, quiet=True)
def view(operator: Any, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Notes how each view was made, for `operators.write_through_view`. It changes no graph."""
    result, name = operator(input, *args, **kwargs), name_of(operator)

    def replay(x: Tensor, index: int | None = None) -> Any:
        again = operator(x, *args, **kwargs)
        return again if index is None else again[index]

    if isinstance(result, tuple):
        for index, piece in enumerate(result):
            views.remember(piece, views.Origin(input, functools.partial(replay, index=index)))
    elif result.dtype == input.dtype:
        key = (args[0],) if name == "__getitem__" else None
        views.remember(result, views.Origin(input, replay, key, name in _RESHAPES.split()))
    return result


def _keeps_its_data(x: Tensor) -> bool:
    """The tracer works on the real weights, so their `.data` is right as it is."""
    return torch.compiler.is_dynamo_compiling() or (tracer() and isinstance(x, torch.nn.Parameter))


@operator_patch("data", *named("data", Tensor))
def data(input: Tensor) -> Any:
    """The tracer takes `x.data` for a constant and loses a write to it. Dynamo fails on it."""
    if _keeps_its_data(input):
        return NotImplemented
    alias = input.detach()
    views.remember(alias, views.Origin(input, Tensor.detach, reshaped=True))
    return alias


@operator_patch("set_data", inspect.getattr_static(Tensor, "data").__set__)
def set_data(input: Tensor, value: Tensor) -> Any:
    """After `x.data = y` both exporters still use the old `x`."""
    if _keeps_its_data(input):
        return NotImplemented
    if views.is_whole_view(value, input):
        return None
    if not tracer():
        return known_wrong("dynamo loses an assignment to `.data`", "Write `x = y` instead.")
    views.move(input, value)
    return None


@operator_patch(
    "write_through_view",
    *named(f"{_IN_PLACE} {_AUGMENTED}"),
    *named(_ACTIVATIONS, F),
    when=_views_matter,
)
def write_through_view(operator: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    """After `y[:, :2].relu_()` the tracer still uses the old `y`, and after `y += 1` the old views
    of `y`.
    """
    if not isinstance(input, Tensor) or not views.has_relatives(input):
        return NotImplemented
    if not name_of(operator).endswith("_"):
        given = inspect.signature(operator).bind(input, *args, **kwargs).arguments
        if not given.get("inplace"):
            return NotImplemented
    if operator is Tensor.copy_ and args and isinstance(args[0], Tensor):
        views.write(input, args[0].to(input).expand_as(input))  # the tracer can't copy to a clone
    else:
        views.write(input, operator(input.clone(), *args, **kwargs))
    return input


@operator_patch("out", *named(_WITH_OUT, torch), when=_views_matter)
def write_to_out(operator: Any, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """The tracer refuses `out=`, and loses the write if `out` is a view or has views."""
    if not isinstance(out, Tensor):
        return NotImplemented
    result = operator(*args, **kwargs).to(out.dtype)
    read = fixed if tracer() else str
    if list(map(read, result.shape)) != list(map(read, out.shape)):
        return NotImplemented
    views.write(out, result)
    return out
