"""Check the files that a command is to write, before it starts on a long export."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from exportable.cli.spec import ModelSpec
from exportable.cli.terminal import UsageError
from exportable.cli.values import parse_input, split_name

#: The options whose file may get one of external data beside it.
_GRAPHS = ("--output", "--keep-refused")
#: What `save_pretrained` writes.
_SAVED = ("*.safetensors", "*.bin", "*.model", "*config.json", "*.index.json", "*token*.json")
_VOCABULARIES = ("vocab.*", "merges.txt")


def check(spec: ModelSpec, files: Mapping[str, Path | None], read: Iterable[Path] = ()) -> None:
    """Each of `files` can be written, and is neither another of them, nor an input, nor `read`."""
    used = {_identity(path) for path in (*_inputs(spec), *read) if os.path.isfile(path)}
    for flag, path in files.items():
        if path is None:
            continue
        real = Path(os.path.realpath(path))
        if real.is_dir():
            raise UsageError(f"{flag} {path} is a folder: name a file in it")
        if os.path.lexists(real) and not real.is_file():
            raise UsageError(f"{flag} {path} is not a regular file")
        if not real.parent.is_dir():
            folder = (real if path.is_symlink() else path).parent
            raise UsageError(f"{flag} {path}: there is no folder {folder}")
        if not os.access(real.parent, os.W_OK):
            raise UsageError(f"{flag} {path}: the folder {real.parent} is not writable")
        data = [Path(f"{graph}.data") for graph in (path, real) if flag in _GRAPHS]
        written = {_identity(file): file for file in (*data, path)}
        if clash := next((file for key, file in written.items() if key in used), None):
            raise UsageError(f"{flag} {path} would overwrite another file of this command: {clash}")
        used |= written.keys()


def _identity(path: Path) -> object:
    """The same for every name of one file: links, and other capitals where those are ignored."""
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return os.path.realpath(path)


def _inputs(spec: ModelSpec) -> Iterator[Path]:
    source, name = spec.source_and_name()
    yield Path(os.path.expanduser(source))
    yield from (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    if spec.checkpoint:
        yield spec.checkpoint
    if source == "hf" and os.path.isdir(folder := os.path.expanduser(name)):
        for pattern in (*_SAVED, *_VOCABULARIES):
            yield from Path(folder).glob(pattern)
    for text in (*(spec.inputs or ()), *(spec.examples or ())):
        if file := parse_input(text).file:
            yield file
    for text in (*(spec.arguments or ()), *(spec.forward_arguments or ())):
        yield Path(os.path.expanduser(split_name(text)[1].strip("'\"")))
