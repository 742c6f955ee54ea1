"""Read what a checkpoint holds, from one file or from shards, without running any code."""

import argparse
import json
import pathlib
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from exportable.cli.terminal import UsageError, describe, listing

_SHARD = re.compile(r"-\d+-of-\d+(?=\.)")


def read(path: Path, trust: bool) -> Any:
    """The content of a file, of the shards of an index, or of the one checkpoint in a folder."""
    first, *shards = files(path)
    if not shards:
        return _read_file(first, trust)
    weights: dict[str, Any] = {}
    for shard in shards:
        content = _read_file(shard, trust)
        if not isinstance(content, dict):
            raise UsageError(f"{shard} is no shard: it holds a {type(content).__name__}")
        weights |= content
    return weights


def files(path: Path) -> list[Path]:
    """The file that `path` stands for, and its shards if that is an index."""
    if path.is_dir():
        path = _in_folder(path)
    index = path.with_name(f"{_SHARD.sub('', path.name)}.index.json")
    if _SHARD.search(path.name) and index.is_file():
        path = index
    return [path, *_shards(path)] if path.suffix.lower() == ".json" else [path]


def _in_folder(folder: Path) -> Path:
    for pattern in ("*.safetensors.index.json", "*.safetensors", "*.index.json", "*model*.bin"):
        if len(found := sorted(folder.glob(pattern))) == 1:
            return found[0]
        if found:
            raise UsageError(f"{folder} holds {listing(p.name for p in found)}: name one of them")
    raise UsageError(f"{folder} is a folder with no safetensors file or index: name a file in it")


def _shards(index: Path) -> list[Path]:
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        shards = [index.parent / name for name in names]
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the index {index}: {error}") from error
    except (AttributeError, LookupError, TypeError):
        shards = []
    if not shards:
        raise UsageError(f"{index} is not an index of shards: it has no weight_map of file names")
    if outside := [name for name in names if Path(name).is_absolute() or ".." in Path(name).parts]:
        raise UsageError(f"{index} names shards outside its folder: {listing(outside)}")
    if lost := [shard.name for shard in shards if not shard.is_file()]:
        raise UsageError(f"{index} names shards that are not beside it: {listing(lost)}")
    return shards


def _plain_data() -> list[Any]:
    """What training scripts save beside the weights: their arguments, and numpy's numbers."""
    makers = np.float64().__reduce__()[0], np.empty(0).__reduce__()[0]
    kinds = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + "efdFDU"}
    return [
        argparse.Namespace,
        *(
            (getattr(pathlib, f"Pure{system}Path"), f"{module}.{system}Path")
            for system in ("Posix", "Windows")
            for module in ("pathlib", "pathlib._local")
        ),
        np.dtype,
        np.ndarray,
        *kinds,
        *(
            (maker, f"numpy.{core}.multiarray.{maker.__name__}")  # type: ignore[union-attr]
            for maker in makers
            for core in ("core", "_core")
        ),
    ]


def _read_file(path: Path, trust: bool) -> Any:
    try:
        with path.open("rb") as file:
            head = file.read(64)
        if problem := _not_weights(path, head):
            raise UsageError(f"{path} {problem}")
        if path.suffix == ".safetensors" or head[8:10] == b'{"':
            from safetensors.torch import load_file

            return load_file(path)
        with torch.serialization.safe_globals(_plain_data()):
            return torch.load(path, map_location="cpu", weights_only=not trust)
    except UsageError:
        raise
    except Exception as error:
        refused = isinstance(error, pickle.UnpicklingError) and not trust
        if refused and (classes := _needed_classes(path, error)):
            raise UsageError(
                f"{path} holds more than weights: it needs {listing(classes)}. Unpickling those"
                " can run any code. If you trust the file, add --trust-checkpoint"
            ) from error
        if refused:
            raise UsageError(
                f"{path} is damaged, or was not written by torch.save with its default pickle"
                " protocol. If it is sound and you trust it, add --trust-checkpoint"
            ) from error
        raise UsageError(f"cannot load {path}: {describe(error)}") from error


def _not_weights(path: Path, head: bytes) -> str | None:
    if not head:
        return "is empty"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the weights: run `git lfs pull`"
    if head.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "is a web page, not the weights: download it again"
    if head.startswith(b"PK\x03\x04"):
        if not zipfile.is_zipfile(path):
            return "is cut short: copy or download it again"
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                return "is a TorchScript archive. Save the model's state_dict() instead"
    return None


def _needed_classes(path: Path, error: Exception) -> list[str]:
    try:
        with torch.serialization.safe_globals(_plain_data()):
            return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    except Exception:  # It reads only the zip format. Otherwise the error names the first class.
        return re.findall(r"GLOBAL ([\w.]+)", str(error))[:1]
