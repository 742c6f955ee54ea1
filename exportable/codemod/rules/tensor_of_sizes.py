import ast

from exportable.codemod.analysis import proofs
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._legacy import LEGACY_NAMES, LEGACY_TYPES
from exportable.codemod.site import ATOM, Site


@rule(
    "EX108",
    "tensor-of-sizes",
    ast.Call,
    calls=["as_tensor", "new_tensor", "tensor", *LEGACY_NAMES],
    before="""
        height, width = x.shape[2:]
        return x.mean((2, 3)) * torch.tensor([width, height, width, height], dtype=x.dtype)
    """,
    after="""
        height, width = x.shape[2:]
        return x.mean((2, 3)) * ops.tensor([width, height, width, height], dtype=x.dtype)
    """,
    remedy="Use `ops.tensor`.",
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """Sizes are copied into a new tensor.

    The tracer records `torch.tensor([h, w])`, `as_tensor`, `new_tensor` and `torch.Tensor([h, w])`
    as constants. In an export an operator patch does the same work, but for the legacy
    constructors, which it does not see.
    """
    name, data = site.called(node), site.value(node.args[0] if node.args else None)
    operator, receiver, _ = site.operator(node)
    if not data.varying_numbers:
        return None
    helper, edits = f"{site.ops}.tensor", []
    keywords = {keyword.arg for keyword in node.keywords}
    patched = True
    if name in ("torch.tensor", "torch.as_tensor"):
        edits = [site.replace(node.func, helper)]
    elif name in LEGACY_TYPES and proofs.sequence_type(site.facts, node.args[0]) == "plain":
        dtype = f", dtype={site.torch}.{LEGACY_TYPES[name]}"
        edits, patched = [site.replace(node.func, helper), site.add_arguments(node, dtype)], False
    elif operator == "new_tensor" and receiver:
        like = site.text(receiver, ATOM)
        added = "".join(
            f", {key}={like}.{key}" for key in ("dtype", "device") if key not in keywords
        )
        if isinstance(receiver, (ast.Name, ast.Attribute)):
            edits = [site.replace(node.func, helper), site.add_arguments(node, added)]
    else:
        return None
    spread = isinstance(node.args[0], ast.Starred)
    if not keywords <= {"dtype", "device"} or len(node.args) > 1 or spread:
        edits = []
    message = f"{site.quote(node)} is a constant to the tracer"
    return Problem(node, message, edits, in_memory=not patched)
