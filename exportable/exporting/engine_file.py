"""The file in which TensorRT's engine is saved."""

import os
from collections.abc import Iterable
from pathlib import Path

from exportable.codemod.files import write_atomically
from exportable.exporting import staging
from exportable.findings import ExportError
from exportable.targets import TARGETS
from exportable.verification import runtimes


def check(
    engine: str | os.PathLike[str], target: str, graphs: Iterable[str | os.PathLike[str] | None]
) -> None:
    """Fail now, and not after a long build. `graphs` are the call's other files."""
    if not TARGETS[target].builds_engine:
        raise ValueError(f"an engine can be saved only for the target tensorrt, not {target}")
    file = staging.check(engine)
    if not staging.is_replaceable(file):
        raise ValueError(f"{file} is not a regular file, so the engine can't be saved there")
    for other in (Path(f"{g}{suffix}") for g in graphs if g for suffix in ("", ".data")):
        is_linked = file.exists() and other.exists() and file.samefile(other)
        if is_linked or file.resolve() == other.resolve():
            raise ValueError(f"the engine would overwrite {other}: name another file")
    if not runtimes.tensorrt_builders():
        raise ExportError(f"saving an engine needs NVIDIA's builder: {runtimes.INSTALL_BUILDER}")


def save(plan: bytes | None, engine: str | os.PathLike[str] | None) -> None:
    if plan is not None and engine is not None:
        write_atomically(Path(engine), plan)
