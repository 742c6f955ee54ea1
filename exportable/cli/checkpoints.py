"""Find a model's weights in a checkpoint, wherever people put them."""

import collections
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from exportable.cli import weight_files
from exportable.cli.terminal import UsageError, counted, describe, listing
from exportable.torch_internals import copy_versions

#: Where training frameworks put the weights, the likeliest first.
_HOMES = ("state_dict", "model", "params", "model_state_dict", "model_state", "module", "net")
#: What DataParallel and torch.compile add to names, at any depth.
_WRAPPERS = re.compile(r"(?<![^.])(?:module|_orig_mod)\.")


def load_checkpoint(model: nn.Module, path: Path, key: str | None, trust: bool) -> str:
    """Give `model` exactly the weights in `path`, and say which were taken."""
    content = weight_files.read(path, trust)
    found = dict(_state_dicts(_select(content, key, path) if key else content, key or ""))
    if not found:
        held = f"the keys {listing(map(str, content))}" if isinstance(content, Mapping) else ""
        raise UsageError(f"{path} holds no weights, only {held or 'a ' + type(content).__name__}")

    own = model.state_dict()
    renamings = {where: _renaming(state, own) for where, state in found.items()}
    scores = {where: len(own.keys() & names.values()) for where, names in renamings.items()}
    where = max(scores, key=lambda where: scores[where])
    _load(model, found[where], renamings[where], path, where)

    told = f"loaded {counted(len(found[where]), 'tensor')} from {path}"
    told += f", under {where!r}" if where else ""
    if rivals := [other for other in scores if other != where and scores[other] == scores[where]]:
        told += f". It also holds {listing(rivals)}: choose with --checkpoint-key"
    return told


def _select(content: Any, key: str, path: Path) -> Any:
    """The entry `key`, whose dots step into dictionaries or stand for a prefix of their keys."""
    content = content.state_dict() if isinstance(content, nn.Module) else content
    entries = {str(k): v for k, v in content.items()} if isinstance(content, Mapping) else {}
    key = key.rstrip(".")
    if key in entries:
        return entries[key]
    first, _, rest = key.partition(".")
    if first in entries:
        return _select(entries[first], rest, path)
    prefix = f"{key}."
    if inside := {k.removeprefix(prefix): v for k, v in entries.items() if k.startswith(prefix)}:
        return inside
    there = listing(dict.fromkeys(name.partition(".")[0] for name in entries))
    raise UsageError(f"--checkpoint-key: {path} has no {key!r} there, only {there or 'values'}")


def _state_dicts(content: Any, where: str) -> Iterable[tuple[str, Mapping[str, Any]]]:
    """Every dictionary of tensors in `content`, the likeliest first."""
    if isinstance(content, nn.Module):
        content = content.state_dict()
    if isinstance(content, (list, tuple)) and not where:
        content = dict(enumerate(content))
    if not isinstance(content, Mapping) or {"state", "param_groups"} <= content.keys():
        return  # The second is an optimiser's state.
    for key in sorted(content, key=lambda k: _HOMES.index(k) if k in _HOMES else len(_HOMES)):
        if where.count(".") < 3:
            yield from _state_dicts(content[key], f"{where}.{key}".lstrip("."))
    weights = {
        key: value
        for key, value in content.items()
        if isinstance(key, str) and (torch.is_tensor(value) or key.endswith("_extra_state"))
    }
    if weights:
        yield where, content if len(weights) == len(content) else weights


def _prefixes(names: Iterable[str]) -> list[str]:
    """The prefixes of up to three parts that `names` have, the most common first."""
    counts = collections.Counter(
        ".".join(parts[:depth]) + "."
        for parts in (name.split(".") for name in names)
        for depth in range(1, min(len(parts), 4))
    )
    return ["", *(prefix for prefix, _ in counts.most_common(30))]


def _renaming(saved: Collection[str], own: Collection[str]) -> dict[str, str]:
    """The model's name for each saved name, under the change of prefix that matches most."""
    if all(name in own for name in saved):
        return {name: name for name in saved}
    plain = {name: _WRAPPERS.sub("", name) for name in saved}
    by_plain = {_WRAPPERS.sub("", name): name for name in own}
    shared = [p for p in _prefixes(by_plain) if all(name.startswith(p) for name in by_plain)]

    def renamed(old: str, new: str) -> dict[str, str]:
        moved = {k: new + v.removeprefix(old) for k, v in plain.items() if v.startswith(old)}
        names = {k: by_plain.get(moved[k], moved[k]) if k in moved else k for k in saved}
        return names if len(set(names.values())) == len(names) else {k: k for k in saved}

    options = (renamed(old, new) for new in shared for old in _prefixes(plain.values()))
    return max(options, key=lambda names: sum(name in own for name in names.values()))


def _load(
    model: nn.Module, saved: Mapping[str, Any], names: dict[str, str], path: Path, where: str
) -> None:
    own = model.state_dict(keep_vars=True)
    state: Any = collections.OrderedDict((names[key], value) for key, value in saved.items())
    misshapen = {
        key: f"{key} is {list(value.shape)} in the file, {list(own[key].shape)} in the model"
        for key, value in state.items()
        if torch.is_tensor(own.get(key))
        and not nn.parameter.is_lazy(own[key])
        and value.shape != own[key].shape
        and not value.numel() == own[key].numel() == 1
    }
    for key in misshapen:
        del state[key]
    # Layers migrate old keys unless torch's record of layer versions says that they are current.
    if state.keys() <= own.keys():
        copy_versions(own, state)
    try:
        result = model.load_state_dict(state, strict=False)
    except Exception as error:
        raise UsageError(f"cannot load {path}: {describe(error)}") from error

    tied = {id(own[key]) for key in state if key in own}  # safetensors stores such weights once.
    missing = [
        key
        for key in result.missing_keys
        if key not in misshapen
        and id(own.get(key)) not in tied
        and not key.endswith("num_batches_tracked")
    ]
    saved_as = {new: old for old, new in names.items()}
    extra = [
        saved_as.get(key, key)
        for key in result.unexpected_keys
        if not key.endswith("num_batches_tracked")
    ]
    problems = {
        "missing from the file": missing,
        "not in the model": extra,
        "of another shape": list(misshapen.values()),
    }
    if not any(problems.values()):
        return
    lines = [f"{path} does not fit {type(model).__name__}:"]
    lines += [f"  {len(keys)} {what}: {listing(keys)}" for what, keys in problems.items() if keys]
    used = next((saved_as[key].removesuffix(key) for key in state if key in own), "")
    if extra and not missing and used and not any(key.startswith(used) for key in extra):
        part = f"{where}.{used}".strip(".")
        lines.append(f"To load only the part that fits, add --checkpoint-key {part}")
    raise UsageError("\n".join(lines))
