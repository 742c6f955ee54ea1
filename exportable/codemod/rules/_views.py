"""Shared by the rules about writing to part of a tensor."""

import ast

from exportable.codemod.analysis.values import Kind
from exportable.codemod.site import Site


def index_parts(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def is_slice_of_tensor(site: Site, node: ast.AST | None) -> bool:
    """Whether `node` indexes a tensor with nothing but slices and ints, which gives a view."""
    if not isinstance(node, ast.Subscript) or not site.value(node.value).varies:
        return False
    parts = index_parts(node)
    basic = all(
        isinstance(part, (ast.Slice, ast.Constant)) or site.value(part).kind is Kind.NUMBER
        for part in parts
    )
    several = len(parts) > 1 and site.value(node.value).tensorlike
    return basic and (several or site.facts.is_tensor(node.value))
