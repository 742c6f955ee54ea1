"""Walk the statements of one function, tracking what its variables hold."""

import ast

from exportable.codemod.analysis.expressions import Expressions
from exportable.codemod.analysis.facts import UNBOUND, Variable, Variables
from exportable.codemod.analysis.modules import last_name
from exportable.codemod.analysis.parameters import initial_values
from exportable.codemod.analysis.values import NOTHING, OTHER, Kind, Value, join

_MISSING = Variable(NOTHING, frozenset([UNBOUND]))


class Flow(Expressions):
    """Each method that takes statements says whether control can go on past them."""

    def run(self) -> Value:
        """Set the function's facts, and say what it returns."""
        self.result = NOTHING
        self.jumps: list[Variables] = []
        self.loop_depth = 0
        self.snapshot: Variables = {}
        self.function.facts = self.facts
        for parameter, value in initial_values(self.function, self.project.axes == "all"):
            self.set(parameter.arg, parameter, value)
        self.block(self.function.body)
        return self.result

    def block(self, body: list[ast.stmt]) -> bool:
        return all(map(self.statement, body))

    def statement(self, node: ast.stmt) -> bool:
        if self.variables != self.snapshot:
            self.snapshot = self.variables.copy()
        self.facts.before[node] = self.snapshot
        match node:
            case ast.Assign():
                value = self.evaluate(node.value)
                for target in node.targets:
                    self.bind(target, value)
            case ast.AnnAssign(value=ast.expr() as expression):
                self.bind(node.target, self.evaluate(expression))
            case ast.AugAssign():
                left, right = self.evaluate(node.target), self.evaluate(node.value)
                self.bind(node.target, self.arithmetic(node.op, left, right))
            case ast.Return():
                self.result = join(self.result, self.evaluate(node.value))
                return False
            case ast.Raise():
                return False
            case ast.Break() | ast.Continue():
                self.jumps.append(self.variables.copy())
                return False
            case ast.If():
                self.evaluate(node.test)
                known = self.truth(node.test)
                if known is not None:
                    return self.block(node.body if known else node.orelse)
                return self.either([node.body, node.orelse])
            case ast.For() | ast.While():
                self.loop(node)
            case ast.With():
                for item in node.items:
                    self.evaluate(item.context_expr)
                    if item.optional_vars:
                        self.bind(item.optional_vars, OTHER)
                return self.block(node.body)
            case ast.Try():
                arms = [node.body + node.orelse, *(handler.body for handler in node.handlers)]
                goes_on = self.either(arms)
                return self.block(node.finalbody) and goes_on
            case ast.Match():
                self.evaluate(node.subject)
                return self.either([*(case.body for case in node.cases), []])
            case ast.Assert():
                self.evaluate(node.test)
            case ast.Expr():
                self.evaluate(node.value)
                self.grow(node.value)
        return True

    def either(self, arms: list[list[ast.stmt]]) -> bool:
        start, ends = self.variables, []
        for arm in arms:
            self.variables = start.copy()
            if self.block(arm):
                ends.append(self.variables)
        self.variables = _merge(ends or [start])
        return bool(ends)

    def loop(self, node: ast.For | ast.While) -> None:
        outer, self.jumps = self.jumps, []
        self.loop_depth += 1
        # A second round carries values from the end of the body to its start.
        for _ in range(2 if self.loop_depth < 5 else 1):
            start = self.variables.copy()
            if isinstance(node, ast.For):
                self.bind(node.target, self.evaluate(node.iter).element())
            else:
                self.evaluate(node.test)
            self.block(node.body)
            self.variables = _merge([start, self.variables, *self.jumps])
        self.loop_depth -= 1
        self.jumps = outer
        self.block(node.orelse)

    def grow(self, node: ast.expr) -> None:
        """Note what `append` and its like put in a list."""
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name() as name), args=[*_, added]):
                value, method = self.facts.value(added), last_name(node)
                is_list = self.facts.value(name).kind is Kind.SEQUENCE
                if is_list and method in ("append", "insert", "extend"):
                    self.put_in(name, value.element() if method == "extend" else value)


def _merge(paths: list[Variables]) -> Variables:
    merged = paths[0]
    for other in paths[1:]:
        for name in merged.keys() | other.keys():
            a, b = merged.get(name, _MISSING), other.get(name, _MISSING)
            if a is not b:
                merged[name] = Variable(join(a.value, b.value), _union(a.bindings, b.bindings))
    return merged


def _union(a: frozenset[ast.AST], b: frozenset[ast.AST]) -> frozenset[ast.AST]:
    """`a | b`, but no new set if one of them will do."""
    return a if a >= b else b if b >= a else a | b
