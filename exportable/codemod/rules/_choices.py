"""Write "this if the condition holds, else that" as one expression that can be traced."""

import ast
from collections.abc import Callable

from exportable.codemod.analysis.facts import integer
from exportable.codemod.analysis.values import Kind
from exportable.codemod.analysis.vocabulary import ELEMENTWISE, OPS, REDUCTIONS
from exportable.codemod.rules._risks import Risk, risk
from exportable.codemod.rules._tests import is_pure
from exportable.codemod.site import ATOM, SUM, Site, argument, same

#: Gives the text of the condition, or with True of its opposite.
Condition = Callable[[bool], str | None]

PAD = "torch.nn.functional.pad"
RESIZES = ("torch.nn.functional.interpolate", "torch.nn.functional.upsample")
SCALAR = "()"


def choice(
    site: Site, test: ast.expr, condition: Condition, a: ast.expr, b: ast.expr
) -> str | None:
    """`a if test else b`. An arm that may raise goes in a lambda, for `ops.branch` to try."""
    numeric = is_numeric(site, a, b)
    for changed, unchanged, negated in () if numeric else ((a, b, False), (b, a, True)):
        if text := _optional_step(site, test, negated, condition(negated), changed, unchanged):
            return text if risk(site, test, changed) <= Risk.SETTINGS else None
    root = shaped_like(site, a)
    alike = root and root == shaped_like(site, b) and is_pure(site, a) and is_pure(site, b)
    if not (numeric or alike) or (danger := risk(site, test, a, b)) is Risk.IN_GRAPH:
        return None
    turned = isinstance(test, ast.UnaryOp)  # `not`, which is better left out than spelled out
    text, (a, b) = condition(turned), (b, a) if turned else (a, b)
    if danger is Risk.IN_PYTHON or (danger and site.file.in_memory):
        arms = f"lambda: {site.text(a)}, lambda: {site.text(b)}"
        return f"{site.ops}.branch({text}, {arms})"
    return f"{site.ops}.select({text}, {site.text(a)}, {site.text(b)})"


def is_numeric(site: Site, *nodes: ast.expr) -> bool:
    """Whether these are cheap numbers, or sequences of them. A setting beside a number counts."""
    kinds = {(site.value(node).item or site.value(node)).kind for node in nodes}
    texts = any(isinstance(getattr(node, "value", 0), str) for node in nodes)
    pure = all(is_pure(site, node) for node in nodes)
    lengths = {len(items) for node in nodes if (items := site.value(node).items)}
    return (
        Kind.NUMBER in kinds <= {Kind.NUMBER, Kind.OTHER}
        and pure
        and not texts
        and len(lengths) < 2
    )


def _optional_step(
    site: Site,
    test: ast.expr,
    negated: bool,
    condition: str | None,
    changed: ast.expr,
    base: ast.expr,
) -> str | None:
    """A pad, resize, roll or crop of `base`, which does nothing unless `condition` holds."""
    if condition is None or not is_pure(site, base):
        return None
    holds = None if negated else test
    name, subject, _ = site.operator(changed)
    if name == "contiguous" and isinstance(subject, ast.Subscript):
        crop = _crop(site, holds, condition, subject, base)
        return crop and f"{crop}.contiguous()"
    if isinstance(changed, ast.Subscript):
        return _crop(site, holds, condition, changed, base)
    if not isinstance(changed, ast.Call):
        return None
    called = site.called(changed)
    if called == OPS + "roll":
        name, subject = "roll", argument(changed, 0, "input")
    resizes = (
        called in RESIZES
        and argument(changed, 1, "size")
        and not argument(changed, 2, "scale_factor")
    )
    if not (called == PAD or resizes or name == "roll") or not same(subject, base):
        return None
    rest: list[ast.expr | ast.keyword] = [*changed.args[bool(called) :], *changed.keywords]
    if (called and not changed.args) or not all(is_pure(site, part) for part in rest):  # type: ignore[arg-type]
        return None
    function = site.text(changed.func) if called else f"{site.torch}.roll"
    arguments = ", ".join([condition, function, site.text(base), *map(site.text, rest)])
    return f"{site.ops}.apply_if({arguments})"


