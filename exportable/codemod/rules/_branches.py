"""Rewrite an `if` on sizes or values as straight-line code."""

import ast
import copy
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from exportable.codemod import blocks
from exportable.codemod.analysis.facts import UNBOUND
from exportable.codemod.analysis.uses import Uses, only_complains, uses
from exportable.codemod.analysis.values import Kind, row
from exportable.codemod.analysis.vocabulary import REDUCTIONS
from exportable.codemod.rule import Problem
from exportable.codemod.rules._choices import choice, is_numeric
from exportable.codemod.rules._tests import (
    condition,
    decided_by,
    divides_by_varying,
    tests_for_zero,
)
from exportable.codemod.site import OPERATORS, Site, same
from exportable.codemod.text import Edit


class Step(NamedTuple):
    """An assignment, or with no target a `return`."""

    target: ast.expr | None
    value: ast.expr


@dataclasses.dataclass
class Arm:
    #: Statements that set numbers for this arm alone, and so can run whichever arm is taken.
    scratch: list[ast.stmt]
    steps: list[Step]


def is_decision(site: Site, node: ast.If | ast.IfExp) -> str | None:
    """What `node` branches on, if that varies and the branch is more than a check."""
    if isinstance(node, ast.If) and all(map(only_complains, (node.body, node.orelse))):
        return None
    if isinstance(node, ast.If) and any(map(_raises, (node.body, node.orelse))):
        return None
    return decided_by(site, node.test)


def _raises(body: list[ast.stmt]) -> bool:
    return bool(body) and isinstance(body[-1], ast.Raise)


def flattened(site: Site, node: ast.If | ast.IfExp, message: str) -> Problem:
    found = Uses()
    if isinstance(node, ast.If):
        edits = _statement(site, node, found)
    elif (
        condition(site, node.test)
        and _can_run_early(site, node, [node.body, node.orelse])
        and (
            text := choice(site, lambda no: condition(site, node.test, no), node.body, node.orelse)
        )
    ):
        edits = [site.replace(node, text)]
        if is_numeric(site, node.body, node.orelse):
            found = uses(site.facts, node)
    else:
        edits = []
    return Problem(node.test, message, site.settled(found, edits), found.safe)


def _statement(site: Site, node: ast.If, found: Uses) -> list[Edit]:
    test, header = _without_settings(site, node)
    rest = _rest_after_return(site, node)
    yes, no = _arm(site, node.body), _arm(site, node.orelse or rest)
    if yes is None or no is None or not condition(site, test) or (header and no.steps):
        return []
    if not _can_run_early(site, node, [*node.body, *node.orelse, *rest]):
        return []
    pairs = _paired(site, node, yes.steps, no.steps)
    if not pairs:
        return []

    lines, name = [], None
    slices = [
        n for _, *values in pairs for v in values for n in ast.walk(v) if isinstance(n, ast.Slice)
    ]
    bounds = [bound for part in slices for bound in (part.lower, part.upper) if bound]
    if isinstance(test, ast.BoolOp) and any(isinstance(b, ast.UnaryOp) for b in bounds):
        return []  # one of several amounts may be 0, and `:-0` is not the whole axis
    if len(pairs) > 1 or (len(bounds) > 1 and not isinstance(test, ast.Name)):
        name = site.fresh("needed")
        lines.append(f"{name} = {condition(site, test)}")

    def spell(negated: bool) -> str | None:
        if name is None:
            return condition(site, test, negated)
        return f"{site.ops}.select({name}, False, True)" if negated else name

    lines += [site.source.of(statement) for statement in (*yes.scratch, *no.scratch)]
    for target, a, b in pairs:
        text = choice(site, spell, a, b)
        if text is None:
            return []
        lines.append(f"{site.source.of(target)} = {text}" if target else f"return {text}")
        if is_numeric(site, a, b):
            for each in _targets(node, target) or [a]:
                more = uses(site.facts, each)
                found.safe &= more.safe
                found.augmented += [n for n in more.augmented if n not in found.augmented]
    inside = set(ast.walk(node))
    found.augmented = [statement for statement in found.augmented if statement not in inside]
    return blocks.replace_statement(
        site.source, node, lines, header, last=rest[-1] if rest else None
    )


def _targets(node: ast.If, target: ast.expr | None) -> list[ast.AST]:
    stores = (n for n in ast.walk(node) if isinstance(getattr(n, "ctx", None), ast.Store))
    return [store for store in stores if same(store, target)]


def _without_settings(site: Site, node: ast.If) -> tuple[ast.expr, str | None]:
    """Split `if self.pad and h % 4:` into the part that varies and an outer `if`."""
    match node.test:
        case ast.BoolOp(op=ast.And(), values=parts):
            fixed = [part for part in parts if not decided_by(site, part)]
            varying = [part for part in parts if part not in fixed]
            # One that came later may not be safe to evaluate first.
            simple = all(
                p in parts[: len(fixed)] or isinstance(p, (ast.Name, ast.Attribute)) for p in fixed
            )
            if fixed and simple and not node.orelse:
                test = varying[0] if len(varying) == 1 else ast.BoolOp(ast.And(), varying)
                return test, f"if {' and '.join(site.text(part, 2) for part in fixed)}:"
    return node.test, None


