import ast

from exportable.codemod.analysis import proofs
from exportable.codemod.analysis.uses import uses
from exportable.codemod.analysis.values import Kind
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._choices import SCALAR, shaped_like
from exportable.codemod.rules._numbers import frozen, only_argument, traced
from exportable.codemod.site import ATOM, Site


@rule(
    "EX103",
    "len-of-tensor",
    ast.Call,
    calls=["len"],
    before="return x.reshape(len(x), -1)",
    after="return x.reshape(x.shape[0], -1)",
    remedy="Use `x.shape[0]`.",
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """`len` reads the first size of a tensor.

    Python makes a plain int of what `len` returns, so the tracer keeps the example's batch size.
    Where the source leaves a doubt that it is a tensor, the fix is `ops.length`, which looks.
    """
    arg = only_argument(node)
    value = site.value(arg)
    if site.called(node) != "len" or arg is None or not (value.tensorlike and value.size):
        return None
    if shaped_like(site, site.facts.definition(arg) or arg) == SCALAR:
        return None
    if site.file.axes == "none" and not value.ragged:
        return None
    if site.facts.is_tensor(arg):
        edit = site.replace(node.func, f"{site.ops}.length")
        if proofs.is_tensor(site.facts, arg) and not proofs.is_caught(site.facts, node):
            edit = site.replace(node, f"{site.text(arg, ATOM)}.shape[0]")
        return traced(site, node, frozen(site, node), [edit])
    if value.kind is Kind.INPUT and site.file.in_memory:
        found = uses(site.facts, node)
        if found.safe and found.reaches_graph:
            edits = site.settled(found, [site.replace(node.func, f"{site.ops}.length")])
            return Problem(node, frozen(site, node), edits)
    return None
