import ast

from exportable.codemod.analysis import proofs
from exportable.codemod.analysis.uses import only_complains
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._tests import decided_by
from exportable.codemod.site import Site
from exportable.codemod.text import Edit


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

    Dynamo fails on it. A graph can't raise, so the fix skips the check while tracing. There is no
    fix if the test does more than compute, as `:=` does, or if the error is caught.
    """
    if decided_by(site, node.test) != "values":
        return None
    if isinstance(node, ast.Assert) or _raises(node.orelse):
        passes = True
    elif _raises(node.body) or (only_complains(node.body) and only_complains(node.orelse)):
        passes = False
    else:
        return None
    message = f"dynamo can't evaluate {site.quote(node.test)}"
    if proofs.is_caught(site.facts, node):
        return Problem(node.test, message)
    if not proofs.has_effects(site.facts, node.test):
        return Problem(node.test, message, _skipped(site, node.test, passes))
    if site.file.in_memory and isinstance(node.test, (ast.Compare, ast.Call)):
        # A list of one item is true whatever the item, which is still evaluated.
        return Problem(node.test, message, site.wrap(node.test, "[" if passes else "not [", "]"))
    return Problem(node.test, message)


def _raises(body: list[ast.stmt]) -> bool:
    return bool(body) and isinstance(body[-1], ast.Raise) and only_complains(body)


def _skipped(site: Site, test: ast.expr, passes: bool) -> list[Edit]:
    """TorchScript learns types from `is None` and `isinstance`, so those parts stay in force."""
    narrows = any(
        isinstance(part, (ast.Is, ast.IsNot)) or site.called(part) == "isinstance"
        for part in ast.walk(test)
    )
    if not (narrows and site.may_be_scripted and isinstance(test, ast.BoolOp)):
        return site.guarded(test, passes)
    parts = (part for part in test.values if decided_by(site, part) == "values")
    return [edit for part in parts for edit in _skipped(site, part, passes)]
