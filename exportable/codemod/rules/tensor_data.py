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
    """`.data` is read from a tensor that depends on the input.

    The tracer loses track of the result, and stores the example's as a constant. The fix is unsafe
    if the result is written to: autograd sees writes through `.detach()`, and not through `.data`.
    """
    if (
        node.attr != "data"
        or not site.value(node.value).varies
        or not site.facts.is_tensor(node.value)
    ):
        return None
    user: ast.AST = node
    written = False
    while isinstance(parent := site.parent(user), (ast.Subscript, ast.Attribute)):
        if getattr(parent, "attr", "") in ("new", "dtype", "device", "type", "is_cuda"):
            return None
        written |= isinstance(parent.ctx, ast.Store) or getattr(parent, "attr", "").endswith("_")
        user = parent
    end = site.source.end(node)
    edits = [Edit(end - len("data"), end, "detach()")] * isinstance(node.ctx, ast.Load)
    return Problem(node, f"{site.quote(node)} is a constant to the tracer", edits, not written)
