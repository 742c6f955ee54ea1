import ast

from exportable.codemod.analysis.uses import only_complains
from exportable.codemod.analysis.values import Kind
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._tests import decided_by
from exportable.codemod.site import Site


@rule(
    "EX207",
    "loop-over-size",
    ast.For,
    ast.While,
    ast.ListComp,
    ast.GeneratorExp,
    ast.BinOp,
    before="return torch.stack([image / image.abs().max() for image in x])",
    after="return x / x.abs().amax((1, 2, 3), keepdim=True)",
    remedy="Write it as tensor operations over the whole axis, or keep this axis static.",
    safety=None,
)
def check(
    site: Site, node: ast.For | ast.While | ast.ListComp | ast.GeneratorExp | ast.BinOp
) -> Problem | None:
    """A Python loop runs over an axis, or as many times as a size or a value says.

    The graph holds one copy of the body for each turn that the example took, and fits no other
    count. `[tensor] * batch` is such a loop too: use `expand`.
    """
    if isinstance(node, ast.BinOp):
        return _repeated_list(site, node)
    if isinstance(node, ast.While):
        if not decided_by(site, node.test):
            return None
        return Problem(node.test, "this loop is unrolled for as long as it ran in the example")
    if isinstance(node, ast.For) and only_complains(node.body):
        return None
    for clause in [node] if isinstance(node, ast.For) else node.generators:
        if _has_varying_length(site, clause.iter) or _is_restacked(site, node, clause.iter):
            message = f"the loop over {site.quote(clause.iter)} is unrolled for the example's size"
            return Problem(clause.iter, message)
    return None


def _repeated_list(site: Site, node: ast.BinOp) -> Problem | None:
    match node:
        case ast.BinOp(left=ast.List(elts=[item]), op=ast.Mult(), right=count):
            if site.value(item).tensorlike and site.value(count).varying_number:
                return Problem(node, f"{site.quote(node)} has as many items as in the example")
    return None


def _is_restacked(site: Site, loop: ast.AST, source: ast.expr) -> bool:
    """Whether an input that might be a list is taken apart and stacked, as a batch would be."""
    return (
        isinstance(source, ast.Name)
        and site.value(source).kind is Kind.INPUT
        and not source.id.endswith(("s", "list"))
        and site.called(site.parent(loop)) == "torch.stack"
    )


def _has_varying_length(site: Site, node: ast.expr) -> bool:
    name = site.called(node)
    if isinstance(node, ast.Call) and name == "range":
        return any(site.value(arg).varying_number for arg in node.args)
    if isinstance(node, ast.Call) and name in ("enumerate", "reversed", "zip"):
        return any(_has_varying_length(site, arg) for arg in node.args)
    value = site.value(node)
    return site.facts.is_tensor(node) and (value.ragged or (value.data and value.size))
