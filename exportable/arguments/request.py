"""Read the arguments of a `torch.onnx.export` call."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from exportable.capture.export_call import ExportCall
from exportable.torch_internals import tree_leaves, tree_map, uncompiled

_DEFAULT_OPSET = 20  # of both exporters, where the call names none
_LOWEST_DYNAMO_OPSET = 18


def unwrapped(model: nn.Module) -> nn.Module:
    """`model` without the wrappers for parallel and compiled training, which no exporter takes."""
    if isinstance(model, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        return unwrapped(model.module)
    inner = uncompiled(model)
    return model if inner is model else unwrapped(inner)


class Request:
    """One call of `torch.onnx.export`: `options` holds its keyword arguments, defaults included."""

    def __init__(self, model: nn.Module, args: Any, f: Any, options: dict[str, Any]) -> None:
        self.model = unwrapped(model)
        self.file = f
        self.options = options
        self.dynamo = options["dynamo"] is True
        self.given = args
        self.args = tuple(args) if isinstance(args, (tuple, list)) else (args,)
        self.kwargs = dict(options["kwargs"] or {})
        if self.args and isinstance(self.args[-1], dict) and not self.kwargs:
            self.args, self.kwargs = self.args[:-1], self.args[-1]  # the older way to pass keywords
        #: Each input tensor with its dynamic axes, or None if they cannot be worked out.
        self.axes: list[tuple[torch.Tensor, set[int]]] | None
        try:
            self.axes = [(x, axes) for x, axes in self._dynamic_axes() if axes]
        except (TypeError, ValueError, LookupError):
            self.axes = None
        self._order_dynamic_axes()

    def call(self, target: str) -> ExportCall:
        opset = self.options["opset_version"] or _DEFAULT_OPSET
        return ExportCall(
            exporter="dynamo" if self.dynamo else "tracer",
            opset=max(opset, _LOWEST_DYNAMO_OPSET) if self.dynamo else opset,
            target=target,
            dynamic=self.axes != [],
            batch_only=bool(self.axes) and all(axes == {0} for _, axes in self.axes or ()),
        )

    def widened(self) -> tuple[Any, Any] | None:
        """The arguments and keywords with each dynamic axis of size 1 doubled, if there is one."""
        narrow = {id(x): [a for a in axes if x.shape[a] == 1] for x, axes in self.axes or ()}
        if not any(narrow.values()):
            return None

        def widen(value: Any) -> Any:
            for axis in narrow.get(id(value), ()):
                value = torch.cat([value, value], axis)
            return value

        return tree_map(widen, (self.given, self.options["kwargs"]))

    def omitted(self) -> frozenset[str]:
        """The parameters of `forward` that the call leaves at their defaults."""
        try:
            names = inspect.signature(self.model.forward).parameters.keys() - self._bound()
        except (TypeError, ValueError):  # the exporter reports arguments that don't fit
            return frozenset()
        return frozenset(names)

    def _bound(self) -> dict[str, Any]:
        return inspect.signature(self.model.forward).bind(*self.args, **self.kwargs).arguments

    def _dynamic_axes(self) -> Iterator[tuple[torch.Tensor, set[int]]]:
        shapes = self.options["dynamic_shapes"]
        if shapes is not None:
            bound = self._bound()
            yield from _paired(bound if isinstance(shapes, dict) else list(bound.values()), shapes)
            return
        names = list(self.options["input_names"] or ())
        for name, axes in (self.options["dynamic_axes"] or {}).items():
            if axes and name not in (self.options["output_names"] or ()):
                # The tracer makes a graph input of every number too, so positions count them.
                leaves = [x for x in tree_leaves(list(self._bound().values())) if x is not None]
                x = leaves[names.index(name)]
                if not isinstance(x, torch.Tensor):
                    raise TypeError(name)
                yield x, {range(x.dim())[axis] for axis in axes}

    def _order_dynamic_axes(self) -> None:
        """Dynamo hands `dynamic_axes` to the inputs by position in the dict, whatever the names."""
        axes, names = self.options["dynamic_axes"], self.options["input_names"]
        if self.dynamo and axes and names:
            self.options["dynamic_axes"] = dict.fromkeys(names) | dict(axes)


def _paired(value: Any, spec: Any) -> Iterator[tuple[torch.Tensor, set[int]]]:
    """Walk the inputs and `dynamic_shapes`, which mirrors them, together."""
    if spec is None:
        return
    if isinstance(value, torch.Tensor):
        dims = spec.items() if isinstance(spec, Mapping) else enumerate(spec)
        yield value, {range(value.dim())[axis] for axis, dim in dims if _varies(dim)}
    elif isinstance(value, Mapping):
        for key, inner in dict(spec).items():
            yield from _paired(value[key], inner)
    else:
        for item, inner in zip(value, spec, strict=True):
            yield from _paired(item, inner)


def _varies(dim: Any) -> bool:
    return not (dim is None or isinstance(dim, int) or dim == torch.export.Dim.STATIC)
