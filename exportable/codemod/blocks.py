"""Edits to whole statements, which keep their comments and indentation.

libcst is slow to import and to parse, so it only sees a statement that goes into a `with` block.
"""

import ast
import io
import re
import tokenize
from collections.abc import Sequence
from typing import TYPE_CHECKING

from exportable.codemod.text import Edit, Source

if TYPE_CHECKING:
    import libcst


def replace_statement(
    source: Source,
    node: ast.stmt,
    lines: Sequence[str],
    header: str | None = None,
    last: ast.stmt | None = None,
) -> list[Edit]:
    """Put simple statements in place of `node`, and of those after it up to `last`.

    They go under `header`, if there is one, and the old comments go above them.
    """
    indent = source.indent(node)
    if indent is None:
        return []
    old = _comments(indent + source.text[source.start(node) : source.line_end(last or node)])
    kept = [comment for comment in old if not any(comment in line for line in lines)]
    headers = ["else:"] if source.of(node).startswith("elif") else []
    headers += [header] if header else []
    unit = indent_unit(indent)
    rows = [unit * depth + text for depth, text in enumerate(headers)]
    rows += [unit * len(headers) + line for line in (*kept, *lines)]
    return [
        Edit(
            source.start(node), source.line_end(last or node), (source.newline + indent).join(rows)
        )
    ]


def _comments(text: str) -> list[str]:
    tokens = tokenize.generate_tokens(io.StringIO(text, newline=None).readline)
    return [token.string for token in tokens if token.type == tokenize.COMMENT]


def put_ahead(source: Source, node: ast.stmt, test: str, lines: Sequence[str]) -> list[Edit]:
    """Run `lines` if `test` holds, and otherwise `node`, which stays as it is."""
    indent, old = source.indent(node), source.of(node)
    if indent is None:
        return []
    unit, line = indent_unit(indent), source.newline + indent
    continued = (re.sub(r"(\r\n|\r|\n)", rf"\1{unit}", text) for text in lines)
    block = f"if {test}:{''.join(line + unit + text for text in continued)}{line}"
    start = source.start(node)
    if isinstance(node, ast.If):
        return [Edit(start, start, f"el{block}" if old.startswith("elif") else f"{block}el")]
    if isinstance(node, ast.Return):
        return [Edit(start, start, block)]
    strings = (part for part in ast.walk(node) if isinstance(part, (ast.Constant, ast.JoinedStr)))
    if any(part.lineno != part.end_lineno for part in strings):
        return []  # indenting it would change it
    starts = source.starts[node.lineno : node.end_lineno]
    return [Edit(start, start, f"{block}else:{line}{unit}"), *(Edit(n, n, unit) for n in starts)]


def wrap_in_with(source: Source, node: ast.stmt, context: str) -> list[Edit]:
    """Put `node` under `with context:`."""
    import libcst

    parsed = _parse(source, node)
    if parsed is None:
        return []
    module, indent = parsed
    block = libcst.With(
        [libcst.WithItem(libcst.parse_expression(context))],
        libcst.IndentedBlock([_statement(module)], indent=indent_unit(indent)),
    )
    return [_edit(source, node, module, indent, [block])]


def indent_unit(indent: str) -> str:
    if "\t" in indent:
        return "\t"
    return "  " if len(indent) % 4 == 2 else "    "


def _parse(source: Source, node: ast.stmt) -> "tuple[libcst.Module, str] | None":
    """A module that holds just `node`, at its own indentation."""
    import libcst

    indent = source.indent(node)
    if indent is None:
        return None
    text = re.sub("^elif", "if", source.text[source.start(node) : source.line_end(node)])
    opening = f"if True:{source.newline}" if indent else ""
    try:
        return libcst.parse_module(opening + indent + text + source.newline), indent
    except (libcst.ParserSyntaxError, RecursionError):
        return None


def _statement(module: "libcst.Module") -> "libcst.BaseStatement":
    import libcst

    outer = module.body[0]
    if isinstance(outer, libcst.If) and isinstance(outer.body, libcst.IndentedBlock):
        return outer.body.body[0]
    return outer


def _edit(
    source: Source,
    node: ast.stmt,
    module: "libcst.Module",
    indent: str,
    statements: "Sequence[libcst.BaseStatement]",
) -> Edit:
    if indent:
        outer = module.body[0]
        block = outer.body.with_changes(body=statements)  # type: ignore[union-attr]
        code = module.code_for_node(outer.with_changes(body=block)).removeprefix("if True:")
    else:
        code = module.with_changes(body=statements).code
    return Edit(source.start(node), source.line_end(node), code.lstrip().rstrip("\r\n"))
