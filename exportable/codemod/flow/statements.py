"""Make a nested function of each arm and each loop's body, for `exportable.ops.flow` to call."""

import ast
import itertools
from collections.abc import Collection

from exportable.codemod.flow.expressions import (
    Expressions,
    called,
    can_defer,
    is_conversion,
    is_settled,
)
from exportable.codemod.flow.jumps import Jumps
from exportable.codemod.flow.liveness import Liveness
from exportable.codemod.flow.syntax import (
    assign,
    at,
    blocks,
    bound,
    deferred,
    helper,
    name,
    parameters,
    walk,
)
from exportable.codemod.flow.tails import absorb

_READ_FRAMES = {"_getframe", "currentframe", "eval", "exec", "locals"}


def convert(tree: ast.Module, wanted: Collection[int], parted: Collection[int] = ()) -> set[int]:
    """Convert, in place, the functions whose first line is `wanted`. Gives the lines of those.

    The arms of an `if` on one of the lines in `parted` stay apart to the end of its block.
    """
    functions = [n for n in ast.walk(tree) if isinstance(n, (ast.FunctionDef, ast.Lambda))]
    chosen = {n for n in functions if _first_line(n) in wanted}
    chosen |= {n for outer in chosen for n in ast.walk(outer) if isinstance(n, ast.FunctionDef)}
    converted = set()
    for function in reversed(functions):  # inner ones first
        if function in chosen and _can_convert(function):
            if isinstance(function, ast.Lambda):
                function.body = Expressions([ast.Expr(function.body)]).visit(function.body)
            else:
                absorb(function.body, parted)
                _Function(function).convert()
            converted.add(_first_line(function))
    return converted


def _first_line(node: ast.FunctionDef | ast.Lambda) -> int:
    return min(n.lineno for n in (node, *getattr(node, "decorator_list", ())))


def _can_convert(function: ast.FunctionDef | ast.Lambda) -> bool:
    nodes = list(walk(function.body if isinstance(function.body, list) else [function.body]))
    finals = [n for node in nodes if isinstance(node, ast.Try) for n in walk(node.finalbody)]
    return any(map(_may_decide, nodes)) and not (
        any(isinstance(n, (ast.Yield, ast.YieldFrom, ast.TryStar)) for n in nodes)
        or any(called(n) in _READ_FRAMES or (called(n) == "vars" and not n.args) for n in nodes)  # type: ignore[attr-defined]
        or any(isinstance(n, (ast.Return, ast.Break, ast.Continue)) for n in finals)
    )


def _may_decide(node: ast.AST) -> bool:
    if isinstance(node, (ast.If, ast.IfExp, ast.Assert)):
        return not is_settled(node.test)
    if isinstance(node, (ast.For, ast.While, ast.comprehension)) or is_conversion(node):
        return True
    is_extreme = getattr(getattr(node, "func", None), "id", "") in ("max", "min")
    return is_extreme or called(node) in ("len", "map", "sum")


def _raises(body: list[ast.stmt]) -> bool:
    match body[-1:]:
        case [ast.Raise()] | [ast.Assert(test=ast.Constant(value=False | 0))]:
            return True
    return False


