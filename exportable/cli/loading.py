"""From a ModelSpec to a model with its weights, example inputs and dynamic axes."""

import copy
import dataclasses
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from exportable.arguments import labels, trees
from exportable.cli import weight_files
from exportable.cli.adapter import Adapter, Slot, arrange
from exportable.cli.assignment import assign, refuse_repeats
from exportable.cli.builders import Built, build
from exportable.cli.checkpoints import load_checkpoint
from exportable.cli.examples import make_example
from exportable.cli.probing import accepted_axes
from exportable.cli.spec import ModelSpec
from exportable.cli.stubs import stubbed
from exportable.cli.terminal import UsageError, describe
from exportable.cli.values import (
    InputSpec,
    parse_arguments,
    parse_dynamic,
    parse_input,
    split_commas,
)

_DETECTOR_IMAGE = InputSpec(shape=(3, 480, 640))


@dataclasses.dataclass(frozen=True)
class Job:
    """`model(*args)`, in eval mode. `inputs` are the tensors in `args`, in order."""

    model: nn.Module
    args: tuple[Any, ...]
    inputs: dict[str, torch.Tensor]
    dynamic_axes: dict[str, dict[int, str]]
    #: "random", "pretrained", "checkpoint", or "constructor" if the user's own code decides.
    weights: str
    #: What the user should know about how this was made.
    notes: tuple[str, ...]
    #: More values for `args`.
    examples: Sequence[tuple[Any, ...]] = ()
    #: The code and the shards that the model was made from.
    files: Sequence[Path] = ()

    def run(self) -> Any:
        """The eager result. Raises UsageError if the model rejects the example."""
        try:
            with torch.no_grad():
                return self.model(*copy.deepcopy(self.args))
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"the model itself fails on {summarize(self.inputs)}: {describe(error)}"
            ) from error

    def run_on(self, inputs: Mapping[str, torch.Tensor]) -> Any:
        """The same, for other tensors in place of `self.inputs`."""
        others = {id(self.inputs[name]): tensor for name, tensor in inputs.items()}
        args = trees.mapped(lambda x: others[id(x)], self.args)
        return dataclasses.replace(self, args=args, inputs=dict(inputs)).run()


def summarize(inputs: dict[str, torch.Tensor]) -> str:
    return ", ".join(f"{k}={'x'.join(map(str, x.shape)) or 'scalar'}" for k, x in inputs.items())


def load(
    spec: ModelSpec,
    fallback: Sequence[InputSpec] = (),
    as_batch: bool = False,
    graph_inputs: Collection[str] = (),
) -> Job:
    """`fallback` is the example if `spec` gives none. It comes before the model's own default.

    With `as_batch`, a detector's only input is one tensor of images, and not a list.
    `graph_inputs` are those of a graph that exists, whose axes need not be found out.
    """
    source, name = spec.source_and_name()
    args, kwargs = parse_arguments(spec.arguments, "--arg")
    stray, constants = parse_arguments(spec.forward_arguments, "--forward-arg")
    if stray:
        raise UsageError(f"--forward-arg {stray[0]}: write it as KEY=VALUE")
    wanted = [parse_input(text) for text in spec.inputs or ()] or list(fallback)
    further = [parse_input(text) for text in spec.examples or ()]

    torch.manual_seed(spec.seed)
    notes: list[str] = []
    with stubbed(split_commas(spec.stubs), notes.append):
        built = build(source, name, args, kwargs, spec.pretrained)
    model = built.model
    while isinstance(model, nn.DataParallel):
        model = model.module
    is_detector = _is_detector(model)
    has_defaults = source == "hf" or (not wanted and _is_from_transformers(model))
    if has_defaults:
        from exportable.cli import hugging_face

        constants = hugging_face.constants(model) | constants
        usual = hugging_face.Inputs(model, kwargs)
        wanted = [*map(usual.processed, wanted)] or usual.example(graph_inputs, constants)
        further = [*map(usual.processed, further)]
    wanted = wanted or ([_DETECTOR_IMAGE] if is_detector else list(built.example))
    if not wanted:
        raise UsageError(f"{name} has no default example: add one, such as --input 1x3x224x224")
    weights = "checkpoint" if spec.checkpoint else built.weights
    notes += [*built.notes, *_give_weights(model, built, spec)]

    floats = (p for p in model.parameters() if p.is_floating_point())
    like = next(floats, torch.empty(0))
    generator = torch.Generator().manual_seed(spec.seed)
    as_batch = as_batch and is_detector and len(wanted) == 1 and not spec.outputs
    if is_detector:
        slots, inputs = _detector_inputs(wanted, like, generator, as_batch)
        given = list(inputs)
    else:
        slots, names = assign(model, [item.name for item in wanted], constants)
        examples = (make_example(item, like, generator) for item in wanted)
        inputs, given = dict(zip(names, examples, strict=True)), names
        if all(isinstance(slot[0], int) and len(slot) == 1 for slot in slots):
            slots, names = map(list, zip(*sorted(zip(slots, names, strict=True)), strict=True))
            inputs = {name: inputs[name] for name in names}
    if not spec.inputs:
        notes += [f"no --input: the example is {summarize(inputs)}"]

    call = arrange(slots, list(inputs.values()))[0]
    is_plain = is_detector or slots == [(i,) for i in range(len(slots))]
    if constants or spec.outputs or not is_plain:
        model, call = Adapter(model, slots, constants, spec.outputs or ()), tuple(inputs.values())
    texts = spec.dynamic or (["batch,height,width"] if as_batch else None)
    axes = _dynamic_axes(texts, inputs, is_detector and not as_batch)
    model.eval()
    if has_defaults and not spec.dynamic and not graph_inputs:
        job = Job(model, call, inputs, {}, weights, ())
        job.run()
        axes = accepted_axes(hugging_face.usual_axes(inputs), inputs, job.run_on)
        varying = dict.fromkeys(size for own in axes.values() for size in own.values())
        notes += [f"no --dynamic: the model lets {', '.join(varying) or 'no size'} vary"]
    more = []
    for items in _further_examples(further, given):
        if is_detector:
            images = _detector_inputs(list(items.values()), like, generator, as_batch)[1]
            tensors = list(images.values())
        else:
            tensors = [make_example(item, like, generator) for item in items.values()]
        others = {id(inputs[name]): tensor for name, tensor in zip(items, tensors, strict=False)}
        more.append(trees.mapped(lambda x, others=others: others[id(x)], call))  # type: ignore[misc]
    shards = weight_files.files(spec.checkpoint) if spec.checkpoint else []
    return Job(model, call, inputs, axes, weights, tuple(notes), more, [*shards, *_code()])


