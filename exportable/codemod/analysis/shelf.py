"""Drop the tree of a function, and parse it again if it turns out to be needed.

A tree takes thirty times the memory of its text, and most functions are never reached.
"""

import ast
import re
import warnings

from exportable.codemod.text import Source

_DEFINES = re.compile(r"def\s|class\s|lambda|\f")
_NO_ARGUMENTS = ast.arguments([], [], None, [], [], None, [])


def parse(text: str, path: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the user's escape sequences
        return ast.parse(text, path)


def shelve(node: ast.FunctionDef, source: Source) -> None:
    """Empty `node`, unless it defines something: the analysis knows that by its node."""
    lines = _lines(node, source)
    if not _DEFINES.search(lines, node.col_offset + 1) and not lines.rstrip().endswith("\\"):
        node.body, node.args, node.returns = [], _NO_ARGUMENTS, None


def is_shelved(node: ast.AST) -> bool:
    return type(node) is ast.FunctionDef and not node.body


def restore(node: ast.FunctionDef, source: Source) -> None:
    """Fill an emptied `node` with new nodes that have the places of the old."""
    opening = "if 1:" if node.col_offset else ""
    (parsed,) = parse(opening + "\n" * (node.lineno - 1) + _lines(node, source), "<def>").body
    (whole,) = parsed.body if isinstance(parsed, ast.If) else [parsed]
    assert isinstance(whole, ast.FunctionDef)
    node.body, node.args, node.returns = whole.body, whole.args, whole.returns


def _lines(node: ast.FunctionDef, source: Source) -> str:
    return source.text[source.starts[node.lineno - 1] : source.line_end(node)]
