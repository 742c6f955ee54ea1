import ast
from collections.abc import Iterable

from exportable.codemod.analysis.facts import integer
from exportable.codemod.analysis.modules import last_name
from exportable.codemod.analysis.uses import only_complains
from exportable.codemod.analysis.values import Kind
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._tests import decided_by
from exportable.codemod.site import Site, argument

_WRAPPERS = ("enumerate", "list", "reversed", "tuple", "zip")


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
    remedy="Export inside `exportable.patched`, or use operations over the whole axis.",
    safety=None,
)
def check(
    site: Site, node: ast.For | ast.While | ast.ListComp | ast.GeneratorExp | ast.BinOp
) -> Problem | None:
    """A Python loop runs over an axis, or as many times as a size or a value says.

    The graph holds one copy of the body for each turn that the example took, and fits no other
    count. `exportable.patched` makes a Loop of it where it can. `[tensor] * batch` is such a loop
    too: use `expand`.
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


def _has_varying_length(site: Site, node: ast.expr, depth: int = 4) -> bool:
    def any_of(parts: Iterable[ast.expr | None]) -> bool:
        return any(part and _has_varying_length(site, part, depth - 1) for part in parts)

    value, name = site.value(node), site.called(node)
    if site.facts.is_tensor(node) or not depth:
        return site.facts.is_tensor(node) and (value.ragged or (value.data and value.size))
    match node:
        case ast.Call() if name == "range":
            return any(site.value(arg).varying_number for arg in node.args)
        case ast.Call() if name in _WRAPPERS or last_name(node) == "tqdm":
            return any_of(node.args)
        case ast.Call():
            return _cuts_a_varying_axis(site, node)
        case ast.Name():
            return any_of(map(site.facts.assigned, site.facts.bindings.get(node, ())))
        case ast.IfExp():
            return any_of([node.body, node.orelse])
        case ast.BinOp(op=ast.Add()):
            return any_of([node.left, node.right])
    return False


def _cuts_a_varying_axis(site: Site, node: ast.Call) -> bool:
    """As `x.unbind(1)` does, and `x.split(8)`. The last axis is mostly one of coordinates."""
    name, tensor, first = site.operator(node)
    if name not in ("split", "unbind") or not site.value(tensor).tensorlike:
        return False
    if name == "split" and site.value(argument(node, first)).kind is not Kind.NUMBER:
        return False
    axis = argument(node, first + (name == "split"), "dim")
    is_batch, is_last = axis is None or integer(axis) == 0, integer(axis) == -1
    may_vary = site.file.axes == "all" or (site.file.axes == "batch" and is_batch)
    return may_vary and site.value(tensor).size and not (is_last and name == "unbind")
