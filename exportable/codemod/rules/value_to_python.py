import ast

from exportable.codemod.analysis.values import Kind
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._numbers import frozen, only_argument, traced
from exportable.codemod.site import ATOM, Site, same


@rule(
    "EX301",
    "value-to-python",
    ast.Call,
    calls=["float", "int", "item", "tolist"],
    before="return x / x.max().item()",
    after="return x / x.max().detach()",
    remedy="Keep it a tensor, or use `ops.item`, `ops.to_int` or `ops.to_float`.",
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """A tensor becomes a Python number, through `.item()`, `.tolist()`, `int` or `float`.

    The tracer keeps the example's value, so the graph is wrong even at the example's shape.
    """
    name, subject, _ = site.operator(node)
    value, builtin = site.value(subject), site.called(node)
    if subject and name in ("item", "tolist") and value.tensorlike and value.varies:
        if name == "tolist":
            return traced(site, node, frozen(site, node), None)
        if _scales_its_source(site, node, subject):
            edit = site.replace(node, f"{site.text(subject, ATOM)}.detach()")
        else:
            edit = site.replace(node, f"{site.ops}.item({site.text(subject)})")
        return traced(site, node, frozen(site, node), [edit])
    arg = only_argument(node)
    if builtin not in ("int", "float") or arg is None or not site.value(arg).varies:
        return None
    if not site.facts.is_tensor(arg) and not (
        site.file.in_memory and site.value(arg).kind is Kind.INPUT
    ):
        return None
    return traced(
        site, node, frozen(site, node), [site.replace(node.func, f"{site.ops}.to_{builtin}")]
    )


def _scales_its_source(site: Site, node: ast.Call, subject: ast.expr) -> bool:
    """As in `x / x.abs().max().item()`, where a 0-d tensor gives the dtype that a number does."""
    parent = site.parent(node)
    if not isinstance(parent, ast.BinOp) or not isinstance(parent.op, (ast.Div, ast.Mult, ast.Sub)):
        return False
    name, source, first = site.operator(subject)
    if name not in ("max", "min", "mean", "std", "norm") or not isinstance(subject, ast.Call):
        return False
    if len(subject.args) > first or subject.keywords:
        return False
    if site.operator(source)[0] == "abs":
        source = site.operator(source)[1]
    return same(source, parent.left)
