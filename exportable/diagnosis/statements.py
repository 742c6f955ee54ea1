"""Read the statement at a line of source."""

import ast
import functools
import linecache
import re
import warnings

from exportable.capture.sites import Site

_REPORTS = re.compile(r"_?assert\w*|_check\w*|warn\w*|print|debug|info|error")


def only_checks(site: Site) -> bool:
    """Whether the statement can do no more than raise or log, so that a graph needn't hold it."""
    return site.line in _checking_lines("".join(linecache.getlines(site.file)))


@functools.lru_cache(maxsize=64)
def _checking_lines(source: str) -> frozenset[int]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return frozenset()
    return frozenset(
        line
        for node in ast.walk(tree)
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
    return False


def _raises(block: list[ast.stmt]) -> bool:
    """Whether a block is straight-line code that ends in `raise`."""
    simple = all(isinstance(statement, (ast.Assign, ast.Expr)) for statement in block[:-1])
    return bool(block) and isinstance(block[-1], ast.Raise) and simple
