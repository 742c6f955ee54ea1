"""A digest of what a function's source says, whatever its layout. Never imports torch."""

import ast
import hashlib
from collections.abc import Iterator

# Fields that don't change what a function does, or that only some Python versions have.
_IGNORED = {"annotation", "ctx", "kind", "returns", "type_comment", "type_params"}


def children(node: ast.AST) -> list[ast.AST]:
    """What `ast.iter_child_nodes` gives, without its two generators."""
    found = []
    for field in node._fields:
        content = getattr(node, field, None)
        if isinstance(content, ast.AST):
            found.append(content)
        elif content and type(content) is list:
            found += [item for item in content if isinstance(item, ast.AST)]
    return found


def walk(node: ast.AST) -> list[ast.AST]:
    """What `ast.walk` gives, in the same order."""
    nodes = [node]
    for parent in nodes:
        nodes += children(parent)
    return nodes


def digest(function: ast.FunctionDef) -> str:
    """Twelve hex digits that identify `function`, the same on every Python version.

    Comments, docstrings, annotations, decorators, formatting, and the names of the function, its
    parameters and its locals are left out.
    """
    nodes = walk(function)
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return combine(*_tokens([function.args, *function.body], bound, {}))


def combine(*parts: str) -> str:
    """One digest of several."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


def _tokens(node: object, bound: set[str], numbers: dict[str, int]) -> Iterator[str]:
    match node:
        case list():
            yield "["
            for item in node:
                yield from _tokens(item, bound, numbers)
            yield "]"
        case ast.Expr(value=ast.Constant()) | ast.AnnAssign(value=None):
            pass
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield from _tokens(ast.Assign([target], value), bound, numbers)
        case ast.Name(id=name) | ast.arg(arg=name) if name in bound:
            yield f"${numbers.setdefault(name, len(numbers))}"
        case ast.JoinedStr():
            yield "f-string"  # messages, whose parsing changed in Python 3.12
        case ast.AST():
            yield type(node).__name__
            for field, content in ast.iter_fields(node):
                if field not in _IGNORED and content is not None and content != []:
                    yield field
                    yield from _tokens(content, bound, numbers)
        case _:
            yield ascii(node)
