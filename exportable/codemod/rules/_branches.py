"""Rewrite an `if` on sizes or values as straight-line code.

That code evaluates both arms. So unless both are plain arithmetic, it goes in a block that only a
trace runs, and the `if` stays as it is for every other run.
"""

import ast
import copy
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from exportable.codemod import blocks
from exportable.codemod.analysis import proofs
from exportable.codemod.analysis.facts import UNBOUND
from exportable.codemod.analysis.uses import Uses, is_shared, only_complains, uses
from exportable.codemod.analysis.values import Kind, row
from exportable.codemod.analysis.vocabulary import COPIES, VIEWS
from exportable.codemod.rule import Problem
from exportable.codemod.rules._choices import choice, is_numeric
from exportable.codemod.rules._risks import Risk, risk
from exportable.codemod.rules._tests import condition, decided_by
from exportable.codemod.site import OPERATORS, Site, same
from exportable.codemod.text import Edit


class Step(NamedTuple):
    """An assignment, or with no target a `return`."""

    target: ast.expr | None
    value: ast.expr


@dataclasses.dataclass
class Arm:
    #: Statements that set numbers for this arm alone, and so can run whichever arm is taken.
    scratch: list[ast.Assign | ast.AnnAssign]
    steps: list[Step]
    #: Edits that take out blocks for tracing, whose lines are now among the steps.
    absorbed: list[Edit]


def is_decision(site: Site, node: ast.If | ast.IfExp) -> str | None:
    """What `node` branches on, if that varies and the branch is more than a check."""
    if isinstance(node, ast.If) and all(map(only_complains, (node.body, node.orelse))):
        return None
    if isinstance(node, ast.If) and any(map(_raises, (node.body, node.orelse))):
        return None
    return decided_by(site, node.test)


def _raises(body: list[ast.stmt]) -> bool:
    return bool(body) and isinstance(body[-1], ast.Raise) and only_complains(body)


def flattened(site: Site, node: ast.If | ast.IfExp, message: str) -> Problem:
    found = Uses()
    if isinstance(node, ast.If):
        edits = _statement(site, node, found)
    else:
        edits = _expression(site, node, found) if condition(site, node.test) else []
    scripts = not site.may_be_scripted or not any("lambda: " in edit.text for edit in edits)
    rest = rest_after_return(site, node) if isinstance(node, ast.If) else []
    whole = site.facts.statement(node)
    extent = Edit(site.source.start(whole), site.source.end([whole, *rest][-1]), "")
    safe = found.safe and scripts
    return Problem(node.test, message, site.settled(found, edits), safe, bypasses=extent)


def _expression(site: Site, node: ast.IfExp, found: Uses) -> list[Edit]:
    test, a, b = node.test, node.body, node.orelse
    text = choice(site, test, lambda negated: condition(site, test, negated), a, b)
    if text is None or not _are_bound(site, [a, b]):
        return []
    if is_numeric(site, a, b):
        more = uses(site.facts, node)
        found.safe, found.augmented = more.safe, more.augmented
    elif _loses_an_alias(site, [node], a, b):
        return []
    edit, statement = site.replace(node, text), site.facts.statement(node)
    only_traced = any(
        site.is_for_tracing(outer) for outer in proofs.ancestors(site.facts, statement)
    )
    # A branch that is not traced runs one lambda, and so does what the `if` did.
    lazy = ".branch(" in text and not isinstance(test, ast.BoolOp)
    if site.file.in_memory or only_traced or lazy or _is_plain(site, test, [(a, b)]):
        return [edit]
    source = site.source
    if hasattr(statement, "body") or statement in found.augmented:
        return []
    line = source.text[source.start(statement) : edit.start] + edit.text
    line += source.text[edit.end : source.end(statement)]
    return blocks.put_ahead(source, statement, site.while_tracing, [line])


