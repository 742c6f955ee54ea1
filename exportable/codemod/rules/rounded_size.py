import ast

from exportable.codemod.analysis.values import Kind
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._numbers import (
    REMEDY,
    Widening,
    frozen,
    only_argument,
    traced,
    whole_quotient,
)
from exportable.codemod.site import Site, strength
from exportable.codemod.text import Edit

_MODES = {"int": "trunc", "round": "round"}
_MODES |= {f"math.{mode}": mode for mode in ("ceil", "floor", "trunc")}
_NUMPY = {"numpy.ceil": "ceil", "numpy.floor": "floor"}


@rule(
    "EX101",
    "rounded-size",
    ast.Call,
    calls=["ceil", "floor", "int", "round", "trunc"],
    before="""
        height, width = x.shape[2:]
        size = (int(height * 0.75), math.ceil(width * self.ratio))
        return F.interpolate(x, size=size)
    """,
    after="""
        height, width = x.shape[2:]
        size = (height * 3 // 4, math.ceil(ops.to_float(width) * self.ratio))
        return F.interpolate(x, size=size)
    """,
    remedy=REMEDY,
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """A size goes through `int`, `round`, `math.ceil` or `math.floor`.

    The result is a plain int, so the graph keeps the example's value. This covers anchor strides
    such as `int(image / grid)`, and a batch size recovered by division.

    The fix uses integer arithmetic where that gives Python's result at every size. Otherwise
    `ops.to_float` keeps double precision: in float32, `int(h * 0.7)` is off by one at some sizes.
    """
    name, arg = site.called(node), only_argument(node)
    value = site.value(arg)
    if name not in _MODES or arg is None or not value.varying_number:
        return None
    if (value.double and name != "int") or _is_inside_int(site, node):
        return None
    message, mode = frozen(site, node), _MODES[name]
    inner = site.called(arg)
    if value.type == "int" and inner not in _MODES and not _uses_numpy(site, arg):
        return traced(site, node, message, [site.replace(node, site.text(arg), strength(arg))])

    # In `int(np.ceil(a / b))` and `int(round(a))` the inner call does the rounding.
    rounding, operand = node, arg
    if name == "int" and inner in _MODES | _NUMPY and (deeper := only_argument(arg)):
        assert isinstance(arg, ast.Call)
        rounding, operand, mode = arg, deeper, (_MODES | _NUMPY)[inner]
    if mode != "round" and (plain := whole_quotient(site, operand, up=mode == "ceil")):
        return traced(site, node, message, [site.replace(node, *plain)])
    if site.value(operand).kind is not Kind.NUMBER or inner in _NUMPY:
        rounding, operand = node, arg  # other rules see to the inner call

    wide = Widening(site, operand)
    edits = wide.edits
    if site.called(rounding) == "int":
        edits = [site.replace(rounding.func, f"{site.ops}.to_int"), *edits]
    elif not wide.double:
        opening, closing = site.wrap(operand, f"{site.ops}.to_float(")
        edits = [opening, *edits, closing]
    elif not edits and rounding is node:
        return None  # it only waits for another rule
    if rounding is not node:
        source = site.source
        around = source.text[source.end(node.func) : source.start(rounding)]
        around += source.text[source.end(rounding) : source.end(node)]
        # In TorchScript `round` gives a float. Anything but bare brackets is the user's layout.
        if around != "()" or (mode == "round" and site.may_be_scripted):
            edits.append(site.replace(node.func, f"{site.ops}.to_int"))
        else:
            edits.append(site.replace(node.func, "")._replace(end=source.start(rounding)))
            edits.append(Edit(source.end(rounding), source.end(node), ""))
    return traced(site, node, message, edits, wide.exact)


def _uses_numpy(site: Site, node: ast.expr) -> bool:
    """Its integers are not Python's."""
    parts = ast.walk(site.facts.definition(node) or node)
    return any(site.facts.qualified(part).startswith("numpy") for part in parts)


def _is_inside_int(site: Site, node: ast.Call) -> bool:
    parent = site.parent(node)
    return site.called(parent) == "int" and only_argument(parent) is node
