"""Call a model as the command line describes: constants bound, and outputs chosen."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from exportable.cli.terminal import UsageError
from exportable.cli.values import split_name

#: Where an input goes: a position or a parameter's name, then keys or indices inside it.
Slot = tuple[int | str, ...]


class Adapter(nn.Module):
    """`model` with a flat list of tensors in, and only the chosen outputs out."""

    def __init__(
        self,
        model: nn.Module,
        slots: Sequence[Slot],
        constants: Mapping[str, Any],
        outputs: Sequence[str],
    ) -> None:
        super().__init__()
        self.model = model
        self.slots = list(slots)
        self.constants = dict(constants)
        self.outputs = dict(map(_named_path, outputs))
        if len(self.outputs) != len(outputs):
            raise UsageError("two --select-output options have the same name")

    def forward(self, *inputs: torch.Tensor) -> Any:
        args, kwargs = arrange(self.slots, inputs)
        result = self.model(*args, **kwargs, **self.constants)
        return {name: _pick(result, path) for name, path in self.outputs.items()} or result


def arrange(
    slots: Sequence[Slot], inputs: Sequence[torch.Tensor]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments and keyword arguments that hold each input in its slot."""
    tree: dict[Any, Any] = {}
    for slot, tensor in zip(slots, inputs, strict=True):
        branch = tree
        for key in slot[:-1]:
            branch = branch.setdefault(key, {})
        branch[slot[-1]] = tensor
    args = tuple(_lists(tree[key]) for key in sorted(k for k in tree if isinstance(k, int)))
    return args, {key: _lists(value) for key, value in tree.items() if isinstance(key, str)}


def _lists(branch: Any) -> Any:
    if not isinstance(branch, dict):
        return branch
    if all(isinstance(key, int) for key in branch):
        return [_lists(branch[key]) for key in sorted(branch)]
    return {str(key): _lists(value) for key, value in branch.items()}


def _named_path(text: str) -> tuple[str, list[str]]:
    name, rest = split_name(text)
    path = re.findall(r"[^.\[\]'\"]+", rest)
    if not path:
        raise UsageError(f"--select-output {text!r} is not a key, an index or a path of them")
    default = "_".join(path).replace("-", "minus")
    return name or (f"output_{default}" if path[0].lstrip("-").isdigit() else default), path


def _pick(value: Any, path: Sequence[str]) -> Any:
    for depth, key in enumerate(path):
        parts = _parts(value)
        if key not in parts and isinstance(value, (list, tuple)):
            if re.fullmatch(r"-?\d+", key) and -len(value) <= int(key) < len(value):
                parts = {key: value[int(key)]}
            elif len(value) == 1 and isinstance(value[0], Mapping):
                parts = _parts(value[0])  # A detector's result for its one image.
        if key not in parts:
            owner = ".".join(path[:depth]) or "the output"
            has = f"has only {', '.join(parts)}" if parts else f"is a single {type(value).__name__}"
            raise UsageError(f"--select-output {'.'.join(path)}: {owner} {has}")
        value = parts[key]
    return value


def _parts(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, (list, tuple)):
        names = getattr(value, "_fields", range(len(value)))
        return {str(name): item for name, item in zip(names, value, strict=True)}
    return {}
