"""The `torch.onnx.export` call that `exportable.export` makes, spelled for either exporter."""

import contextlib
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from exportable.arguments import dynamic
from exportable.arguments.example import Example, copied, names_for, parameters, tensor_leaves
from exportable.findings import ExportWarning


class Flat(nn.Module):
    """`model` with only tensors going in and out. Its other arguments become constants.

    The tracer would turn numbers into inputs and lose keywords, and dynamo would lose axis names.
    """

    def __init__(self, model: nn.Module, example: Example) -> None:
        super().__init__()
        self.model = model
        self.training = False
        others = [None if i in example.tensors else v for i, v in enumerate(example.values)]

        def rebuild(tensors: Sequence[torch.Tensor]) -> tuple[Any, Any]:
            given = dict(zip(example.tensors, tensors, strict=True))
            return example.call([given.get(i, value) for i, value in enumerate(others)])

        self.rebuild = rebuild

    # One argument, since dynamo in torch 2.9 loses track of `*tensors` with dynamic sizes.
    def forward(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        args, kwargs = self.rebuild(tensors)
        return tuple(leaf.value for leaf in tensor_leaves(self.model(*args, **kwargs)))


class Call:
    """Names the inputs and outputs, reads the dynamic axes, and runs the exporter.

    `output` is what the model returns for the example.
    """

    def __init__(
        self,
        model: nn.Module,
        example: Example,
        output: Any,
        input_names: Sequence[str] | None,
        output_names: Sequence[str] | None,
        dynamic_axes: dynamic.DynamicAxes | None,
        dynamic_shapes: Any,
    ) -> None:
        self.example = example
        paths = [leaf.path for leaf in tensor_leaves(output)]
        if not paths:
            raise ValueError(f"the model returns no tensor, but {type(output).__name__}")
        self.input_names = _named([example.names[i] for i in example.tensors], input_names, "input")
        usual = [f"{n}_out" if n in self.input_names else n for n in names_for(paths, "output")]
        self.output_names = _named(usual, output_names, "output")
        if len({*self.input_names, *self.output_names}) < len(self.input_names) + len(paths):
            raise ValueError(
                f"names must differ: {', '.join(self.input_names + self.output_names)}"
            )

        self.dynamic_axes = dynamic_axes or {}
        if dynamic_shapes is not None:
            self.axes = dynamic.from_dynamic_shapes(example, dynamic_shapes, model)
        else:
            leaves = dict(zip(self.input_names, example.tensors, strict=True))
            self.axes = dynamic.from_dynamic_axes(
                example, self.dynamic_axes, leaves, self.output_names
            )

        declared = parameters(model)
        flat_output = output if type(output) is tuple else (output,)
        self.is_plain = (
            not example.kwargs
            and all(isinstance(x, torch.Tensor) for x in (*example.args, *flat_output))
            and len(declared) == len(example.args)
            and all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in declared)
        )
        #: What the exporter is given.
        self.root = model if self.is_plain else Flat(model, example)

    def run(self, path: Path, dynamo: bool, options: dict[str, Any]) -> None:
        example = self.example
        tensors = tuple(copied([example.values[leaf] for leaf in example.tensors]))
        specs: dict[str, dict[int, Any]] = {name: {} for name in self.input_names}
        for axis in self.axes:
            name = self.input_names[example.tensors.index(axis.leaf)]
            # Only dynamo knows what to do with a Dim's limits, and its ties to other Dims.
            specs[name][axis.dim] = (dynamo and axis.given) or axis.name or f"{name}_{axis.dim}"
        options = {"verbose": False, **options}
        if not dynamo:
            outputs = {k: v for k, v in self.dynamic_axes.items() if k in self.output_names}
            options["dynamic_axes"] = {k: v for k, v in (specs | outputs).items() if v}
        elif self.axes:
            shapes = tuple(axes or None for axes in specs.values())
            options["dynamic_shapes"] = shapes if self.is_plain else (shapes,)
        torch.onnx.export(
            self.root,
            tensors if self.is_plain else (tensors,),
            path,
            dynamo=dynamo,
            input_names=self.input_names,
            output_names=self.output_names,
            **options,
        )


def quiet() -> contextlib.AbstractContextManager[Any]:
    """Hide the warnings whose questions the report answers."""
    stack = contextlib.ExitStack()
    stack.enter_context(warnings.catch_warnings())
    for category in (ExportWarning, torch.jit.TracerWarning):
        warnings.filterwarnings("ignore", category=category)
    for message in ("You are using the legacy", "The feature will be removed", "# The axis name"):
        warnings.filterwarnings("ignore", message)
    return stack


def _named(usual: list[str], given: Sequence[str] | None, kind: str) -> list[str]:
    if isinstance(given, str):
        raise TypeError(f"{kind}_names takes a list of names, not a string")
    given = list(given or ())
    if len(given) > len(usual):
        raise ValueError(
            f"{kind}_names has {len(given)} names for {len(usual)} tensors: {', '.join(usual)}"
        )
    return given + usual[len(given) :]
