"""Parse the small languages of the options: arguments, inputs and axes. Needs no torch."""

import argparse
import ast
import dataclasses
import math
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from exportable.arguments import labels
from exportable.cli.terminal import UsageError, suggestion

Shape = tuple[int, ...]

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_AXES = {"batch": 0, "depth": -3, "height": -2, "width": -1}
_DTYPES = {"float": "float32", "double": "float64", "half": "float16", "long": "int64"}
_DTYPES |= {"int": "int64", "fp16": "float16", "fp32": "float32", "fp64": "float64"}
_DTYPES |= {name: name for name in (*_DTYPES.values(), "int32", "int16", "int8", "uint8", "bool")}
LIBRARIES = ("torchvision", "timm", "monai", "hf")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
INPUT_SUFFIXES = (".npy", ".pt", ".pth", *IMAGE_SUFFIXES)


def split_commas(values: Iterable[str] | None) -> list[str]:
    """The items of an option that may be repeated, or hold a list with commas, or both."""
    return [item for value in values or () for item in re.split(r"[,\s]+", value) if item]


def split_name(text: str) -> tuple[str | None, str]:
    """`name=rest` as its two parts. The name is None if there is none."""
    match = re.fullmatch(r"\s*([^\W\d][\w.-]*)\s*=(.*)", text, re.DOTALL)
    return (match[1], match[2].strip()) if match else (None, text.strip())


def split_model(text: str) -> tuple[str, str]:
    """The parts of MODEL on each side of its colon. A path may hold colons too."""
    source, _, name = text.partition(":")
    if source not in LIBRARIES:
        if os.path.isdir(os.path.expanduser(text)):
            return "hf", text
        source, _, name = text.rpartition(":")
    if not source or not name:
        raise UsageError(
            f"{text!r} does not name a model. Write torchvision:NAME, timm:NAME, monai:CLASS,"
            " hf:ID, a saved folder, package.module:callable or path/file.py:callable"
        )
    return source, name


def literal(text: str) -> Any:
    """A Python or JSON value, or else the text itself."""
    if text in _WORDS and text != "none":  # "none" is the name of many a library's option.
        return _WORDS[text]
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval")
        return ast.literal_eval(_BareWords().visit(tree))
    except (SyntaxError, ValueError, TypeError):
        if text.startswith(("(", "[", "{")):
            raise UsageError(f"{text!r} is not a valid Python literal") from None
        return text


