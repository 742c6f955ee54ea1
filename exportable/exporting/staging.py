"""Write a graph beside its destination, and move it there only when it has proved right."""

import contextlib
import mmap
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from exportable.codemod.files import copy_attributes, move_over
from exportable.passes import reading
from exportable.verification import claims

#: Protobuf cannot hold 2 GiB. The margin is for the nodes.
_MOST_BYTES = 2**31 - 2**27


@contextlib.contextmanager
def staged(destination: Any) -> Iterator[Callable[[], Path | None]]:
    """Yields a maker of paths with the name of `destination`, each in a new temporary folder.

    `destination` is a path, an open file, or None for no file at all.
    """
    if destination is None:
        yield lambda: None
        return
    file = check(destination) if _is_path(destination) else Path("model.onnx")
    beside = file.resolve().parent if is_replaceable(destination) else None
    if beside == file.parent.resolve():
        file = file.resolve()  # through a link such as latest.onnx, the data is the target's
    with tempfile.TemporaryDirectory(prefix=".exportable-", dir=beside) as folder:
        yield lambda: Path(tempfile.mkdtemp(dir=folder), file.name)


def check(destination: str | os.PathLike[str]) -> Path:
    """Fail now, and not after a long export."""
    file = Path(destination)
    if file.is_dir():
        raise IsADirectoryError(f"{file} is a folder: name a file, such as model.onnx")
    for folder in (file.parent, file.resolve().parent) if is_replaceable(file) else ():
        if not folder.is_dir():
            raise FileNotFoundError(f"cannot write {file}: no folder {folder}")
    return file


def _is_path(destination: Any) -> bool:
    return isinstance(destination, (str, os.PathLike))


def is_replaceable(destination: Any) -> bool:
    """Whether a file can take its place, as it can't that of a pipe or a device."""
    return _is_path(destination) and (
        os.path.isfile(destination) or not os.path.exists(destination)
    )


def state_claim(path: Path | None, program: Any, claim: str) -> None:
    """Put `claim` in the metadata of the file, and of dynamo's program if there is one."""
    if program is not None:
        program.model.metadata_props[claims.KEY] = claim
    if path is not None:
        entry = onnx.StringStringEntryProto(key=claims.KEY, value=claim)
        with path.open("ab") as file:  # protobuf merges messages that follow one another
            file.write(onnx.ModelProto(metadata_props=[entry]).SerializeToString())


def pack(path: Path, external_data: bool, loaded: ir.Model | None = None) -> bool:
    """Leave one file if it fits and `external_data` allows, else the graph and `NAME.data`.

    Past 2 GB the tracer writes one file for each tensor, under names that other graphs use too.
    Says whether the files changed. `loaded` saves reading the graph.
    """
    files = [path.parent / name for name in reading.external_files(loaded or reading.read(path))]
    data = path.with_name(f"{path.name}.data")
    size = sum(file.stat().st_size for file in (path, *files))
    split = external_data or size > _MOST_BYTES
    if files == ([data] if split else []):
        return False
    proto = onnx.load(path, format="protobuf")
    for file in files:
        file.unlink()
    if split:
        onnx.external_data_helper.convert_model_to_external_data(
            proto, location=data.name, convert_attribute=True
        )
    onnx.save(proto, path, format="protobuf")
    if data.exists():
        data.chmod(path.stat().st_mode)
    return True


def publish_as(path: Path, destination: Path) -> None:
    """`publish` under another name, which the graph's data file must take too."""
    with staged(destination) as new_path:
        renamed = new_path()
        assert renamed is not None
        graph = reading.read(path)
        data = f"{renamed.name}.data" if reading.external_files(graph) else None
        ir.save(graph, renamed, format="protobuf", external_data=data)
        publish(renamed, destination)


def publish(path: Path, destination: Any) -> None:
    """Move the graph and its data into place. If that fails, the old pair is put back."""
    if not is_replaceable(destination):
        with contextlib.ExitStack() as stack:
            sink = (
                stack.enter_context(open(destination, "wb"))
                if _is_path(destination)
                else destination
            )
            shutil.copyfileobj(stack.enter_context(path.open("rb")), sink)
        return
    link, real = Path(destination), Path(destination).resolve()
    # A runtime looks for the data beside the name that it is given, which may be a link's.
    folders = dict.fromkeys([link.parent.resolve(), real.parent])
    data, was_there = set(path.parent.iterdir()) - {path}, real.exists()
    with contextlib.ExitStack() as stack:
        for folder in folders:
            put = shutil.move if folder == real.parent else shutil.copyfile
            for file in data:
                stack.enter_context(_swapped(file, folder / file.name, real, put))
        move_over(path, real)
    for folder in folders if was_there else ():
        for name in {f"{link.name}.data", f"{real.name}.data"} - {file.name for file in data}:
            _remove_if_unused(folder / name)


@contextlib.contextmanager
def _swapped(
    new: Path, place: Path, graph: Path, put: Callable[[Path, Path], object]
) -> Iterator[None]:
    """`new` at `place`, no easier to read than what was there or its graph. An error undoes it."""
    with tempfile.TemporaryDirectory(prefix=".exportable-", dir=place.parent) as folder:
        draft, backup = Path(folder, "new"), Path(folder, "old")
        put(new, draft)
        if like := next((file for file in (place, graph) if file.is_file()), None):
            copy_attributes(like, draft)
        if place.is_dir():
            raise IsADirectoryError(f"{place} is a folder, and the weights would go there")
        try:
            if os.path.lexists(place):
                os.replace(place, backup)
            os.replace(draft, place)
            yield
        except BaseException:
            if os.path.lexists(backup):
                os.replace(backup, place)
            elif not draft.exists():
                place.unlink()
            raise


def _remove_if_unused(data: Path) -> None:
    """A copy of the old graph, such as backup.onnx, still needs its data."""
    with contextlib.suppress(OSError):
        if data.is_file() and not any(_mentions(f, data.name) for f in data.parent.glob("*.onnx*")):
            data.unlink()


def _mentions(file: Path, name: str) -> bool:
    if file.suffix == ".data" or not file.is_file() or not file.stat().st_size:
        return False
    entry = onnx.StringStringEntryProto(key="location", value=name).SerializeToString()
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as view:
        return view.find(entry) >= 0
