"""Write a graph beside its destination, and move it there only when it has proved right."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx

from exportable.passes import reading

#: Protobuf cannot hold 2 GiB. The margin is for the nodes.
_MOST_BYTES = 2**31 - 2**27


@contextlib.contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """A path of the same name, in a temporary folder on the same file system."""
    if destination.is_dir():
        raise IsADirectoryError(f"{destination} is a folder: name a file, such as model.onnx")
    if not destination.parent.is_dir():
        raise FileNotFoundError(f"cannot write {destination}: no folder {destination.parent}")
    with tempfile.TemporaryDirectory(prefix=".exportable-", dir=destination.parent) as folder:
        yield Path(folder, destination.name)


def pack(path: Path, external_data: bool | None) -> None:
    """Leave one file if it fits and `external_data` allows, else the graph and `NAME.data`.

    Past 2 GB the tracer writes one file for each tensor, under names that other graphs use too.
    """
    files = [path.parent / name for name in reading.external_files(reading.read(path))]
    data = path.with_name(f"{path.name}.data")
    size = sum(file.stat().st_size for file in (path, *files))
    split = external_data or size > _MOST_BYTES
    if files == ([data] if split else []):
        return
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


def publish(path: Path, destination: Path) -> None:
    """Move the graph and its data into place. If that fails, the old pair is put back."""
    data, old_data = (p.with_name(f"{p.name}.data") for p in (path, destination))
    backup = path.with_name(f"{path.name}.old")
    has_data = data.exists()
    try:
        if has_data:
            if old_data.exists():
                os.replace(old_data, backup)
            os.replace(data, old_data)
        os.replace(path, destination)
    finally:
        if has_data and path.exists():
            if backup.exists():
                os.replace(backup, old_data)
            elif not data.exists():
                old_data.unlink()