def _is_plain(site: Site, test: ast.expr, arms: Sequence[tuple[ast.expr, ast.expr]]) -> bool:
    """Whether `ops.select` can simply stand in for the `if`, eagerly and in TorchScript too."""
    comparisons = test.values if isinstance(test, ast.BoolOp) else [test]
    for part in comparisons:
        operands = [part.left, *part.comparators] if isinstance(part, ast.Compare) else [part]
        kinds = {site.value(operand).kind for operand in operands}
        if len(operands) != 2 or Kind.SEQUENCE in kinds:
            return False
    numbers = [site.value(arm) for pair in arms for arm in pair]
    if not all(n.kind is Kind.NUMBER and n.type and not n.data for n in numbers):
        return False
    evaluated = [*comparisons[1:], *(arm for pair in arms for arm in pair)]
    mixed = len(comparisons) > 1 and decided_by(site, test) != "sizes"
    return not mixed and not risk(site, test, *evaluated)


def _loses_an_alias(site: Site, results: Sequence[ast.AST], a: ast.expr, b: ast.expr) -> bool:
    """Whether an arm hands on a tensor as it is, for a write that a copy would keep from it."""
    facts = site.facts
    for arm in (a, b):
        root = arm
        while isinstance(root, ast.Subscript):
            root = root.value
        if not isinstance(root, ast.Name):
            continue
        variable = facts.before[facts.statement(results[0])].get(root.id)
        bindings = variable.bindings if variable else frozenset()
        shared = may_have_other_names(site, bindings, facts.statement(results[0]))
        if shared and proofs.is_written(facts, *results):
            return True
    return False


def may_have_other_names(site: Site, bindings: frozenset[ast.AST], at: ast.stmt) -> bool:
    """Whether a tensor can be reached after the `if` that `at` is in, other than by its result."""
    facts = site.facts
    outer = facts.parents[at]
    inside = set(ast.walk(outer if isinstance(outer, ast.If) else at))
    for binding in bindings:
        made = facts.assigned(binding)
        name = site.operator(made)[0]
        if isinstance(made, (ast.Name, ast.Attribute, ast.Subscript, ast.IfExp)) or name in VIEWS:
            return True
        for read in facts.reads.get(binding, ()):
            user = site.parent(read)
            later, attribute = read.lineno > at.lineno, getattr(user, "attr", "")
            rebound = later and len(facts.bindings[read]) > 1
            copied = isinstance(user, (ast.BinOp, ast.Compare)) or attribute in COPIES
            asks = attribute in ("shape", "size", "dtype", "device")
            if not (read in inside or rebound or asks or (copied and not later)):
                return True
    return False


def _statement(site: Site, node: ast.If, found: Uses) -> list[Edit]:
    test, header = _without_settings(site, node)
    rest = rest_after_return(site, node)
    yes, no = _arm(site, node.body), _arm(site, node.orelse or rest)
    if yes is None or no is None or not condition(site, test) or (header and no.steps):
        return []
    if not _are_bound(site, [*node.body, *node.orelse, *rest]):
        return []
    scratch = [*yes.scratch, *no.scratch]
    if risk(site, test, *filter(None, (s.value for s in scratch))) > Risk.SETTINGS:
        return []
    if _sets_any(yes, [test, *node.orelse, *rest]) or _sets_any(no, [test, *node.body]):
        return []
    pairs = _paired(site, node, yes.steps, no.steps)
    if not pairs:
        return []

    lines, name = [], None
    slices = [
        n for _, *values in pairs for v in values for n in ast.walk(v) if isinstance(n, ast.Slice)
    ]
    bounds = [bound for part in slices for bound in (part.lower, part.upper) if bound]
    if len(pairs) > 1 or (len(bounds) > 1 and not isinstance(test, ast.Name)):
        name = site.fresh("needed")
        lines.append(f"{name} = {condition(site, test)}")

    def spell(negated: bool) -> str | None:
        if name is None:
            return condition(site, test, negated)
        return f"{site.ops}.select({name}, False, True)" if negated else name

    lines += [site.source.of(statement) for statement in scratch]
    for target, a, b in pairs:
        text = choice(site, test, spell, a, b)
        if text is None or (target and proofs.has_effects(site.facts, target)):
            return []
        lines.append(f"{site.source.of(target)} = {text}" if target else f"return {text}")
        if is_numeric(site, a, b):
            for each in _targets(node, target) or [a]:
                more = uses(site.facts, each)
                found.safe &= more.safe
                found.augmented += [n for n in more.augmented if n not in found.augmented]
        elif target and _loses_an_alias(site, _targets(node, target), a, b):
            return []
    inside = set(ast.walk(node))
    found.augmented = [statement for statement in found.augmented if statement not in inside]
    absorbed = [*yes.absorbed, *no.absorbed]
    annotated = any(isinstance(part, ast.AnnAssign) for part in inside)
    simple = not (site.file.in_memory or scratch or absorbed or annotated or header)
    if simple and _is_plain(site, test, [(a, b) for _, a, b in pairs]):
        return blocks.replace_statement(site.source, node, lines, last=rest[-1] if rest else None)
    if header:
        unit = blocks.indent_unit(site.source.indent(node) or "")
        lines = [header, *(unit + line for line in lines)]
    edits = blocks.put_ahead(site.source, node, site.while_tracing, lines)
    return edits and edits + absorbed


