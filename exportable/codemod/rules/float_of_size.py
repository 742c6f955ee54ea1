import ast

from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._numbers import (
    REMEDY,
    Widening,
    frozen,
    is_feature_scale,
    only_argument,
    traced,
)
from exportable.codemod.site import Site, strength


@rule(
    "EX102",
    "float-of-size",
    ast.Call,
    calls=["float"],
    before="""
        height, width = x.shape[2:]
        return x.sum((2, 3)) / float(height * width)
    """,
    after="""
        height, width = x.shape[2:]
        return x.sum((2, 3)) / (height * width)
    """,
    remedy=REMEDY,
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """A size goes through `float`.

    The graph keeps the example's value. A tensor divided by an int gives the same result, so there
    the fix drops the call. Elsewhere it uses `ops.to_float`.
    """
    arg = only_argument(node)
    if site.called(node) != "float" or arg is None or not site.value(arg).varying_number:
        return None
    if is_feature_scale(site, arg):
        return None
    match site.parent(node):
        case ast.BinOp(op=ast.Div(), left=left) if site.value(left).tensorlike:
            if site.value(arg).type == "int":
                edit = site.replace(node, site.text(arg), strength(arg))
                return traced(site, node, frozen(site, node), [edit])
    wide = Widening(site, node)
    return traced(site, node, frozen(site, node), wide.edits, wide.exact)
