import ast

from exportable.codemod.analysis.facts import integer
from exportable.codemod.rule import Problem, rule
from exportable.codemod.site import ATOM, PRODUCT, SUM, UNARY, Site


@rule(
    "EX107",
    "negated-floor-division",
    ast.BinOp,
    before="""
        width = x.shape[3]
        return F.pad(x, (0, -(-width // 4) * 4 - width))
    """,
    after="""
        width = x.shape[3]
        return F.pad(x, (0, (width + 3) // 4 * 4 - width))
    """,
    remedy="Write `(n + k - 1) // k`, or use `ops.ceil_div`.",
)
def check(site: Site, node: ast.BinOp) -> Problem | None:
    """A negated size is floor-divided, to round up.

    ONNX's integer division rounds toward zero, so under both exporters `-(-n // k)` rounds down.
    """
    if not isinstance(node.op, ast.FloorDiv) or not site.value(node).varying_number:
        return None
    match node:
        case ast.BinOp(left=ast.UnaryOp(ast.USub(), size), right=divisor):
            pass
        case ast.BinOp(left=size, right=ast.UnaryOp(ast.USub(), divisor)):
            pass
        case _:
            return None
    step, value = integer(divisor), site.value(size)
    if step and step > 0 and value.type == "int" and value.nonnegative:
        text, binds = f"({site.text(size, SUM)} + {step - 1}) // {step}", PRODUCT
    else:
        text, binds = f"{site.ops}.ceil_div({site.text(size)}, {site.text(divisor)})", ATOM
    whole: ast.expr
    parent = site.parent(node)
    if isinstance(parent, ast.UnaryOp) and isinstance(parent.op, ast.USub):
        edit, whole = site.replace(parent, text, binds), parent
    else:
        edit, whole = (
            site.replace(node, f"-({text})" if binds == PRODUCT else f"-{text}", UNARY),
            node,
        )
    return Problem(whole, f"{site.quote(whole)} rounds the other way in ONNX", [edit])
