"""The axes that the user asked to be dynamic, from `dynamic_axes` or `dynamic_shapes`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from exportable.arguments.example import Example, Path

DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int] | None]


class Axis(NamedTuple):
    """Axis `dim` of the example's leaf `leaf`."""

    leaf: int
    dim: int
    name: str | None = None
    #: The least and the greatest size that the user means to use.
    limits: tuple[float, float] = (0, math.inf)
    #: False for `Dim.AUTO`, which leaves the choice to the exporter.
    required: bool = True
    #: The entry in `dynamic_shapes`, if that is where the axis comes from.
    given: Any = None


def from_dynamic_axes(
    example: Example, dynamic_axes: DynamicAxes, inputs: Mapping[str, int], outputs: Sequence[str]
) -> list[Axis]:
    """`inputs` gives the leaf for each input name. Entries for `outputs` are passed over."""
    found = []
    for key, axes in dynamic_axes.items():
        if key not in inputs and key not in outputs:
            raise ValueError(
                f"dynamic_axes names {key!r}, but the inputs are {', '.join(inputs)} "
                f"and the outputs are {', '.join(outputs)}"
            )
        if key in inputs and axes:
            if not isinstance(axes, (Mapping, list, tuple)):
                raise TypeError(f"dynamic_axes[{key!r}] must be {{axis: name}} or a list of axes")
            named = axes if isinstance(axes, Mapping) else dict.fromkeys(axes)
            leaf = inputs[key]
            found += [Axis(leaf, _dim(example, leaf, dim), name) for dim, name in named.items()]
    return found


def from_dynamic_shapes(
    example: Example, dynamic_shapes: Any, model: torch.nn.Module
) -> list[Axis]:
    if hasattr(dynamic_shapes, "dynamic_shapes"):  # a ShapesCollection
        dynamic_shapes = dynamic_shapes.dynamic_shapes(model, example.args, example.kwargs)
    if not isinstance(dynamic_shapes, Mapping):
        dynamic_shapes = dict(zip(example.arguments, dynamic_shapes, strict=False))
    if unknown := set(dynamic_shapes) - set(example.arguments):
        raise ValueError(
            f"dynamic_shapes names {', '.join(sorted(unknown))}, "
            f"but the example's arguments are {', '.join(example.arguments)}"
        )
    return [
        axis
        for leaf in example.tensors
        for axis in _axes(example, leaf, _at(dynamic_shapes, example.paths[leaf]))
    ]


def _at(spec: Any, path: Path) -> Any:
    for key in path:
        if isinstance(spec, Mapping):
            spec = spec.get(key)
        elif isinstance(key, str):
            spec = getattr(spec, key, None)
        else:
            spec = spec[key] if isinstance(spec, (list, tuple)) and key < len(spec) else None
    return spec


def _axes(example: Example, leaf: int, spec: Any) -> Iterator[Axis]:
    for dim, how in spec.items() if isinstance(spec, Mapping) else enumerate(spec or ()):
        kind = getattr(getattr(how, "type", None), "name", None)  # of Dim.AUTO and its siblings
        if how is None or isinstance(how, int) or kind == "STATIC":
            continue
        name = how if isinstance(how, str) else getattr(how, "__name__", None)
        low, high = getattr(how, "min", None), getattr(how, "max", None)
        limits = (float(low or 0), math.inf if high is None else float(high))
        yield Axis(leaf, _dim(example, leaf, dim), name, limits, kind != "AUTO", how)


def _dim(example: Example, leaf: int, dim: Any) -> int:
    rank = example.values[leaf].ndim
    if not isinstance(dim, int) or not -rank <= dim < rank:
        raise ValueError(
            f"{example.names[leaf]} has {rank} axes, so axis {dim!r} cannot be dynamic"
        )
    return dim % rank
