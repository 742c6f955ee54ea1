"""The inputs of one call of a model, and its outputs, as flat lists with names."""

import dataclasses
import inspect
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from exportable.torch_internals import tree_flatten, tree_unflatten

Path = tuple[str | int, ...]
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Leaf(NamedTuple):
    """A tensor or another value, and the keys and indices that lead to it."""

    path: Path
    value: Any


def leaves(value: Any, path: Path = ()) -> Iterator[Leaf]:
    """The values in nested containers, in the order in which the exporters flatten them."""
    items: Any
    if isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, (list, tuple)):
        items = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    else:
        yield Leaf(path, value)
        return
    for key, item in items:
        yield from leaves(item, (*path, key))


def tensor_leaves(value: Any) -> list[Leaf]:
    return [leaf for leaf in leaves(value) if isinstance(leaf.value, torch.Tensor)]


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

        self.values: list[Any]
        self.values, self._structure = tree_flatten((self.args, self.kwargs))
        self.paths = [leaf.path for leaf in leaves(self.arguments)]
        if len(self.paths) != len(self.values):  # a container that only one of the two can open
            self.paths = [("input", index) for index in range(len(self.values))]
        self.names = names_for(self.paths, "input")
        #: The positions in `values` of the tensors.
        self.tensors = [i for i, value in enumerate(self.values) if isinstance(value, torch.Tensor)]

    def call(self, values: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """`(args, kwargs)` with `values` in place of the example's."""
        args, kwargs = tree_unflatten(list(values), self._structure)
        return args, kwargs


def copied(values: Sequence[Any]) -> list[Any]:
    """`values`, safe to give to a model that writes to its inputs."""
    return [v.detach().clone() if isinstance(v, torch.Tensor) else v for v in values]