def _crop(
    site: Site, test: ast.expr | None, condition: str, node: ast.Subscript, base: ast.expr
) -> str | None:
    if not same(node.value, base) or not site.value(base).tensorlike or not is_pure(site, node):
        return None
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    if len(parts) == 1 and not site.facts.is_tensor(base):
        return None
    tensor, texts = site.text(base, ATOM), []
    for position, part in enumerate(parts):
        if getattr(part, "value", None) is Ellipsis:
            texts.append("...")
            continue
        if not isinstance(part, ast.Slice) or part.step:
            return None
        size = f"{tensor}.shape[{position - len(parts) if '...' in texts else position}]"
        bounds = []
        for bound, idle in ((part.lower, "0"), (part.upper, size)):
            match bound:
                case None:
                    bounds.append("")
                    continue
                case ast.UnaryOp(op=ast.USub()):
                    # Counted from the start, since dynamo has to know the sign of a bound.
                    amount = site.text(bound.operand, SUM + 1)
                    text = f"{size} - {amount}"
                    if not _is_positive(site, test, bound.operand):  # `:-0` is nothing, not all
                        text = f"{site.ops}.select({amount} > 0, {text}, {site.text(bound)})"
                    text = f"{site.ops}.maximum({text}, 0)"
                case _:
                    text = site.text(bound)
            bounds.append(
                f"{site.ops}.select({condition}, {text}, {idle})" if text != idle else text
            )
        texts.append(" : ".join(bounds).strip() if any(bounds) else ":")
    return f"{tensor}[{', '.join(texts)}]"


def _is_positive(site: Site, test: ast.expr | None, amount: ast.expr) -> bool:
    """Whether `amount` is above 0 whenever `test` holds."""
    if (integer(amount) or 0) > 0:
        return True
    match test:
        case ast.BoolOp(op=ast.And()):
            return any(_is_positive(site, part, amount) for part in test.values)
        case ast.Compare(left, [op], [limit]) if same(left, amount) and integer(limit) is not None:
            least = integer(limit) or 0
            nonzero = isinstance(op, ast.NotEq) and not least and site.value(amount).nonnegative
            return nonzero or {ast.Gt: least + 1, ast.GtE: least}.get(type(op), 0) > 0
    return same(test, amount) and site.value(amount).nonnegative


def shaped_like(site: Site, node: ast.expr | None) -> str | None:
    """The source of the tensor whose shape `node` is sure to have, or "()" if it is 0-d."""
    if node is None or not site.value(node).tensorlike:
        return None
    name, subject, first = site.operator(node)
    match node:
        case ast.Name() if shaped_like(site, site.facts.definition(node)) == SCALAR:
            return SCALAR
        case ast.Name() | ast.Subscript():
            return ast.unparse(node)
        case ast.UnaryOp():
            return shaped_like(site, node.operand)
        case ast.BinOp() if not isinstance(node.op, ast.MatMult):
            return _broadcast(site, [node.left, node.right])
        case ast.Call(args=[*_, last]) if site.called(node) in (OPS + "branch", OPS + "select"):
            return shaped_like(site, last.body if isinstance(last, ast.Lambda) else last)
        case ast.Call() if subject and name in ELEMENTWISE:
            others = [*node.args[first:], *(keyword.value for keyword in node.keywords)]
            return _broadcast(site, [subject, *(o for o in others if site.value(o).tensorlike)])
        case ast.Call() if name in REDUCTIONS and len(node.args) == first and not node.keywords:
            return SCALAR
    return None


def _broadcast(site: Site, operands: list[ast.expr]) -> str | None:
    roots = [shaped_like(site, operand) for operand in operands]
    root = next((found for found in roots if found not in (None, SCALAR)), None)
    root = root or (SCALAR if SCALAR in roots else None)
    return root if root and all(_fits(site, operand, root) for operand in operands) else None


def _fits(site: Site, node: ast.expr, root: str) -> bool:
    """Whether `node` broadcasts to the shape of `root`."""
    if not site.value(node).tensorlike or shaped_like(site, node) in (root, SCALAR):
        return True
    name, subject, first = site.operator(node)
    match node:
        case ast.BinOp() if not isinstance(node.op, ast.MatMult):
            return _fits(site, node.left, root) and _fits(site, node.right, root)
        case ast.Attribute(attr="values"):
            return _fits(site, node.value, root)
        case ast.Call() if subject and name in REDUCTIONS:
            keeps = getattr(argument(node, first + 1, "keepdim", "keepdims"), "value", None) is True
            return (keeps or integer(argument(node, first, "dim")) == 0) and _fits(
                site, subject, root
            )
        case ast.Call() if subject and name in ELEMENTWISE:
            return all(_fits(site, part, root) for part in (subject, *node.args))
    return False
