"""One reading of a call to export a model, and how to spell it for either exporter."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from exportable.arguments import dynamic, labels, trees
from exportable.arguments.dynamic import Axis
from exportable.arguments.example import Example, copied, names_for, parameters
from exportable.arguments.flat import Flat
from exportable.arguments.padding import Padding
from exportable.arguments.space import Space
from exportable.capture.export_call import ExportCall
from exportable.torch_internals import tree_map, uncompiled

_DEFAULT_OPSET = 20  # of both exporters, where the call names none
_LOWEST_DYNAMO_OPSET = 18


def unwrapped(model: nn.Module) -> nn.Module:
    """`model` without the wrappers for parallel and compiled training, which no exporter takes."""
    if isinstance(model, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        return unwrapped(model.module)
    inner = uncompiled(model)
    return model if inner is model else unwrapped(inner)


class Spelling(NamedTuple):
    """The arguments of `torch.onnx.export`, but for the file."""

    model: nn.Module
    args: tuple[Any, ...]
    keywords: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Call:
    """A model, its example, the axes that vary, and the exporter's other keywords."""

    model: nn.Module
    example: Example
    #: None if the user's way of naming them can't be followed. Then any size may vary.
    axes: Sequence[Axis] | None
    keywords: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    #: One for each tensor. None leaves the spelling to the user, whose own call this is.
    input_names: Sequence[str] | None = None
    #: Whether the exporter must be given tensors alone, through `Flat`.
    is_wrapped: bool = False
    #: Further examples of the same call.
    others: Sequence[Example] = ()
    #: Set if the graph has fixed outputs in place of the model's own.
    padding: Padding | None = None

    def export_call(self, dynamo: bool, target: str) -> ExportCall:
        """What patches may know of this call."""
        opset = self.keywords.get("opset_version") or _DEFAULT_OPSET
        return ExportCall(
            exporter="dynamo" if dynamo else "tracer",
            opset=max(opset, _LOWEST_DYNAMO_OPSET) if dynamo else opset,
            target=target,
            dynamic=self.axes is None or bool(self.axes),
            batch_only=bool(self.axes) and all(axis.dim == 0 for axis in self.axes or ()),
            tensors_only=self.is_wrapped,
        )

    def space(self) -> Space:
        """The sizes asked for."""
        return Space(self.example, (a._replace(name=self._name(a)) for a in self.axes or ()))

    def _name(self, axis: Axis) -> str:
        names = dict(zip(self.example.tensors, self.input_names or (), strict=False))
        return axis.name or f"{names.get(axis.leaf, self.example.names[axis.leaf])}_{axis.dim}"

    def widened(self) -> list[Any] | None:
        """The example's values with each dynamic size of 1 made 2, if there is one."""
        space = self.space()
        narrow = (name for name, size in space.sizes.items() if size == 1)
        doubled = {name: 2 for name in narrow if 2 in space.ranges[name]}
        return self.example.resized(space.shapes(doubled)) if doubled else None

    def spelled(self, dynamo: bool, values: Sequence[Any]) -> Spelling:
        """The call with copies of `values` for its example, as that exporter takes it."""
        fresh = copied(values)
        for old, new in zip(values, fresh, strict=True):
            if isinstance(old, torch.Tensor) and old.requires_grad:
                new.requires_grad_()
        keywords = {**self.keywords, "dynamo": dynamo}
        if self.input_names is None:
            args, kwargs = self.example.call(fresh)
            if not kwargs and args and isinstance(args[-1], dict):
                args = (*args, {})  # or it would be taken for the keywords
            return Spelling(self.model, args, keywords | {"kwargs": kwargs or None})
        tensors = tuple(fresh[leaf] for leaf in self.example.tensors)
        specs: dict[str, dict[int, Any]] = {name: {} for name in self.input_names}
        for axis in self.axes or ():
            name = self.input_names[self.example.tensors.index(axis.leaf)]
            # Only dynamo knows what to do with a Dim's limits, and its ties to other Dims.
            specs[name][axis.dim] = (dynamo and axis.given) or self._name(axis)
        if not dynamo:
            outputs = keywords.get("dynamic_axes") or {}
            keywords["dynamic_axes"] = {k: v for k, v in (specs | outputs).items() if v}
        else:
            shapes = tuple(axes or None for axes in specs.values())
            wrapped = (shapes,) if self.is_wrapped else shapes
            keywords |= {"dynamic_axes": None, "dynamic_shapes": wrapped if self.axes else None}
        keywords["input_names"] = self.input_names
        if self.is_wrapped:
            return Spelling(Flat(self.model, self.example, self.padding), (tensors,), keywords)
        return Spelling(self.model, tensors, keywords)

    def omitted(self) -> frozenset[str]:
        """The parameters of the root's `forward` that the call leaves at their defaults."""
        names = () if self.is_wrapped else (parameter.name for parameter in parameters(self.model))
        return frozenset(names) - self.example.arguments.keys()


