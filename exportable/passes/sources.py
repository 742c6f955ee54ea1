"""The names of source files in a graph, which must not tell where its maker keeps them."""

import functools
import os
import re
import sys
from pathlib import Path

import onnx_ir as ir

from exportable.capture.markers import LINE
from exportable.capture.sites import is_users
from exportable.codemod.discovery import top_package

SCOPES = "pkg.torch.onnx.name_scopes"
STACK = "pkg.torch.onnx.stack_trace"
_FRAME = re.compile(r'File "(.+?)", line (\d+)|^(.+?)\((\d+)\): ', re.MULTILINE)


def users_line(node: ir.Node) -> tuple[str, int] | None:
    """The innermost line of the user's that made `node`, as the exporter recorded it."""
    frames = _FRAME.findall(node.metadata_props.get(STACK, ""))[::-1]
    for file, line, traced_file, traced_line in frames or _FRAME.findall(node.doc_string or ""):
        if is_users(file or traced_file) and not file.startswith("torch/"):
            return file or traced_file, int(line or traced_line)
    return None


def origin(node: ir.Node) -> dict[str, str]:
    """Metadata that gives another node this one's module and line. All of it takes kilobytes."""
    found = {key: node.metadata_props[key] for key in (SCOPES, LINE) if key in node.metadata_props}
    if place := users_line(node):
        found[STACK] = f'File "{place[0]}", line {place[1]}'
    return found


def remove_local_paths(model: ir.Model) -> None:
    """Of each node's stack, keep the user's line, with the file named from its package down."""
    portable = functools.cache(_portable)
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        for node in graph.all_nodes():
            place = users_line(node)
            node.metadata_props.pop(STACK, None)
            if _FRAME.search(node.doc_string or ""):
                node.doc_string = None
            if place:
                node.metadata_props[STACK] = f'File "{portable(place[0])}", line {place[1]}'
            if LINE in node.metadata_props:
                file, _, line = node.metadata_props[LINE].rpartition(":")
                node.metadata_props[LINE] = f"{portable(file)}:{line}"


def _portable(file: str) -> str:
    path = Path(file)
    top = top_package(path.parent) if path.is_absolute() else None
    return path.relative_to((top or path).parent).as_posix()


def located(file: str) -> str:
    """Where a file that a graph names lies here, if just one module that is imported has it."""
    if os.path.isabs(file):
        return file
    end = os.sep + os.path.normpath(file)
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    found = {f for f in files if isinstance(f, str) and f.endswith(end) and _portable(f) == file}
    return found.pop() if len(found) == 1 else file
