"""Add an import where a person would."""

import ast
import sys

from exportable.codemod.analysis.modules import Module
from exportable.codemod.text import Edit


def add_import(module: Module, statement: str) -> Edit:
    """After the imports that open the file; for the standard library, before them."""
    source, body = module.source, module.tree.body
    header = body[:1] if ast.get_docstring(module.tree, clean=False) is not None else []
    header += [node for node in body if getattr(node, "module", None) == "__future__"]
    opening: list[ast.stmt] = []
    for node in body[len(header) :]:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            opening.append(node)
        elif opening or isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            break
    alone = [node for node in opening if source.indent(node) == ""]
    absolute = [node for node in alone if not getattr(node, "level", 0)]
    if absolute and statement.split()[1] not in sys.stdlib_module_names:
        end = source.line_end(absolute[-1])
        return Edit(end, end, source.newline + statement)
    first = (alone or body[len(header) :])[0]
    if header and header[-1].end_lineno == first.lineno:  # `"""Docstring."""; import torch`
        return Edit(source.start(first), source.start(first), f"{statement}; ")
    line = min(node.lineno for node in (first, *getattr(first, "decorator_list", ())))
    start = source.starts[line - 1]
    return Edit(start, start, statement + source.newline * (1 if alone else 3))