def _give_weights(model: nn.Module, built: Built, spec: ModelSpec) -> Iterator[str]:
    """Load the checkpoint, if there is one, and say where the weights are from."""
    source, name = spec.source_and_name()
    if spec.checkpoint:
        yield load_checkpoint(model, spec.checkpoint, spec.checkpoint_key, spec.trust_checkpoint)
    elif built.weights == "random":
        flags = "--checkpoint" if source == "monai" else "--pretrained or --checkpoint"
        yield f"the weights are random (seed {spec.seed}). For trained ones, add {flags}"
    elif built.weights == "constructor" and any(True for _ in model.parameters()):
        yield f"no --checkpoint: the weights are random unless {name} loads its own"


def _code() -> list[Path]:
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    return [Path(file) for file in files if isinstance(file, str)]


def _is_from_transformers(model: nn.Module) -> bool:
    return any(kind.__module__ == "transformers.modeling_utils" for kind in type(model).__mro__)


def _further_examples(
    given: Sequence[InputSpec], names: Sequence[str]
) -> Iterator[dict[str, InputSpec]]:
    """Each example's inputs by name. Those with no name fill the free places in order."""
    if len(given) % len(names):
        raise UsageError(f"each example needs one --example for each of {', '.join(names)}")
    for start in range(0, len(given), len(names)):
        items = given[start : start + len(names)]
        named = {item.name.replace(".", "_"): item for item in items if item.name}
        free = [name for name in names if name not in named]
        unnamed = [item for item in items if not item.name]
        if len(free) != len(unnamed):
            raise UsageError(f"--example names {', '.join(named)}; the inputs: {', '.join(names)}")
        yield named | dict(zip(free, unnamed, strict=True))


def _is_detector(model: nn.Module) -> bool:
    """Whether `model` takes a list of images, as torchvision's detectors and their kin do."""
    from torchvision.models import detection

    kinds = (detection.generalized_rcnn.GeneralizedRCNN, detection.RetinaNet, detection.FCOS)
    return isinstance(model, (*kinds, detection.ssd.SSD))


def _detector_inputs(
    wanted: Sequence[InputSpec], like: torch.Tensor, generator: torch.Generator, as_batch: bool
) -> tuple[list[Slot], dict[str, torch.Tensor]]:
    images: list[tuple[str | None, torch.Tensor]] = []
    for item in wanted:
        item = dataclasses.replace(item, bounds=item.bounds or (0, 1))
        tensor = make_example(item, like, generator)
        if as_batch:
            return [(0,)], {item.name or "images": tensor[None] if tensor.ndim == 3 else tensor}
        batch = [image.clone() for image in tensor] if tensor.ndim == 4 else [tensor]
        for i, image in enumerate(batch):
            images += [(f"{item.name}{i}" if item.name and len(batch) > 1 else item.name, image)]
    defaults = [f"image{i}" for i in range(len(images))] if len(images) > 1 else ["image"]
    names = [name or default for (name, _), default in zip(images, defaults, strict=True)]
    refuse_repeats(names)
    slots: list[Slot] = [(0, i) for i in range(len(images))]
    return slots, {name: image for name, (_, image) in zip(names, images, strict=True)}


def _dynamic_axes(
    texts: Sequence[str] | None, inputs: dict[str, torch.Tensor], is_detector: bool
) -> dict[str, dict[int, str]]:
    shapes = {name: tuple(tensor.shape) for name, tensor in inputs.items()}
    if not is_detector:
        return parse_dynamic(texts or (), shapes)
    axes = parse_dynamic(texts or ["height,width"], shapes)
    if any(0 in of_input for of_input in axes.values()):
        raise UsageError(
            "a detector takes a list of 3xHxW images, so it has no batch axis. Give one --input"
            " for each image, and --dynamic height,width. Or use --fixed-outputs, with one --input"
            " and no --select-output"
        )
    if len(axes) > 1:  # The images of a list need not be of one size.
        words = {1: "height", 2: "width"}
        return {
            name: {
                axis: labels.joined(f"{name}_{words[axis]}", labels.split(label)[1])
                for axis, label in own.items()
            }
            for name, own in axes.items()
        }
    return axes
