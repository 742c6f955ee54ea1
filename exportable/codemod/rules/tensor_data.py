import ast

from exportable.codemod.rule import Problem, rule
from exportable.codemod.site import Site
from exportable.codemod.text import Edit


@rule(
    "EX302",
    "tensor-data",
    ast.Attribute,
    before="return x - x.mean().data",
    after="return x - x.mean().detach()",
    remedy="Use `.detach()`.",
)
def check(site: Site, node: ast.Attribute) -> Problem | None:
    """`.data` is read from a tensor.

    The tracer loses track of the result, and stores the example's as a constant. Dynamo fails, even
    on a weight. The fix is unsafe if the result is written to: autograd sees writes through
    `.detach()`, and not through `.data`. It is also unsafe if only its use suggests a tensor.
    """
    if node.attr != "data":
        return None
    end = site.source.end(node)
    edits = [Edit(end - len("data"), end, "detach()")] * isinstance(node.ctx, ast.Load)
    if not site.value(node.value).varies:
        arithmetic = site.parent(node)
        if isinstance(arithmetic, ast.BinOp) and site.value(arithmetic).tensorlike:
            return Problem(node, f"dynamo fails on {site.quote(node)}", edits, False)
        return None
    if not site.facts.is_tensor(node.value):
        return None
    user: ast.AST = node
    written = False
    while isinstance(parent := site.parent(user), (ast.Subscript, ast.Attribute)):
        if getattr(parent, "attr", "") in ("new", "dtype", "device", "type", "is_cuda"):
            return None
        written |= isinstance(parent.ctx, ast.Store) or getattr(parent, "attr", "").endswith("_")
        user = parent
    return Problem(node, f"{site.quote(node)} is a constant to the tracer", edits, not written)
