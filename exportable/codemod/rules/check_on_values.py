import ast

from exportable.codemod.analysis.uses import only_complains
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._tests import decided_by
from exportable.codemod.site import Site, strength


@rule(
    "EX206",
    "check-on-values",
    ast.Assert,
    ast.If,
    before="""
        assert not torch.isnan(x).any()
        return x.relu()
    """,
    after="""
        assert ops.is_tracing() or not torch.isnan(x).any()
        return x.relu()
    """,
    remedy="Skip the check while `ops.is_tracing()`.",
)
def check(site: Site, node: ast.Assert | ast.If) -> Problem | None:
    """An `assert`, or an `if` that only raises or warns, tests the values in a tensor.

    Dynamo fails on it. A graph can't raise, so the fix skips the check while tracing.
    """
    if decided_by(site, node.test) != "values":
        return None
    if isinstance(node, ast.Assert) or (node.orelse and isinstance(node.orelse[-1], ast.Raise)):
        guard, binds = f"{site.ops}.is_tracing() or ", 1
    elif only_complains(node.body):
        guard, binds = f"not {site.ops}.is_tracing() and ", 2
    else:
        return None
    bracket = strength(node.test) < binds
    edits = site.wrap(node.test, guard + "(" * bracket, ")" * bracket)
    return Problem(node.test, f"dynamo can't evaluate {site.quote(node.test)}", edits)
