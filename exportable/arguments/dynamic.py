"""The axes that the user asked to be dynamic: by `dynamic_axes`, `dynamic_shapes` or examples."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from exportable.arguments import labels, trees
from exportable.arguments.example import Example
from exportable.arguments.labels import ANY, Range

DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int] | None]


class Axis(NamedTuple):
    """Axis `dim` of the example's leaf `leaf`."""

    leaf: int
    dim: int
    #: A name, or a formula of names.
    name: str | None = None
    range: Range = ANY
    #: False for `Dim.AUTO`, which leaves the choice to the exporter.
    required: bool = True
    #: The `Dim` that declared it, if one did.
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
            found += [_axis(example, inputs[key], dim, label) for dim, label in named.items()]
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
    specs = dict(_paired(example.arguments, dynamic_shapes, ()))
    return [
        _axis(example, leaf, dim, how)
        for leaf in example.tensors
        for spec in [specs.get(example.paths[leaf]) or ()]
        for dim, how in (spec.items() if isinstance(spec, Mapping) else enumerate(spec))
        if not (how is None or isinstance(how, int) or _kind(how) == "STATIC")
    ]


def _paired(value: Any, spec: Any, path: trees.Path) -> Iterator[tuple[trees.Path, Any]]:
    """Walk the inputs and `dynamic_shapes`, which mirrors them, together."""
    inside = trees.children(value)
    if inside is None or spec is None:
        yield path, spec
        return
    if not isinstance(spec, (Mapping, list, tuple)):
        spec = trees.attributes(spec)
    if not isinstance(spec, Mapping):
        holders = [key for key, item in inside.items() if trees.tensor_leaves(item)]
        keys = inside if len(spec) == len(inside) or isinstance(value, Sequence) else holders
        if len(spec) > len(keys):
            raise ValueError(f"dynamic_shapes does not mirror {'.'.join(map(str, path))}")
        spec = dict(zip(keys, spec, strict=False))
    for key, item in inside.items():
        yield from _paired(item, spec.get(key), (*path, key))


def _kind(how: Any) -> str | None:
    """Of `Dim.AUTO` and its siblings."""
    return getattr(getattr(how, "type", None), "name", None)


def _axis(example: Example, leaf: int, dim: Any, how: Any) -> Axis:
    """`how` is a label, a `Dim`, or None for an axis with no name."""
    rank = getattr(example.values[leaf], "ndim", 0)
    if not isinstance(dim, int) or not -rank <= dim < rank:
        raise ValueError(
            f"{example.names[leaf]} has {rank} axes, so axis {dim!r} cannot be dynamic"
        )
    if how is None or isinstance(how, str):
        name, sizes = labels.split(how or "")
        return Axis(leaf, dim % rank, name or None, sizes)
    low, high = getattr(how, "min", None) or 0, float(getattr(how, "max", None) or math.inf)
    sizes = Range(int(low), None if high >= 2**62 else int(high))
    return Axis(leaf, dim % rank, getattr(how, "__name__", None), sizes, _kind(how) != "AUTO", how)


def from_examples(example: Example, others: Sequence[Example], known: Sequence[Axis]) -> list[Axis]:
    """The axes that differ between the examples, and are not among those `known`.

    The same axis of two inputs gets one name, if their sizes agree in every example.
    """

    def key(leaf: int, dim: int) -> tuple[int, ...]:
        return dim, *(each.values[leaf].shape[dim] for each in (example, *others))

    names = {key(*axis[:2]): axis.name for axis in known if axis.name}
    taken, found = {axis[:2] for axis in known}, []
    for leaf in example.tensors:
        for dim in range(example.values[leaf].ndim):
            if (leaf, dim) not in taken and len(set(key(leaf, dim)[1:])) > 1:
                is_batch = not dim and "batch" not in names.values()
                name = "batch" if is_batch else f"{example.names[leaf]}_{dim}"
                found.append(Axis(leaf, dim, names.setdefault(key(leaf, dim), name)))
    return found
