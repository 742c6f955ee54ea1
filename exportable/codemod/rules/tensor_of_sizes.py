import ast

from exportable.codemod.analysis.values import Kind
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._legacy import LEGACY_TYPES
from exportable.codemod.site import ATOM, Site
from exportable.codemod.text import Edit


@rule(
    "EX108",
    "tensor-of-sizes",
    ast.Call,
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
    as constants.
    """
    name, data = site.called(node), site.value(node.args[0] if node.args else None)
    operator, receiver, _ = site.operator(node)
    if not data.varying_numbers:
        return None
    helper, edits = f"{site.ops}.tensor", []
    keywords = {keyword.arg for keyword in node.keywords}
    end = max([*map(site.source.end, node.args), *map(site.source.end, node.keywords)])
    in_memory = True
    if name in ("torch.tensor", "torch.as_tensor"):
        edits = [site.replace(node.func, helper)]
        # The operator patch does as much, for all but floats that have been made to keep precision.
        in_memory = _holds_double(site, node.args[0])
    elif name in LEGACY_TYPES and data.kind is Kind.SEQUENCE and not data.shape:
        dtype = f", dtype={site.torch}.{LEGACY_TYPES[name]}"
        edits = [site.replace(node.func, helper), Edit(end, end, dtype)]
    elif operator == "new_tensor" and receiver:
        like = site.text(receiver, ATOM)
        added = "".join(
            f", {key}={like}.{key}" for key in ("dtype", "device") if key not in keywords
        )
        if isinstance(receiver, (ast.Name, ast.Attribute)):
            edits = [site.replace(node.func, helper), Edit(end, end, added)]
    else:
        return None
    if not keywords <= {"dtype", "device"} or len(node.args) > 1:
        edits = []
    message = f"{site.quote(node)} is a constant to the tracer"
    return Problem(node, message, edits, in_memory=in_memory)


def _holds_double(site: Site, node: ast.expr) -> bool:
    value = site.value(node)
    return any(item.double for item in (value, *(value.items or [value.element()])))