class _BareWords(ast.NodeTransformer):
    """The shell removes the quotes from `("a", "b")`."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(node.id if node.id == "none" else _WORDS.get(node.id, node.id))


def parse_arguments(texts: Iterable[str] | None, flag: str) -> tuple[list[Any], dict[str, Any]]:
    """Positional and keyword arguments. A dotted key is an attribute of a namespace."""
    positional: list[Any] = []
    keywords: dict[str, Any] = {}
    for text in texts or ():
        key, value = split_name(text)
        if key is None:
            positional.append(literal(value))
            continue
        *parents, last = key.replace("-", "_").split(".")
        scope = keywords
        for parent in parents:
            inner = scope.setdefault(parent, argparse.Namespace())
            if not isinstance(inner, argparse.Namespace):
                raise UsageError(f"{flag} {parent} is given both as a value and with attributes")
            scope = vars(inner)
        if last in scope:
            raise UsageError(f"{flag} {key} is given twice")
        scope[last] = literal(value)
    return positional, keywords


@dataclasses.dataclass(frozen=True)
class InputSpec:
    """One example tensor: random values of `shape`, the content of `file`, or `value`."""

    name: str | None = None
    shape: Shape = ()
    #: By default, that of the model's weights.
    dtype: str | None = None
    #: The least and the greatest value.
    bounds: tuple[float, float] | None = None
    file: Path | None = None
    #: The tensor itself, where a tokenizer or a processor made it.
    value: Any = None


def parse_shape(text: str) -> Shape:
    if text.strip() in ("scalar", "()", "[]"):
        return ()
    sizes = re.split(r"\s*[xX,*\N{MULTIPLICATION SIGN}]\s*", text.strip("()[], "))
    if not all(size.isdecimal() and int(size) > 0 for size in sizes):
        raise UsageError(
            f"{text!r} is not a shape such as 1x3x224x224. Every size is a positive number:"
            " mark the axes that vary with --dynamic"
        )
    return tuple(map(int, sizes))


def parse_sizes(text: str) -> dict[str, int]:
    """`height=720,width=1280`."""
    pairs = [item.rpartition("=") for item in split_commas([text])]
    if not pairs or not all(name and size.isdecimal() for name, _, size in pairs):
        raise UsageError(f"--also-at {text}: write sizes by axis name, as in height=720,width=1280")
    return {name: int(size) for name, _, size in pairs}


def parse_metadata(texts: Iterable[str]) -> dict[str, str]:
    """`KEY=VALUE`, each value as it was typed."""
    entries: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not key or not equals:
            raise UsageError(f"--metadata {text}: write it as KEY=VALUE")
        if key in entries:
            raise UsageError(f"--metadata {key} is given twice")
        entries[key] = value
    return entries


def parse_input(text: str) -> InputSpec:
    """`[NAME=]SHAPE[:DTYPE][:LOW..HIGH]` or `[NAME=]FILE`."""
    name, rest = split_name(text)
    file = Path(rest).expanduser()
    if file.suffix.lower() in INPUT_SUFFIXES:
        if not file.is_file():
            raise UsageError(f"--input {file}: no such file")
        return InputSpec(name, file=file)
    if re.search(r"\.[A-Za-z]\w*$", rest):
        raise UsageError(f"--input {rest}: a file must end in one of {', '.join(INPUT_SUFFIXES)}")
    shape, *options = rest.split(":")
    spec = InputSpec(name, parse_shape(shape))
    for item in options:
        if ".." in item:
            spec = dataclasses.replace(spec, bounds=_parse_bounds(item))
        elif dtype := _DTYPES.get(item.strip().lower().removeprefix("torch.")):
            spec = dataclasses.replace(spec, dtype=dtype)
        else:
            known = ", ".join(dict.fromkeys(_DTYPES.values()))
            raise UsageError(f"--input {text}: {item!r} is neither LOW..HIGH nor one of {known}")
    return spec


def _parse_bounds(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(".."))
    except ValueError:
        low = high = math.nan
    if not -math.inf < low <= high < math.inf:
        raise UsageError(f"{text!r} is not a range of values such as 0..255")
    return low, high


def parse_dynamic(texts: Sequence[str], shapes: Mapping[str, Shape]) -> dict[str, dict[int, str]]:
    """`dynamic_axes` for inputs of these `shapes`, from the texts of --dynamic.

    Axes with one name have one size. An axis that the user leaves unnamed shares its name with the
    same axis of other inputs, unless their examples differ in size.
    """
    axes: dict[str, dict[int, str]] = {}
    sizes: dict[str, int] = {}
    for text in texts:
        if text.strip().lower() == "none":
            continue
        owner, _, items = text.rpartition(":")
        if owner and owner not in shapes:
            hint = suggestion(owner, shapes) or f" The inputs: {', '.join(shapes)}."
            raise UsageError(f"--dynamic {text}: there is no input named {owner!r}.{hint}")
        for item in split_commas([items]) or [""]:
            word, index, label, allowed = _parse_axis(item, text)
            # A word such as `height` is not meant for an input that is a plain vector.
            rank = index + 1 if index >= 0 else -index
            rank = max(rank, 3) if index < 0 and word in _AXES and not owner else rank
            owners = [name for name in ([owner] if owner else shapes) if len(shapes[name]) >= rank]
            if not owners:
                raise UsageError(f"--dynamic {text}: {owner or 'every input'} lacks axis {word}")
            for name in owners:
                axis, size = index % len(shapes[name]), shapes[name][index]
                symbol = label or (word if word in _AXES else _axis_name(axis, len(shapes[name])))
                if sizes.setdefault(symbol, size) != size:
                    if label:
                        raise UsageError(
                            f"--dynamic {text}: axes named {label!r} must be equal, but the"
                            f" example has {sizes[label]} and {size}"
                        )
                    symbol = re.sub(r"\W", "_", f"{name}_{symbol}")
                axes.setdefault(name, {})[axis] = labels.joined(symbol, allowed)
    for formula in map(labels.Formula, sizes):
        if not formula.is_name and set(formula.names) <= sizes.keys():
            if (size := formula.at(sizes)) != sizes[formula.text]:
                raise UsageError(
                    f"--dynamic: {formula.text} is {size:g} in the example, but that axis has"
                    f" size {sizes[formula.text]}"
                )
        elif len(unknown := [name for name in formula.names if name not in sizes]) > 1:
            raise UsageError(f"--dynamic: in {formula.text}, no axis is named {unknown[0]}")
    return axes


def _parse_axis(item: str, text: str) -> tuple[str, int, str | None, labels.Range]:
    """`AXIS[=NAME][=RANGE]`: the axis as written and as a number, its name, and its range."""
    try:
        rest, allowed = labels.split(item)
    except ValueError as error:
        raise UsageError(f"--dynamic {text}: {error}") from None
    match = re.fullmatch(rf"(-?\d+|{'|'.join(_AXES)})(?:=(.+))?", rest)
    if not match or (match[2] and not all(map(str.isidentifier, labels.Formula(match[2]).names))):
        raise UsageError(
            f"--dynamic {text}: write each axis as a number, as NUMBER=NAME, or as one of"
            f" {', '.join(_AXES)}, and then any range. For example: 0=batch,1=length=1..512"
        )
    return match[1], _AXES[match[1]] if match[1] in _AXES else int(match[1]), match[2], allowed


def _axis_name(axis: int, rank: int) -> str:
    if axis == 0:
        return "batch"
    spatial = {index: word for word, index in _AXES.items()} if rank >= 4 and axis >= 2 else {}
    return spatial.get(axis - rank, f"axis{axis}")
