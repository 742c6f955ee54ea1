"""Replace `return`, `break` and `continue` by flags, so that every block runs to its end."""

import ast
import itertools
from typing import NamedTuple

from exportable.codemod.flow.syntax import SCOPES, assign, at, blocks, name, walk

RESULT, RETURNED = "result_of_flow_", "returned_in_flow_"
LOOPS = (ast.For, ast.While)


class _Flags(NamedTuple):
    #: Set to leave a loop, and to leave one turn of it.
    stop: str
    skip: str


class Jumps:
    def __init__(self) -> None:
        #: For each loop that may be left early, the flag that says so after a turn.
        self.stops: dict[ast.AST, str] = {}
        self._numbers = itertools.count()

    def removed(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """The body of a function, with no jump but a `return` at its end."""
        last = body[-1]
        if not any(isinstance(n, ast.Return) and n is not last for n in walk(body)):
            end = [body[-1]] if isinstance(last, ast.Return) else []
            return [*self._block(body[: len(body) - len(end)], ()), *end]
        ending = [] if _always_jumps(body) else [at(last, ast.Return(None))]
        start, end = at(body[0], assign(RETURNED, False)), [at(last, ast.Return(name(RESULT)))]
        return [start, *self._block([*body, *ending], ()), *end]

    def _block(self, body: list[ast.stmt], loops: tuple[_Flags, ...]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for position, node in enumerate(body):
            if isinstance(node, (ast.Return, ast.Break, ast.Continue)):
                return [*result, *(at(node, line) for line in _flagged(node, loops))]
            rest, leaves = body[position + 1 :], _may_jump([node])
            if leaves and isinstance(node, ast.If):  # what follows may be the other arm
                for arm, other in ((node.body, node.orelse), (node.orelse, node.body)):
                    if _always_jumps(arm):
                        other += rest
                        rest = []
            result += self._statement(node, loops)
            if leaves:
                return [*result, *self._unless(_skip(loops), rest, loops, node)]
        return result

    def _statement(self, node: ast.stmt, loops: tuple[_Flags, ...]) -> list[ast.stmt]:
        if isinstance(node, ast.Try) and _may_jump(node.body) and node.orelse:
            skipped = ast.UnaryOp(ast.Not(), name(_skip(loops)))
            node.orelse = [at(node, ast.If(skipped, node.orelse, []))]
        if not isinstance(node, LOOPS):
            for block in blocks(node):
                block[:] = self._block(block, loops)
            return [node]
        afterwards, node.orelse = node.orelse, []
        if not _may_jump(node.body):
            node.body = self._block(node.body, loops)
            return [node, *self._block(afterwards, loops)]
        number = next(self._numbers)
        flags = _Flags(f"stopped_{number}_in_flow_", f"skipped_{number}_in_flow_")
        self.stops[node] = flags.stop
        resets = [at(node, assign(flag, False)) for flag in flags]
        node.body = [*resets, *self._block(node.body, (*loops, flags))]
        start = at(node, assign(flags.stop, False))
        return [start, node, *self._unless(flags.stop, afterwards, loops, node)]

    def _unless(
        self, flag: str, body: list[ast.stmt], loops: tuple[_Flags, ...], place: ast.stmt
    ) -> list[ast.stmt]:
        test = ast.UnaryOp(ast.Not(), name(flag))
        return [at(place, ast.If(test, self._block(body, loops), []))] if body else []


def _skip(loops: tuple[_Flags, ...]) -> str:
    return loops[-1].skip if loops else RETURNED


def _flagged(jump: ast.stmt, loops: tuple[_Flags, ...]) -> list[ast.stmt]:
    if isinstance(jump, ast.Return):
        flags = [RETURNED, *itertools.chain(*loops)]
        result = assign(RESULT, jump.value or ast.Constant(None))
        return [result, *(assign(flag, True) for flag in flags)]
    flags = [*loops[-1]] if isinstance(jump, ast.Break) else [loops[-1].skip]
    return [assign(flag, True) for flag in flags]


def _may_jump(body: list[ast.stmt]) -> bool:
    """Whether control may leave these statements other than at their end, or by an exception."""
    if any(isinstance(node, ast.Return) for node in walk(body)):
        return True
    outside = list(walk(body, (*SCOPES, *LOOPS)))
    if any(isinstance(node, (ast.Break, ast.Continue)) for node in outside):
        return True
    return any(_may_jump(node.orelse) for node in outside if isinstance(node, LOOPS))


def _always_jumps(body: list[ast.stmt]) -> bool:
    match body[-1:]:
        case [ast.Return() | ast.Break() | ast.Continue() | ast.Raise()]:
            return True
        case [ast.If() as last]:
            return _always_jumps(last.body) and _always_jumps(last.orelse)
    return False
