"""The options that name a model and its example, shared by `export`, `verify` and the benchmark."""

import dataclasses
import functools
from pathlib import Path
from typing import Annotated

import typer

from exportable.cli import named
from exportable.cli.options import option
from exportable.cli.terminal import UsageError
from exportable.cli.values import parse_input, split_commas, split_model

_model = functools.partial(option, "Model")
_call = functools.partial(option, "Inputs and outputs")


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """A model and how to call it, as typed."""

    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="`torchvision:NAME`, `timm:NAME`, `monai:CLASS`, `hf:ID`, a folder that"
            " transformers saved, `package.module:callable`, `path/file.py:callable`, or the name"
            " of an export in pyproject.toml.",
            callback=named.expand,
            is_eager=True,
        ),
    ]
    arguments: Annotated[
        list[str] | None,
        _model(
            "--arg",
            "-a",
            metavar="[KEY=]VALUE",
            help="A constructor argument: a Python literal, or text. `args.depth=4` builds an"
            " argparse-style namespace. Repeatable.",
            callback=named.merge,
        ),
    ] = None
    pretrained: Annotated[
        bool,
        _model(
            "--pretrained/--no-pretrained", help="Download torchvision's or timm's trained weights."
        ),
    ] = False
    checkpoint: Annotated[
        Path | None,
        _model(
            "--checkpoint",
            "-c",
            help="Weights: a .pt, .pth, .ckpt or .safetensors file, or an index of shards.",
        ),
    ] = None
    checkpoint_key: Annotated[
        str | None,
        _model(
            metavar="KEY",
            help="The part of the checkpoint to load, such as `params_ema` or"
            " `state_dict.generator`.",
        ),
    ] = None
    trust_checkpoint: Annotated[
        bool,
        _model(
            "--trust-checkpoint/--no-trust-checkpoint",
            help="Unpickle any object. The file can then run any code.",
        ),
    ] = False
    seed: Annotated[int, _model(metavar="N", help="Seeds random weights and inputs.")] = 0
    inputs: Annotated[
        list[str] | None,
        _call(
            "--input",
            "-i",
            metavar="[NAME=]SHAPE",
            help="An example input: `1x3x224x224`, `ids=1x128:int64:0..999`, or a .npy, .pt or"
            " image file. Repeatable. Models of torchvision, timm and transformers"
            " have a default.",
        ),
    ] = None
    examples: Annotated[
        list[str] | None,
        _call(
            "--example",
            metavar="[NAME=]SHAPE",
            help="An input of a further example, written as for --input. Give one for each input,"
            " as often as you have examples. Axes that differ become dynamic.",
        ),
    ] = None
    dynamic: Annotated[
        list[str] | None,
        _call(
            "--dynamic",
            "-d",
            metavar="[INPUT:]AXES",
            help="Axes that vary: `batch,height,width`, `0,2,3` or `ids:1=length`. With a range:"
            " `height=224..1024/14`. Following others: `mask:1=past+new`. Repeatable."
            " Detectors and `hf:` models have a default, which `none` turns off.",
        ),
    ] = None
    forward_arguments: Annotated[
        list[str] | None,
        _call(
            "--forward-arg",
            metavar="KEY=VALUE",
            help="A keyword argument of `forward`, constant in the graph. Repeatable.",
            callback=named.merge,
        ),
    ] = None
    outputs: Annotated[
        list[str] | None,
        _call(
            "--select-output",
            metavar="[NAME=]PATH",
            help="Keep only this output: a key, an index, or a path such as `scales.0`."
            " Repeatable.",
        ),
    ] = None
    stubs: Annotated[
        list[str] | None,
        _model(
            "--stub",
            metavar="MODULES",
            help="Modules that the code imports and the model never uses, with commas.",
        ),
    ] = None

    def __post_init__(self) -> None:
        """Refuse what is plainly wrong before the seconds that importing torch takes."""
        self.source_and_name()
        if not 0 <= self.seed < 2**64:
            raise UsageError("--seed must be from 0 to 2**64 - 1")
        for text in (*(self.inputs or ()), *(self.examples or ())):
            parse_input(text)
        for name in split_commas(self.stubs):
            if not all(map(str.isidentifier, name.split("."))):
                raise UsageError(f"--stub {name}: write a module's name as it is imported")
        if self.checkpoint is None:
            if self.checkpoint_key or self.trust_checkpoint:
                raise UsageError("--checkpoint-key and --trust-checkpoint need --checkpoint")
        elif self.pretrained:
            raise UsageError("give either --pretrained or --checkpoint")
        elif not (self.checkpoint.is_file() or self.checkpoint.is_dir()):
            raise UsageError(f"--checkpoint {self.checkpoint}: no such file")

    def source_and_name(self) -> tuple[str, str]:
        return split_model(self.model)
