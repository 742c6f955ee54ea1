"""Build the model that MODEL names."""

import dataclasses
import importlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch import nn

from exportable.cli import checkouts
from exportable.cli.stubs import stub_hint
from exportable.cli.terminal import UsageError, counted, describe, listing, suggestion
from exportable.cli.values import InputSpec

_CLIP_FRAMES = 16
_FLOW_SIZE = (384, 512)


@dataclasses.dataclass(frozen=True)
class Built:
    model: nn.Module
    #: Where the weights are from: "random", "pretrained", or "constructor" if that is not known.
    weights: str
    #: The example to use if the user gives none.
    example: tuple[InputSpec, ...] = ()
    #: What the user should know about it.
    notes: tuple[str, ...] = ()


def build(source: str, name: str, args: list[Any], kwargs: dict[str, Any], trained: bool) -> Built:
    """The model `source:name`. Only `hf:` downloads without being asked to."""
    if source == "torchvision":
        return _torchvision(name, args, kwargs, trained)
    if source == "timm":
        return _timm(name, args, kwargs, trained)
    if source == "hf":
        return _hugging_face(name, args, kwargs)
    if trained:
        raise UsageError(
            "--pretrained is for torchvision and timm models. Give --checkpoint, or the"
            " constructor's own option, such as --arg pretrained=True"
        )
    if source == "monai":
        return _monai(name, args, kwargs)
    notes: list[str] = []
    model = checkouts.resolve(source, name, notes.append)
    if not isinstance(model, nn.Module):
        model = _construct(name, model, args, kwargs)
    elif args or kwargs:
        raise UsageError(f"{name} is a model that is already built, so it takes no --arg")
    return Built(model, "constructor", notes=tuple(notes))


def _construct(
    name: str, factory: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
) -> nn.Module:
    if not callable(factory):
        raise UsageError(f"{name} is a {type(factory).__name__}, not a class, function or model")
    try:
        signature = inspect.signature(factory)
        signature.bind(*args, **kwargs)
    except TypeError as error:
        parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        raise UsageError(
            f"{name}({', '.join(map(str, parameters))}): {error}. Give constructor arguments"
            " as --arg KEY=VALUE"
        ) from error
    except ValueError:
        pass  # It has no signature to check.
    try:
        model = factory(*args, **kwargs)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot build {name}: {describe(error)}{stub_hint(error)}") from error
    if not isinstance(model, nn.Module):
        raise UsageError(f"{name} returned a {type(model).__name__}, not a torch.nn.Module")
    return model


def _library(module: str) -> ModuleType:
    extra = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f'cannot import {extra} ({error}). In the clone, run: pip install ".[{extra}]"'
        ) from error


def _torchvision(name: str, args: list[Any], kwargs: dict[str, Any], trained: bool) -> Built:
    from torchvision import models

    name = name.lower()
    if name not in models.list_models():
        hint = suggestion(name, models.list_models())
        raise UsageError(f"torchvision has no model {name!r}.{hint}")
    builder, known = models.get_model_builder(name), models.get_model_weights(name)
    kwargs = dict(kwargs)
    if kwargs.pop("pretrained", False) or trained:
        kwargs.setdefault("weights", "DEFAULT")
    if "weights_backbone" in inspect.signature(builder).parameters:
        kwargs.setdefault("weights_backbone", None)  # The default downloads.
    weights = kwargs.get("weights")
    if weights is not None and str(weights) not in known.__members__:
        raise UsageError(f"{name} has no weights {weights!r}, only {', '.join(known.__members__)}")
    model = _construct(name, builder, args, kwargs)

    entry = known.__members__.get(weights or "DEFAULT")
    crop = getattr(entry.transforms, "keywords", {}).get("crop_size", 224) if entry else 224
    crop = getattr(model, "image_size", crop)
    size = (crop, crop) if isinstance(crop, int) else tuple(crop)
    shapes = {
        "video": [(1, 3, _CLIP_FRAMES, *size)],
        "segmentation": [(1, 3, 520, 520)],
        "optical_flow": [(1, 3, *_FLOW_SIZE)] * 2,
    }.get(builder.__module__.split(".")[2], [(1, 3, *size)])
    example = tuple(InputSpec(shape=shape) for shape in shapes)
    return Built(model, "pretrained" if weights else "random", example)


def _timm(name: str, args: list[Any], kwargs: dict[str, Any], trained: bool) -> Built:
    timm = _library("timm")
    name = name.removeprefix("timm/")
    if ":" not in name and not timm.is_model(name):
        raise UsageError(f"timm has no model {name!r}.{suggestion(name, timm.list_models())}")
    kwargs = {"pretrained": trained, **kwargs}
    model = _construct(name, timm.create_model, [name, *args], kwargs)
    channels, *size = getattr(model, "pretrained_cfg", {}).get("input_size", (3, 224, 224))
    size = kwargs.get("img_size", size)
    size = (size, size) if isinstance(size, int) else size
    example = InputSpec(shape=(1, kwargs.get("in_chans", channels), *size))
    weights = "constructor" if kwargs.get("checkpoint_path") else "random"
    return Built(model, "pretrained" if kwargs["pretrained"] else weights, (example,))


def _monai(name: str, args: list[Any], kwargs: dict[str, Any]) -> Built:
    nets = _library("monai.networks.nets")
    known = {key: value for key, value in vars(nets).items() if callable(value)}
    if name not in known:
        raise UsageError(f"monai.networks.nets has no {name!r}.{suggestion(name, known)}")
    weights = "pretrained" if kwargs.get("pretrained") else "random"
    parameter = inspect.signature(known[name]).parameters.get("pretrained")
    if parameter is not None and parameter.default is True and not args:
        kwargs = {"pretrained": False, **kwargs}
    return Built(_construct(name, known[name], args, kwargs), weights)


def _hugging_face(name: str, args: list[Any], kwargs: dict[str, Any]) -> Built:
    if args:
        raise UsageError(f"--arg {args[0]}: write it as KEY=VALUE, for from_pretrained")
    _library("transformers")
    from exportable.cli import hugging_face

    model, missing = hugging_face.load(name, kwargs)
    notes = [f"{name} is a {type(model).__name__}"]
    if missing:
        notes += [f"it lacks {counted(len(missing), 'weight')}, now random: {listing(missing)}"]
    return Built(model, "pretrained", notes=tuple(notes))
