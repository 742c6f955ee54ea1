"""What `export` writes into a graph that has been judged: all that only describes it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir

from exportable.exporting.output_axes import name_output_axes
from exportable.passes import reading, sources
from exportable.verification import Report, graphs, provenance

VERSIONS = "exportable.versions"


def checked_metadata(metadata: Mapping[str, str] | None) -> dict[str, str]:
    if metadata is not None and not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a dictionary, not {type(metadata).__name__}")
    for key, value in (metadata or {}).items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"ONNX metadata is text, and {key!r}: {value!r} is not")
        if not key or key.startswith("exportable."):
            raise ValueError(f"the metadata key {key!r} is empty, or starts as ours do")
        try:
            (key + value).encode()
        except UnicodeError:
            raise ValueError(f"the metadata entry {key!r} is not valid Unicode") from None
    return dict(metadata or {})


def finish(
    path: Path, report: Report, metadata: Mapping[str, str], dynamic_axes: Mapping[str, Any]
) -> None:
    """Rewrite the graph at `path`, and keep `report` true of it."""
    model = reading.read(path)
    model.metadata_props.update({VERSIONS: json.dumps(report.versions), **metadata})
    name_output_axes(model, report, dynamic_axes)
    sources.remove_local_paths(model)
    ir.save(model, path, format="protobuf")
    report.outputs = {port.name: port.shape or [] for port in graphs.outputs(model)}
    report.sha256 = provenance.sha256(path)