def _sets_any(arm: Arm, nodes: Sequence[ast.AST]) -> bool:
    """Whether the scratch statements of `arm` set a name that any of `nodes` has."""
    parts = (part for statement in arm.scratch for part in ast.walk(statement))
    names = {p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)}
    return any(getattr(part, "id", None) in names for node in nodes for part in ast.walk(node))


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


def rest_after_return(site: Site, node: ast.If) -> list[ast.stmt]:
    """The statements that an early `return` skips, which are in effect its `else`."""
    parent = site.parent(node)
    if node.orelse or not isinstance(node.body[-1], ast.Return):
        return []
    for block in (getattr(parent, "body", []), getattr(parent, "orelse", [])):
        if node in block and not site.source.of(node).startswith("elif"):
            return block[block.index(node) + 1 :]
    return []


def _arm(site: Site, body: list[ast.stmt]) -> Arm | None:
    arm = Arm([], [], [])
    inside = {part for statement in body for part in ast.walk(statement)}
    for statement in [line for node in body for line in _as_traced(site, node, arm)]:
        if statement not in site.facts.before:  # no export gets here, so nothing is known of it
            return None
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


def _as_traced(site: Site, node: ast.stmt, arm: Arm) -> list[ast.stmt]:
    """The statements that a trace runs for `node`."""
    match node:
        case ast.If(orelse=[ast.If() as original]) if site.is_for_tracing(node):
            source = site.source
            if source.of(original).startswith("elif"):
                extra = 0 if source.of(node).startswith("elif") else len("el")
                arm.absorbed.append(Edit(source.start(node), source.start(original) + extra, ""))
                return node.body
    return [node]


def _is_private(site: Site, name: ast.Name, inside: set[ast.AST]) -> bool:
    """Whether setting `name` when the arm is not taken can't be noticed."""
    if set(site.facts.mentions(name.id)) <= inside:
        return name.id not in site.facts.before[site.facts.statement(name)]
    shared = is_shared(site.facts, name.id)
    return not shared and set(site.facts.reads.get(name, ())) <= inside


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


def _are_bound(site: Site, arms: Sequence[ast.AST]) -> bool:
    """Whether the variables in the arms have values, even if the test says not to run them."""
    parts = [part for arm in arms for part in ast.walk(arm)]
    inside = set(parts)
    for part in parts:
        for binding in site.facts.bindings.get(part, frozenset()) - inside:
            # Such as a size that is only noted under the same condition.
            if binding is UNBOUND and not site.facts.bindings[part] <= inside | {UNBOUND}:
                return False
            if binding is not UNBOUND and site.value(binding).kind is Kind.NOTHING:
                return False
    return True
