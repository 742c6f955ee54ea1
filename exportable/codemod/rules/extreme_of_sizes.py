import ast

from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._numbers import Widening, traced
from exportable.codemod.site import Site


@rule(
    "EX104",
    "min-max-of-sizes",
    ast.Call,
    calls=["max", "min"],
    before="return x.topk(min(12, x.shape[-1])).values",
    after="return x.topk(ops.minimum(12, x.shape[-1])).values",
    remedy="Use `ops.minimum` or `ops.maximum`.",
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """`min` or `max` compares sizes.

    The tracer keeps whichever argument won in the example.
    """
    name = site.called(node)
    if name not in ("min", "max") or node.keywords or not site.value(node).varying_number:
        return None
    wide = Widening(site, node, converted=False)
    edits = [site.replace(node.func, f"{site.ops}.{name}imum"), *wide.edits]
    message = f"{site.quote(node)} always picks the argument that it picked in the example"
    return traced(site, node, message, edits, wide.exact)
