"""The inputs of one call of a model, and its outputs, as flat lists with names."""

import inspect
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from exportable.arguments import trees
from exportable.arguments.trees import Path

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def names_for(paths: Sequence[Path], default: str) -> list[str]:
    """Distinct names: keys first, then each index that tells two paths apart (`boxes_1`)."""
    names: list[str] = []
    for path in paths:
        keys = [key for key in path if not isinstance(key, int)]
        indices = [
            key
            for depth, key in enumerate(path)
            if isinstance(key, int)
            and any(p[:depth] == path[:depth] and p[depth : depth + 1] != (key,) for p in paths)
        ]
        name = re.sub(r"\W", "_", "_".join(map(str, [*(keys or [default]), *indices])))
        names.append(f"{name}_{len(names)}" if name in names else name)
    return names


def to_array(value: Any) -> np.ndarray:
    """`value` as the graph holds it. Complex numbers gain a last axis of two reals."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    tensor = value.detach().cpu().as_subclass(torch.Tensor).resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).contiguous().numpy()


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real)


def parameters(model: torch.nn.Module) -> list[inspect.Parameter]:
    """The parameters of `forward`, or none if it does not tell."""
    try:
        return list(inspect.signature(model.forward).parameters.values())
    except (TypeError, ValueError):
        return []


class Example:
    """A call's arguments. `values` has each leaf, and `names` and `paths` say what it is."""

    def __init__(self, model: torch.nn.Module, args: Any, kwargs: Mapping[str, Any] | None) -> None:
        declared = parameters(model)
        named = [p.name for p in declared if p.kind not in _VARIADIC]
        args = args if isinstance(args, tuple) else (args,)
        # torch.onnx.export takes a dict at the end of args as the keywords.
        last = args[-1] if args else None
        if kwargs is None and type(last) is dict and set(last) <= set(named[len(args) - 1 :]):
            args, kwargs = args[:-1], last
        given = dict(kwargs or {})
        self.args: tuple[Any, ...] = args
        self.kwargs: dict[str, Any] = {name: given[name] for name in named if name in given} | given

        positional = [p.name for p in declared if p.kind <= p.POSITIONAL_OR_KEYWORD][: len(args)]
        rest = next((p.name for p in declared if p.kind == p.VAR_POSITIONAL), "input")
        #: The arguments by parameter name, with those for `*args` as one tuple.
        self.arguments: dict[str, Any] = dict(zip(positional, args, strict=False))
        if len(args) > len(positional):
            self.arguments[rest] = args[len(positional) :]
        self.arguments |= self.kwargs
        #: The tracer makes graph inputs of default values too.
        self.defaults = {
            p.name: p.default
            for p in declared
            if p.name not in self.arguments and is_number(p.default)
        }

        found = list(trees.leaves(self.arguments))
        self.values: list[Any] = [leaf.value for leaf in found]
        self.paths = [leaf.path for leaf in found]
        self.names = names_for(self.paths, "input")
        #: The positions in `values` of the tensors.
        self.tensors = [i for i, value in enumerate(self.values) if isinstance(value, torch.Tensor)]

    def call(self, values: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """`(args, kwargs)` with `values` in place of the example's."""
        remaining = iter(values)
        args, kwargs = trees.mapped(lambda _: next(remaining), (self.args, self.kwargs))
        return args, kwargs

    def resized(self, shapes: Mapping[int, Sequence[int]]) -> list[Any]:
        """`values`, with the tensors stretched to `shapes`."""
        return [stretched(x, shapes[i]) if i in shapes else x for i, x in enumerate(self.values)]

    def another(self, model: torch.nn.Module, given: Any) -> "Example":
        """A second example of the same call: its arguments, or a dictionary of them by name."""
        by_name = isinstance(given, Mapping) and set(given) == set(self.arguments)
        other = Example(model, (), given) if by_name else Example(model, given, None)
        if missing := self.kwargs.keys() - other.arguments.keys():
            other = Example(model, other.args, other.kwargs | {k: self.kwargs[k] for k in missing})

        def outline(example: Example) -> str:
            tensors = ((example.names[i], example.values[i]) for i in example.tensors)
            return ", ".join(f"{name} ({x.dtype}, {x.ndim} axes)" for name, x in tensors)

        if other.paths != self.paths or outline(other) != outline(self):
            raise ValueError(
                f"each of the examples must be like the first, which has {outline(self)}; "
                f"one has {outline(other) or 'no tensor'}"
            )
        return other


def values_in(args: Any, kwargs: Any) -> list[Any]:
    """The reverse of `Example.call`."""
    return [leaf.value for leaf in trees.leaves((args, kwargs))]


def copied(values: Sequence[Any]) -> list[Any]:
    """`values`, safe to give to a model that writes to its inputs."""
    return list(map(trees.copied, values))


def stretched(example: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """The example's own values at another shape, by nearest neighbour."""
    x = example.detach()
    if not x.numel():
        return x.new_zeros(tuple(shape))
    for dim, size in enumerate(shape):
        if size != x.shape[dim]:
            index = torch.arange(size, device=x.device) * x.shape[dim] // max(size, 1)
            x = x.index_select(dim, index)
    return x
