"""Copy what follows an `if` into both of its arms.

Arms that leave a tensor and None, or two different modules, can't be joined. What the rest of the
block makes of them often can.
"""

import ast
import copy
from collections.abc import Collection

from exportable.codemod.flow.syntax import at, blocks


def absorb(body: list[ast.stmt], lines: Collection[int]) -> None:
    """In place, for each `if` whose test starts on one of `lines`."""
    for position, node in enumerate(body):
        match node:
            case ast.Assign(value=ast.IfExp() as choice) if choice.test.lineno in lines:
                values = (choice.body, choice.orelse)
                yes, no = (ast.Assign(copy.deepcopy(node.targets), value) for value in values)
                node = body[position] = at(node, ast.If(choice.test, [yes], [no]))
        if isinstance(node, ast.If) and _holds(node, lines):
            rest, body[position + 1 :] = body[position + 1 :], []
            node.body += copy.deepcopy(rest)
            node.orelse += rest
        for block in blocks(node):
            absorb(block, lines)


def _holds(node: ast.If, lines: Collection[int]) -> bool:
    """Whether `node` is on one of the lines, or holds an `if` that is, outside any loop."""
    inner = (n for n in (*node.body, *node.orelse) if isinstance(n, ast.If))
    return node.test.lineno in lines or any(_holds(n, lines) for n in inner)
