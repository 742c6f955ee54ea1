import ast
from collections.abc import Sequence

from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._tests import decided_by
from exportable.codemod.site import Site, same


@rule(
    "EX203",
    "precomputed-for-size",
    ast.If,
    ast.IfExp,
    before="""
        size = (x.shape[2], x.shape[3])
        mask = self.mask if size == self.size else self.make_mask(size)
        return x + mask
    """,
    after="""
        size = (x.shape[2], x.shape[3])
        mask = self.mask if not ops.is_tracing() and size == self.size else self.make_mask(size)
        return x + mask
    """,
    remedy="Compute it every time while `ops.is_tracing()`.",
)
def check(site: Site, node: ast.If | ast.IfExp) -> Problem | None:
    """At one size, a tensor made by the constructor stands in for computing it.

    If the example has that size, the graph fits no other. The rule applies where the constructor
    calls a method with the size that the test names, and the other arm calls it with the input's.
    """
    owner = site.facts.function.owner
    match node.test:
        case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() as op], comparators=[right]):
            known, given = (right, left) if site.value(left).varies else (left, right)
        case _:
            return None
    if (
        owner is None
        or decided_by(site, node.test) != "sizes"
        or not isinstance(known, ast.Attribute)
    ):
        return None
    equal = isinstance(op, ast.Eq)
    general = node.orelse if equal else node.body
    methods = _methods_called(general if isinstance(general, list) else [general], given)
    lineage = site.file.names.lineage(owner)
    constructors = [c.methods["__init__"].node for c in lineage if "__init__" in c.methods]
    if not methods & _methods_called(constructors, known, ast.Name(known.attr)):
        return None
    guard = f"not {site.ops}.is_tracing() and " if equal else f"{site.ops}.is_tracing() or "
    message = "the graph keeps what was precomputed for one size"
    return Problem(node.test, message, site.wrap(node.test, guard, ""))


def _methods_called(nodes: Sequence[ast.AST], *spellings: ast.expr) -> set[str]:
    """The functions that are called with nothing but this size."""
    return {
        ast.unparse(call.func)
        for node in nodes
        for call in ast.walk(node)
        if isinstance(call, ast.Call) and len(call.args) == 1
        for arg in [call.args[0].value if isinstance(call.args[0], ast.Starred) else call.args[0]]
        if any(same(arg, spelling) for spelling in spellings)
    }
