import ast

from exportable.codemod.analysis import proofs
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
    in_memory=False,
)
def check(site: Site, node: ast.Attribute) -> Problem | None:
    """`.data` is read from a tensor.

    The tracer loses track of the result, and stores the example's as a constant. Dynamo fails, even
    on a weight. The fix is unsafe if the tensor is written to: autograd sees writes through
    `.detach()`, and not through `.data`. It is also unsafe unless the source shows that it is a
    tensor: a PackedSequence has `.data` too. In an export an operator patch does the same work.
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
    while isinstance(parent := site.parent(user), (ast.Subscript, ast.Attribute)):
        if getattr(parent, "attr", "") in ("new", "dtype", "device", "type", "is_cuda"):
            return None
        user = parent
    facts = site.facts
    written = proofs.is_written(facts, node, *facts.bindings.get(node.value, ()))
    safe = proofs.is_tensor(facts, node.value) and not written
    return Problem(node, f"{site.quote(node)} is a constant to the tracer", edits, safe)
