"""Small tools for reading and making syntax trees."""

import ast
from collections.abc import Iterable, Iterator
from typing import TypeVar

N = TypeVar("N", bound=ast.AST)

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


def walk(nodes: Iterable[ast.AST], skip: tuple[type, ...] = SCOPES) -> Iterator[ast.AST]:
    """`nodes` and all below them, but for what is inside a node of a type in `skip`."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, skip):
            pending.extend(ast.iter_child_nodes(node))


def blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    """The lists of statements that a compound statement holds."""
    for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        for name in ("body", "orelse", "finalbody"):
            if not isinstance(node, SCOPES) and isinstance(found := getattr(holder, name, 0), list):
                yield found


def loaded(nodes: Iterable[ast.AST]) -> set[str]:
    names = (n for n in walk(nodes, skip=()) if isinstance(n, ast.Name))
    return {name.id for name in names if not isinstance(name.ctx, ast.Store)}


def bound(nodes: Iterable[ast.AST]) -> set[str]:
    """The variables that these statements set or delete."""
    found = set()
    for node in walk(nodes, (*SCOPES, ast.comprehension)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.alias):
            found.add((node.asname or node.name).partition(".")[0])
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            found.add(name)
    return found


def at(place: ast.AST, node: N) -> N:
    """`node`, with whatever in it has no line put on the first line of `place`."""
    line = vars(place)["lineno"]
    for part in ast.walk(node):
        if "lineno" in part._attributes and not hasattr(part, "lineno"):
            vars(part).update(lineno=line, end_lineno=line, col_offset=-1, end_col_offset=-1)
    return node


def name(identifier: str) -> ast.Name:
    return ast.Name(identifier, ast.Load())


def assign(identifier: str, value: ast.expr | bool) -> ast.Assign:
    value = ast.Constant(value) if isinstance(value, bool) else value
    return ast.Assign([ast.Name(identifier, ast.Store())], value)


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(n) for n in names], None, [], [], None, [])


def deferred(body: ast.expr, *names: str) -> ast.Lambda:
    return ast.Lambda(parameters(*names), body)


def helper(function: str, *args: ast.expr, **keywords: ast.expr) -> ast.Call:
    """A call of a function of `exportable.ops.flow`, which needs no new global."""
    package = ast.Constant("exportable.ops.flow")
    module = ast.Call(name("__import__"), [package], [ast.keyword("fromlist", ast.Constant("_"))])
    given = [ast.keyword(key, value) for key, value in keywords.items()]
    return ast.Call(ast.Attribute(module, function, ast.Load()), list(args), given)
