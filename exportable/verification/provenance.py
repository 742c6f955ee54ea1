"""What a report records so that a colleague can tell which file it is about, and repeat it."""

import functools
import hashlib
import importlib.metadata
import os
import platform
from pathlib import Path

import onnx_ir as ir

from exportable.passes import reading, sources
from exportable.verification.numbers import TOLERANCE
from exportable.verification.report import SEED, Report

_PACKAGES = ("exportable", "torch", "onnx", "onnxscript", "numpy")


def record(
    report: Report, path: os.PathLike[str], graph: ir.Model, tolerance: float | None
) -> None:
    """Fill in those fields. Whoever changes the file afterwards must set `sha256` again."""
    data = {name: Path(path).parent / name for name in sorted(reading.external_files(graph))}
    report.versions, report.exporter = dict(_versions()), _exporter(graph)
    report.tolerance, report.seed = TOLERANCE if tolerance is None else float(tolerance), SEED
    report.sha256 = sha256(path)
    report.data_sha256 = {name: sha256(file) for name, file in data.items() if file.is_file()}


def sha256(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        for package in importlib.metadata.distributions(name=name):
            versions.setdefault(name, package.version)
    return versions


def _exporter(graph: ir.Model) -> str:
    if graph.producer_name != "pytorch":
        return graph.producer_name or ""
    notes = (key for part in (graph.graph, *graph.graph) for key in part.metadata_props)
    own = (key for key in notes if key != sources.STACK)  # we may add that to the tracer's nodes
    return "dynamo" if any(key.startswith("pkg.torch.") for key in own) else "tracer"
