import ast

from exportable.codemod.analysis import proofs
from exportable.codemod.analysis.facts import integer
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._branches import may_have_other_names
from exportable.codemod.rules._choices import PAD
from exportable.codemod.rules._tests import decided_by
from exportable.codemod.site import Site, argument, same


@rule(
    "EX201",
    "pad-if-needed",
    ast.If,
    before="""
        pad = (4 - x.shape[3] % 4) % 4
        if pad > 0:
            x = F.pad(x, (0, pad))
        return x
    """,
    after="""
        pad = (4 - x.shape[3] % 4) % 4
        if ops.is_tracing() or pad > 0:
            x = F.pad(x, (0, pad))
        return x
    """,
    remedy="Pad every time while `ops.is_tracing()`: padding by 0 changes nothing.",
)
def check(site: Site, node: ast.If) -> Problem | None:
    """Padding is skipped when its amounts are 0.

    If the example needs no padding, the graph has none at any size. The fix pads in every trace,
    where the amounts are sure to be 0 whenever the test fails. EX204 takes the other cases.
    """
    if node.orelse or decided_by(site, node.test) != "sizes":
        return None
    if proofs.has_effects(site.facts, node.test):
        return None
    zeros = _zero_unless(site, node.test)
    if not zeros or not all(_pads_by(site, statement, zeros) for statement in node.body):
        return None
    message = "the graph only pads if the example needed it"
    return Problem(node.test, message, site.guarded(node.test, True))


def _zero_unless(site: Site, test: ast.expr) -> list[ast.expr]:
    """Expressions that are 0 whenever `test` is false."""
    match test:
        case ast.BoolOp(op=ast.Or()):
            return [zero for part in test.values for zero in _zero_unless(site, part)]
        case ast.Compare(left=amount, ops=[op], comparators=[zero]) if integer(zero) == 0:
            above = isinstance(op, ast.Gt) and site.value(amount).nonnegative
            return [amount] if above or isinstance(op, ast.NotEq) else []
        case ast.Name() if site.value(test).integral:
            return [test]
        case ast.Name() if made := site.facts.definition(test):
            current = site.facts.unchanged(made, site.facts.statement(test))
            return _zero_unless(site, made) if current else []
    return []


def _pads_by(site: Site, statement: ast.stmt, zeros: list[ast.expr]) -> bool:
    match statement:
        case ast.Assign(targets=[ast.Name() as target], value=ast.Call() as call):
            amounts = getattr(argument(call, 1, "pad"), "elts", None)
            pads = site.called(call) == PAD and same(argument(call, 0, "input"), target)
            # The other modes refuse some ranks and dtypes, even with nothing to do.
            mode = argument(call, 2, "mode")
            pads &= mode is None or getattr(mode, "value", None) == "constant"
            if not pads or not amounts or _loses_an_alias(site, statement, target):
                return False
            return all(_is_zero(amount, zeros) for amount in amounts)
    return False


def _is_zero(node: ast.expr, zeros: list[ast.expr]) -> bool:
    match node:
        case ast.BinOp(op=ast.FloorDiv() | ast.Mod()) if integer(node.right):
            return _is_zero(node.left, zeros) or any(same(node, zero) for zero in zeros)
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            return _is_zero(node.left, zeros) and _is_zero(node.right, zeros)
    return integer(node) == 0 or any(same(node, zero) for zero in zeros)


def _loses_an_alias(site: Site, statement: ast.stmt, target: ast.Name) -> bool:
    """Whether the result is changed in place, which would now change a copy."""
    variable = site.facts.before[statement].get(target.id)
    shared = variable is None or may_have_other_names(site, variable.bindings, statement)
    return shared and proofs.is_written(site.facts, target)