class _Function:
    def __init__(self, node: ast.FunctionDef) -> None:
        self._node = node
        self._names = (f"part_{n}_in_flow_" for n in itertools.count())
        declared = [n for n in walk(node.body) if isinstance(n, (ast.Global, ast.Nonlocal))]
        self._globals = {i for n in declared if isinstance(n, ast.Global) for i in n.names}
        self._outer = {i for n in declared if isinstance(n, ast.Nonlocal) for i in n.names}
        self._spell_out_super()
        jumps = Jumps()
        self._body = jumps.removed(node.body)
        self._stops = jumps.stops
        self._live = Liveness(self._body, jumps.stops, self._outer).after
        self._expressions = Expressions(self._body)

    def convert(self) -> None:
        own = sorted(bound(self._body) - self._globals - self._outer)
        header = self._declarations(self._outer)
        if own:  # `nonlocal` needs a binding in this scope
            targets: list[ast.expr] = [ast.Name(identifier, ast.Store()) for identifier in own]
            header.append(ast.If(ast.Constant(False), [ast.Assign(targets, ast.Constant(0))], []))
        self._node.body = [*(at(self._node, line) for line in header), *self._block(self._body)]

    def _spell_out_super(self) -> None:
        arguments = [*self._node.args.posonlyargs, *self._node.args.args]
        for node in walk(self._node.body):
            if isinstance(node, ast.Call) and called(node) == "super" and arguments:
                node.args = node.args or [
                    at(node, name(n)) for n in ("__class__", arguments[0].arg)
                ]

    def _declarations(self, names: set[str]) -> list[ast.stmt]:
        kinds = ((ast.Global, self._globals), (ast.Nonlocal, names - self._globals))
        return [kind(sorted(listed)) for kind, listed in kinds if listed]

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return [at(node, line) for node in body for line in self._statement(node)]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        expressions = self._expressions
        match node:
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
                return [ast.Pass()]
            case ast.AnnAssign(value=ast.expr() as value):
                return self._statement(at(node, ast.Assign([node.target], value)))
            case ast.AugAssign(target=ast.Name(id=variable)):
                return [assign(variable, helper("own", name(variable))), expressions.visit(node)]
            case ast.Assert():
                node.test = self._checked(node.test, True)
                return [node]
            case ast.If() if _raises(node.body) or _raises(node.orelse):
                node.test = self._checked(node.test, not _raises(node.body))
            case ast.If() if not is_settled(node.test):
                return self._branch(node)
            case ast.For() | ast.While():
                return self._loop(node)
        if not any(True for _ in blocks(node)):
            return [expressions.visit(node)]
        for block in blocks(node):
            block[:] = self._block(block)
        return [node]

    def _checked(self, test: ast.expr, passing: bool) -> ast.expr:
        if is_settled(test) or not can_defer(test):
            return test
        outcome = ast.IfExp(test, ast.Constant(True), ast.Constant(False))
        return at(test, helper("checked", deferred(outcome), ast.Constant(passing)))

    def _branch(self, node: ast.If) -> list[ast.stmt]:
        dead = self._dead(node)
        arms = [self._part(block, bound(block)) for block in (node.body, node.orelse) if block]
        test = self._expressions.condition(node.test)
        call = helper("branch", test, *(name(arm.name) for arm in arms), dead=dead)
        return [*arms, at(node.test, ast.Expr(call))]

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        dead, stop = self._dead(node), self._stops.get(node)
        end: list[ast.stmt] = [at(node, ast.Return(name(stop)))] if stop else []
        if isinstance(node, ast.While):
            sets = bound([node.test])
            test = self._part([], sets)
            test.body.append(at(node.test, ast.Return(self._expressions.condition(node.test))))
            body = self._part([*node.body, *end], bound(node.body))
            call = helper("repeat", name(test.name), name(body.name), dead=dead)
            return [test, body, at(node.test, ast.Expr(call))]
        item = next(self._names)
        lines = [at(node, ast.Assign([node.target], name(item))), *node.body, *end]
        body = self._part(lines, bound(lines), item)
        call = helper("for_each", self._expressions.decisive(node.iter), name(body.name), dead=dead)
        return [body, at(node.iter, ast.Expr(call))]

    def _dead(self, node: ast.stmt) -> ast.expr:
        names = sorted(bound([node]) - self._live[node])
        return ast.Tuple([ast.Constant(identifier) for identifier in names], ast.Load())

    def _part(self, body: list[ast.stmt], sets: set[str], *arguments: str) -> ast.FunctionDef:
        lines = [*self._declarations(sets), *self._block(body)]
        return ast.FunctionDef(next(self._names), parameters(*arguments), lines, [])  # type: ignore[call-overload,no-any-return]
