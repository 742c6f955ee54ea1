"""Shared by the rules about Python arithmetic on sizes."""

import ast
from collections.abc import Sequence
from fractions import Fraction

from exportable.codemod.analysis.facts import integer
from exportable.codemod.analysis.uses import uses
from exportable.codemod.analysis.values import Kind
from exportable.codemod.rule import Problem
from exportable.codemod.site import OPERATORS, PRODUCT, SUM, Site
from exportable.codemod.text import Edit

REMEDY = "Keep the value traced, with integer arithmetic or the helpers in exportable.ops."


def traced(
    site: Site, node: ast.expr, message: str, edits: Sequence[Edit] | None, exact: bool = True
) -> Problem | None:
    """The problem of a frozen number, whose fix is safe if all its uses can take a traced one."""
    found = uses(site.facts, node)
    if not found.matters:
        return None
    edits = site.settled(found, edits or ())
    return Problem(node, message, edits, found.safe and exact, found.safe_uncached and exact)


def frozen(site: Site, node: ast.expr) -> str:
    what = "the example's values" if site.value(node).data else "the example's size"
    return f"{site.quote(node)} is frozen at {what}"


def only_argument(call: ast.AST | None) -> ast.expr | None:
    match call:
        case ast.Call(args=[arg], keywords=[]) if not isinstance(arg, ast.Starred):
            return arg
    return None


def is_feature_scale(site: Site, node: ast.expr) -> bool:
    """Whether `node` is the last size of a tensor, under a root: the scale of attention."""
    parent = site.parent(node)
    while site.called(parent) == "float" and parent:
        parent = site.parent(parent)
    rooted = site.called(parent).endswith("sqrt") or isinstance(getattr(parent, "op", 0), ast.Pow)
    if parent and site.called(site.parent(parent)) in ("int", "round", "math.floor", "math.ceil"):
        return False  # the side of a square of tokens
    match site.facts.definition(node) or node:
        case ast.Subscript(slice=index) | ast.Call(args=[index]) if rooted and integer(index) == -1:
            attention = ("softmax", "matmul", "bmm", "einsum", "transpose", "embedding")
            return any(getattr(part, "attr", "") in attention for part in site.facts.values)
    return False


def whole_quotient(site: Site, node: ast.expr, up: bool) -> tuple[str, int] | None:
    """`node` rounded down or up, in plain integer arithmetic, and how tightly that binds."""
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, (ast.Div, ast.Mult)):
        return None
    size, other = node.left, node.right
    if isinstance(node.op, ast.Mult) and isinstance(size, ast.Constant):
        size, other = other, size
    while site.called(size) == "float" and (inner := only_argument(size)):
        size = inner
    if not _is_count(site, size):
        return None
    if not isinstance(other, ast.Constant):
        if isinstance(node.op, ast.Mult) or up or not _is_count(site, other):
            return None
        return f"{site.text(size, PRODUCT)} // {site.text(other, PRODUCT + 1)}", PRODUCT
    if not isinstance(other.value, (int, float)) or not 0 < other.value < 2**31:
        return None
    ratio = Fraction(other.value)
    if ratio.denominator > 64:  # such as 0.7, which is not seven tenths
        return None
    top, bottom = (1 / ratio if isinstance(node.op, ast.Div) else ratio).as_integer_ratio()
    scaled = site.text(size, SUM if up and top == 1 < bottom else PRODUCT)
    scaled += f" * {top}" if top > 1 else ""
    if bottom == 1:
        return scaled, PRODUCT
    return (f"({scaled} + {bottom - 1}) // {bottom}" if up else f"{scaled} // {bottom}"), PRODUCT


def _is_count(site: Site, node: ast.expr) -> bool:
    return site.value(node).type == "int" and site.value(node).nonnegative


def _no_settings(site: Site, node: ast.expr) -> bool:
    """Whether arithmetic is on numbers alone. A setting may be a tensor, or of numpy."""
    if isinstance(node, ast.BinOp):
        return _no_settings(site, node.left) and _no_settings(site, node.right)
    return site.value(node).kind is Kind.NUMBER and site.value(node).type is not None


class Widening:
    """Edits that make a number keep double precision in the graph, by way of `ops.to_float`."""

    def __init__(self, site: Site, node: ast.expr, converted: bool = True) -> None:
        """`converted`: `node` is rounded or made a float, so an int in it may become a float."""
        self.site = site
        self.edits: list[Edit] = []
        #: False if part of the arithmetic is out of reach, and will be done in float32.
        self.exact = True
        self._done: set[ast.AST] = set()
        #: Whether the number will be the result of `ops.to_float`, or of arithmetic on one.
        self.double = self._widen(node, converted)

    def _widen(self, node: ast.expr, converted: bool = True) -> bool:
        site, value = self.site, self.site.value(node)
        if isinstance(node, ast.Lambda):  # an arm of `ops.branch`
            return self._widen(node.body, converted)
        if value.kind is Kind.SEQUENCE and value.varying_numbers:
            parts = getattr(node, "elts", None) or ([node.elt] if hasattr(node, "elt") else [])
            if parts:
                return any([self._widen(part, converted) for part in parts])  # noqa: C419
            value = value.element()
        if value.double or node in self._done:
            return True
        if not value.varying_number or value.integral or value.type == "bool":
            return False
        if not converted and value.type != "float":
            return False
        self._done.add(node)
        match node:
            case ast.BinOp() if OPERATORS[type(node.op)][1] >= SUM:
                if not (self._widen(node.left) | self._widen(node.right)):
                    size = node.left if site.value(node.left).varies else node.right
                    self.edits += site.wrap(size, f"{site.ops}.to_float(")
                return True
            case ast.UnaryOp():
                return self._widen(node.operand, converted)
            case ast.IfExp():
                return self._widen(node.body, converted) | self._widen(node.orelse, converted)
            case ast.Name():
                return self._variable(node)
            case ast.Subscript() if isinstance(node.value, ast.Name):
                return self._variable(node.value)
            case ast.Call() if site.called(node) == "float" and (arg := only_argument(node)):
                # Arithmetic on a widened number is a float already, and needs only the brackets.
                is_float = (
                    self._widen(arg) and isinstance(arg, ast.BinOp) and _no_settings(site, arg)
                )
                self.edits.append(
                    site.replace(node.func, "" if is_float else f"{site.ops}.to_float")
                )
                return True
            case ast.Call() if not site.facts.callees.get(node):
                # `min`, `math.sqrt`, `.item()` and the like, which other rules turn into helpers.
                for arg in node.args:
                    self._widen(arg, converted)
                return True
        self.exact &= value.type != "float"
        return False

    def _variable(self, name: ast.Name) -> bool:
        facts, doubles = self.site.facts, []
        for binding in facts.bindings.get(name, ()):
            value, definition = facts.value(binding), facts.assigned(binding)
            number = (value.item or value).type
            if not value.varies or (value.item or value).integral:
                continue
            if definition is None:  # as in `a, b = (n / 2 for n in shape)`
                whole = facts.parents.get(binding)
                definition = facts.assigned(whole) if isinstance(whole, ast.Tuple) else None
            # What may be an int must stay one, unless all it is used for is to be rounded.
            rounded = all(
                self.site.called(facts.parents[read]) in ("int", "round")
                for read in facts.reads.get(binding, ())
            )
            if definition is not None and (number == "float" or rounded):
                self.exact &= uses(facts, binding).safe
                doubles.append(self._widen(definition))
            else:
                self.exact &= number != "float"
        return any(doubles)
