"""Which variables may be read after a statement, in a function without jumps."""

import ast
from collections.abc import Mapping

from exportable.codemod.flow.syntax import SCOPES, blocks, bound, loaded, walk


class Liveness:
    """`after` has, for each `if` and each loop, what may be read after it or in its next turn."""

    def __init__(
        self, body: list[ast.stmt], stops: Mapping[ast.AST, str], shared: set[str]
    ) -> None:
        self.after: dict[ast.AST, set[str]] = {}
        self._stops = stops
        deferred = (n for n in walk(body) if isinstance(n, (*SCOPES, ast.GeneratorExp)))
        #: What other scopes may read at any time, and what a handler may.
        self._always = shared | loaded(n for n in deferred if not _is_used_at_once(n, body))
        for node in walk(body):
            if isinstance(node, ast.Try):
                self._always |= loaded([*node.handlers, *node.finalbody])
        self._block(body, set())

    def _block(self, body: list[ast.stmt], live: set[str]) -> set[str]:
        for node in reversed(body):
            live = self._statement(node, live)
        return live

    def _statement(self, node: ast.stmt, live: set[str]) -> set[str]:
        match node:
            case ast.If():
                self.after[node] = live | self._always
                arms = self._block(node.body, live) | self._block(node.orelse, live)
                return arms | loaded([node.test])
            case ast.For() | ast.While():
                return self._loop(node, live)
            case ast.With():
                return self._block(node.body, live) | loaded(node.items)
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                certain = not any(isinstance(n, ast.NamedExpr) for n in walk([node]))
                return (live - bound([node]) if certain else live) | loaded([node])
        live = (
            live | loaded([node]) | bound(n for n in walk([node]) if isinstance(n, ast.AugAssign))
        )
        for block in blocks(node):
            self._block(block, live)
        return live

    def _loop(self, node: ast.For | ast.While, live: set[str]) -> set[str]:
        stop = {self._stops[node]} if node in self._stops else set()
        if isinstance(node, ast.While):
            live, target, before = live | loaded([node.test]), set(), set()
        else:
            target, before = bound([node.target]), loaded([node.iter, node.target])
        for _ in range(2):  # what one turn reads, the turn before has to leave
            live = live | (self._block(node.body, live | stop) - target)
        self.after[node] = live | self._always
        return live | before


def _is_used_at_once(node: ast.AST, body: list[ast.stmt]) -> bool:
    """A generator that is the first argument of a call, as in `sum(...)`."""
    calls = (n for n in walk(body) if isinstance(n, ast.Call))
    return isinstance(node, ast.GeneratorExp) and any(call.args[:1] == [node] for call in calls)