def _rest_after_return(site: Site, node: ast.If) -> list[ast.stmt]:
    """The statements that an early `return` skips, which are in effect its `else`."""
    parent = site.parent(node)
    if node.orelse or not isinstance(node.body[-1], ast.Return):
        return []
    for block in (getattr(parent, "body", []), getattr(parent, "orelse", [])):
        if node in block and not site.source.of(node).startswith("elif"):
            return block[block.index(node) + 1 :]
    return []


def _arm(site: Site, body: list[ast.stmt]) -> Arm | None:
    arm = Arm([], [])
    inside = {part for statement in body for part in ast.walk(statement)}
    for statement in body:
        match statement:
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target, value=ast.expr()):
                assert statement.value is not None
                names = target.elts if isinstance(target, ast.Tuple) else [target]
                private = all(
                    isinstance(name, ast.Name) and _is_private(site, name, inside) for name in names
                )
                if private and not arm.steps and _is_arithmetic(site, statement.value):
                    arm.scratch.append(statement)
                else:
                    arm.steps.append(Step(target, statement.value))
            case ast.AugAssign() if site.value(statement.target).kind is Kind.NUMBER:
                arm.steps.append(Step(statement.target, _spelled_out(site, statement)))
            case ast.Return(value=ast.expr() as value):
                last = arm.steps[-1] if arm.steps else None
                if last and isinstance(value, ast.Name) and same(last.target, value):
                    value = arm.steps.pop().value  # `x = f(x)`, then `return x`
                arm.steps.append(Step(None, value))
            case ast.Pass():
                pass
            case _:
                return None
    return arm


def _is_private(site: Site, name: ast.Name, inside: set[ast.AST]) -> bool:
    """Whether setting `name` when the arm is not taken can't be noticed."""
    if set(site.facts.mentions(name.id)) <= inside:
        return name.id not in site.facts.before[site.facts.statement(name)]
    dead = any(m not in site.facts.values for m in site.facts.mentions(name.id))
    return not dead and set(site.facts.reads.get(name, ())) <= inside


def _is_arithmetic(site: Site, node: ast.expr) -> bool:
    return is_numeric(site, node) or isinstance(node, ast.Attribute)


def _spelled_out(site: Site, node: ast.AugAssign) -> ast.expr:
    """`n + 1` for `n += 1`."""
    symbol, binds = OPERATORS[type(node.op)]
    value = ast.BinOp(node.target, node.op, node.value)
    site.facts.values[value] = site.value(node.target)
    site.spellings[value] = f"{site.text(node.target)} {symbol} {site.text(node.value, binds + 1)}"
    return value


def _paired(
    site: Site, node: ast.If, yes: list[Step], no: list[Step]
) -> list[tuple[ast.expr | None, ast.expr, ast.expr]]:
    """Each target with its value if the test holds and if it does not."""
    if yes and no:
        matched = len(yes) == len(no) and all(
            a.target is b.target or same(a.target, b.target) for a, b in zip(yes, no, strict=True)
        )
        if not matched or any(isinstance(step.target, ast.Attribute) for step in yes):
            return []
        return [(a.target, a.value, b.value) for a, b in zip(yes, no, strict=True)]
    pairs: list[tuple[ast.expr | None, ast.expr, ast.expr]] = []
    for target, value in yes or no:
        if target is None or (old := _old_value(site, node, target)) is None:
            return []
        pairs.append((target, value, old) if yes else (target, old, value))
    return pairs


def _old_value(site: Site, node: ast.If, target: ast.expr) -> ast.expr | None:
    """An expression for what `target` holds before the `if`."""
    old, variables = copy.copy(target), site.facts.before[node]
    match target:
        case ast.Name(id=name) if name in variables and UNBOUND not in variables[name].bindings:
            site.facts.values[old] = variables[name].value
        case ast.Subscript(value=ast.Name() as owner) if site.value(owner).kind is Kind.SEQUENCE:
            site.facts.values[old] = site.value(owner).element()
        case ast.Tuple() if all(parts := [_old_value(site, node, part) for part in target.elts]):
            site.facts.values[old] = row(map(site.value, parts))
        case _:
            return None
    return old


def _can_run_early(site: Site, node: ast.If | ast.IfExp, arms: Sequence[ast.AST]) -> bool:
    """Whether the arms can be evaluated even if the test says not to."""
    parts = [part for arm in arms for part in ast.walk(arm)]
    if tests_for_zero(site, node.test) and decided_by(site, node.test) == "sizes":
        reduces = any(site.operator(part)[0] in REDUCTIONS for part in parts)
        if reduces or any(divides_by_varying(site, arm) for arm in arms):
            return False
    inside = set(parts)
    for part in parts:
        for binding in site.facts.bindings.get(part, frozenset()) - inside:
            # Such as a size that is only noted under the same condition.
            if binding is UNBOUND and not site.facts.bindings[part] <= inside | {UNBOUND}:
                return False
            if binding is not UNBOUND and site.value(binding).kind is Kind.NOTHING:
                return False
    return True