def read_ours(
    model: nn.Module,
    example: Example,
    others: Sequence[Example],
    output: Any,
    keywords: Mapping[str, Any],
) -> Call:
    """A call of `exportable.export`. `output` is what the model returns for the example."""
    paths = [leaf.path for leaf in trees.tensor_leaves(output)]
    if not paths:
        raise ValueError(f"the model returns no tensor, but {type(output).__name__}")
    inputs = _named([example.names[i] for i in example.tensors], keywords["input_names"], "input")
    usual = [f"{name}_out" if name in inputs else name for name in names_for(paths, "output")]
    outputs = _named(usual, keywords["output_names"], "output")
    if len({*inputs, *outputs}) < len(inputs) + len(outputs):
        raise ValueError(f"names must differ: {', '.join(inputs + outputs)}")
    keywords = {**keywords, "output_names": outputs}
    axes = _axes(model, example, keywords, dict(zip(inputs, example.tensors, strict=True)))
    axes += dynamic.from_examples(example, others, axes)

    declared = parameters(model)
    results = output if type(output) is tuple else (output,)
    is_plain = (
        not example.kwargs
        and all(isinstance(x, torch.Tensor) for x in (*example.args, *results))
        and len(declared) == len(example.args)
        and all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in declared)
    )
    call = Call(model, example, axes, _for_outputs(keywords), inputs, not is_plain, others)
    call.space()  # which refuses an example outside its own ranges
    return call


def read_torchs(model: nn.Module, args: Any, keywords: Mapping[str, Any]) -> Call:
    """A user's own call of `torch.onnx.export`. It stays as it is, if the exporter takes it."""
    model, dynamo = unwrapped(model), keywords["dynamo"] is True
    args, kwargs = tuple(args) if isinstance(args, (tuple, list)) else (args,), keywords["kwargs"]
    last = args[-1] if args and not kwargs else None
    if isinstance(last, dict) and all(isinstance(key, str) for key in last):
        args, kwargs = args[:-1], args[-1]  # the older way to pass keywords
    example = Example(model, args, kwargs or {})
    is_understood = trees.is_understood((example.args, example.kwargs), dynamo)
    # The tracer makes a graph input of every number too, so the names count them.
    named = [leaf for leaf, value in enumerate(example.values) if value is not None]
    names = list(keywords["input_names"] or ())
    inputs = dict(zip(names, named if is_understood else example.tensors, strict=False))
    try:
        axes = _axes(model, example, keywords, inputs)
    except (TypeError, ValueError, LookupError):  # the exporter may still make sense of it
        return Call(model, example, None, _without_ranges(keywords, dynamo))
    if is_understood and (dynamo or not keywords["dynamic_shapes"]):
        call = Call(model, example, axes, _without_ranges(keywords, dynamo))
    else:
        names = _named([example.names[i] for i in example.tensors], names, "input")
        call = Call(model, example, axes, _for_outputs({**keywords, "kwargs": None}), names, True)
    call.space()
    return call


def _axes(
    model: nn.Module, example: Example, keywords: Mapping[str, Any], inputs: Mapping[str, int]
) -> list[Axis]:
    if keywords["dynamic_shapes"] is not None:
        return dynamic.from_dynamic_shapes(example, keywords["dynamic_shapes"], model)
    outputs = keywords["output_names"] or ()
    return dynamic.from_dynamic_axes(example, keywords["dynamic_axes"] or {}, inputs, outputs)


def _for_outputs(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """`keywords` without the axes of inputs, which `Call.spelled` writes anew."""
    axes, outputs = keywords["dynamic_axes"] or {}, keywords["output_names"] or ()
    kept = {name: axes[name] for name in outputs if name in axes}
    return {**keywords, "dynamic_axes": kept, "dynamic_shapes": None}


def _without_ranges(keywords: Mapping[str, Any], dynamo: bool) -> dict[str, Any]:
    """`keywords` as torch takes them: it knows no ranges in labels."""

    def bare(spec: Any) -> Any:
        return tree_map(lambda x: labels.split(x)[0] if isinstance(x, str) else x, spec)

    axes, names = bare(keywords["dynamic_axes"]), keywords["input_names"]
    if dynamo and axes and names:
        # Dynamo hands `dynamic_axes` to the inputs by position in the dict, whatever the names.
        axes = dict.fromkeys(names) | dict(axes)
    return {**keywords, "dynamic_axes": axes, "dynamic_shapes": bare(keywords["dynamic_shapes"])}


def _named(usual: list[str], given: Sequence[str] | None, kind: str) -> list[str]:
    if isinstance(given, str):
        raise TypeError(f"{kind}_names takes a list of names, not a string")
    given = list(given or ())
    if len(given) > len(usual):
        raise ValueError(
            f"{kind}_names has {len(given)} names for {len(usual)} tensors: {', '.join(usual)}"
        )
    return given + usual[len(given) :]
