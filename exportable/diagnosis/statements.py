"""Read the statement at a line of source."""

import ast
import functools
import linecache
import re
import warnings

from exportable.capture.sites import Site

_REPORTS = re.compile(r"_?assert\w*|_check\w*|warn\w*|print|debug|info|error")


def only_checks(site: Site) -> bool:
    """Whether the statement can do no more than raise, log or lay out memory, as no graph does."""
    return site.line in _checking_lines("".join(linecache.getlines(site.file)))


def chooses_between_alike(site: Site) -> bool:
    """Whether each side of the branch there is only arithmetic, so that they agree in shape."""
    for node in ast.walk(_tree("".join(linecache.getlines(site.file)))):
        if isinstance(node, (ast.If, ast.IfExp)) and node.test.lineno <= site.line <= (
            node.test.end_lineno or 0
        ):
            sides = (
                [node.body, node.orelse] if isinstance(node, ast.IfExp) else node.body + node.orelse
            )
            parts = [part for side in sides for part in ast.walk(side)]
            returns_early = (
                isinstance(node, ast.If) and not node.orelse and ast.Return in map(type, parts)
            )
            return not returns_early and not any(
                isinstance(p, (ast.Call, ast.Subscript)) for p in parts
            )
    return False


@functools.lru_cache(maxsize=16)
def _tree(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


@functools.lru_cache(maxsize=64)
def _checking_lines(source: str) -> frozenset[int]:
    return frozenset(
        line
        for node in ast.walk(_tree(source))
        if isinstance(node, ast.stmt) and _checks(node)
        for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
    )


def _checks(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assert() | ast.Raise() | ast.Pass():
            return True
        case ast.If(body=body, orelse=orelse):
            return all(_raises(block) or all(map(_checks, block)) for block in (body, orelse))
        case ast.Expr(value=ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name))):
            return bool(_REPORTS.fullmatch(name))
        case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(ast.Name(same), "contiguous"))):
            return name == same  # a graph has no layout in memory
    return False


def _raises(block: list[ast.stmt]) -> bool:
    """Whether a block is straight-line code that ends in `raise`."""
    simple = all(isinstance(statement, (ast.Assign, ast.Expr)) for statement in block[:-1])
    return bool(block) and isinstance(block[-1], ast.Raise) and simple
