import ast

from exportable.codemod.analysis import proofs
from exportable.codemod.analysis import vocabulary as words
from exportable.codemod.analysis.values import Kind
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._numbers import (
    REMEDY,
    Widening,
    frozen,
    is_feature_scale,
    traced,
    whole_quotient,
)
from exportable.codemod.site import Site

_KNOWN = words.ROUNDING | words.REAL_FUNCTIONS | words.EXTREMES | {"prod"}
_LEFT_ALONE = {"math.ceil", "math.floor", "math.prod", "math.trunc"}


@rule(
    "EX105",
    "math-on-sizes",
    ast.Call,
    before="return x.flatten(2).sum(2) / math.sqrt(x.shape[2] * x.shape[3])",
    after="return x.flatten(2).sum(2) / ops.math.sqrt(x.shape[2] * x.shape[3])",
    remedy=REMEDY + " Build arrays with torch, not numpy.",
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """A size goes through a function of `math` or `numpy`.

    Both compute on the example's value, and the graph keeps the result. `ops.math` and
    `ops.evaluate` cover the functions of numbers. An array, such as `np.arange(height)`, has to be
    rewritten with torch.
    """
    name = site.called(node)
    package, _, function = name.partition(".")
    if package not in ("math", "numpy") or name in _LEFT_ALONE:
        return None
    args = [*node.args, *(keyword.value for keyword in node.keywords)]
    if not any(site.value(arg).varying_numbers for arg in args):
        return None
    if any(site.value(arg).kind is Kind.ARRAY and site.value(arg).varies for arg in args):
        return None  # reported where that array was made
    rounds = name in ("numpy.ceil", "numpy.floor") and site.called(site.parent(node)) == "int"
    if rounds and len(args) == 1 and whole_quotient(site, args[0], up=function == "ceil"):
        return None  # EX101 writes the whole of it in integers
    if name == "math.isqrt" and len(node.args) == 1:
        root = f"{site.ops}.math.sqrt({site.text(node.args[0])})"
        edit = site.replace(node, f"{site.ops}.to_int({root})")
        return traced(site, node, frozen(site, node), [edit])
    if site.value(node).kind is not Kind.NUMBER or function not in _KNOWN or node.keywords:
        return traced(site, node, frozen(site, node), None)
    if is_feature_scale(site, node.args[0]):
        return None
    wide = Widening(site, node, converted=function in words.REAL_FUNCTIONS)
    if package == "math":
        edits = [site.replace(node.func, f"{site.ops}.{name}"), *wide.edits]
    else:
        edits = [*site.call_through(node, f"{site.ops}.evaluate"), *wide.edits]
    # A graph gives a NaN where `math.log` raises, and the code may count on that error.
    counted_on = package == "math" and proofs.is_caught(site.facts, node)
    return traced(site, node, frozen(site, node), edits, wide.exact and not counted_on)
