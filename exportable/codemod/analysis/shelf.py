"""Drop the tree of a statement, and parse it again if it turns out to be needed.

A tree takes thirty times the memory of its text, and most of a file is never reached.
"""

import ast
import re
import warnings

from exportable.codemod.text import Source

#: The fields that are dropped. A function keeps its name and its decorators.
_FIELDS: dict[type[ast.AST], tuple[str, ...]] = {
    ast.FunctionDef: ("body", "args", "returns"),
    ast.Assign: ("value", "targets"),
    ast.AnnAssign: ("value", "target", "annotation"),
    ast.Expr: ("value",),
}
_DEFINITION = re.compile(r"[\r\n][ \t]*+(?:def|class|async)\b")
_LAMBDA = re.compile(r"lambda\b")


def parse(text: str, path: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the user's escape sequences
        # A copy, since a string that is not ASCII keeps the UTF-8 that the parser asks it for.
        return ast.parse(text if text.isascii() else text[:1] + text[1:], path)


def shelve(node: ast.stmt, source: Source) -> None:
    """Empty `node` if its lines can be parsed alone, and define nothing that is known by a node."""
    if type(node) not in _FIELDS or is_shelved(node) or source.indent(node) is None:
        return
    lines = _lines(node, source)
    if not ("\f" in lines or _DEFINITION.search(lines) or _LAMBDA.search(lines)):
        for field in _FIELDS[type(node)]:
            delattr(node, field)


def is_shelved(node: ast.AST) -> bool:
    return type(node) in _FIELDS and _FIELDS[type(node)][0] not in node.__dict__


def restore(node: ast.stmt, source: Source) -> None:
    """Fill an emptied `node` with new nodes that have the places of the old."""
    opening = "if 1:" if node.col_offset else ""
    (parsed,) = parse(opening + "\n" * (node.lineno - 1) + _lines(node, source), "<shelf>").body
    whole = parsed.body[0] if isinstance(parsed, ast.If) else parsed
    for field in _FIELDS[type(node)]:
        setattr(node, field, getattr(whole, field))


def share_annotations(node: ast.FunctionDef, source: Source, known: dict[str, ast.expr]) -> None:
    """Give the parameters one tree for each spelling of a type. No rule reports a line there."""
    for parameter in (*node.args.args, *node.args.kwonlyargs):
        if parameter.annotation and "(" not in (text := source.of(parameter.annotation)):
            parameter.annotation = known.setdefault(text, parameter.annotation)


def _lines(node: ast.stmt, source: Source) -> str:
    return source.text[source.starts[node.lineno - 1] : source.line_end(node)]
