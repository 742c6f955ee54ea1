"""What a function's parameters hold on entry."""

import ast
from collections.abc import Iterator

from exportable.codemod.analysis.modules import Function
from exportable.codemod.analysis.values import (
    INPUT,
    NOTHING,
    OTHER,
    SIZE,
    TENSOR,
    Kind,
    Value,
    reference,
    sequence,
)
from exportable.codemod.analysis.vocabulary import SHAPE_PARAMETERS, SIZE_PARAMETERS
from exportable.digests.syntax import walk

_TENSOR_TYPES = {"Tensor", "torch.Tensor", "torch.FloatTensor", "torch.LongTensor"}


def initial_values(function: Function, sizes_vary: bool) -> Iterator[tuple[ast.arg, Value]]:
    """What callers were seen to pass. An entry point has other callers too, so there we guess."""
    signature = function.node.args
    positional = function.positional
    required = positional[: len(positional) - len(signature.defaults)]
    if function.owner and function.is_method and positional:
        on_class = "classmethod" in function.decorators
        yield positional.pop(0), reference(function.owner) if on_class else function.owner.instance
    for parameter in (*positional, *signature.kwonlyargs):
        value = function.arguments.get(parameter.arg, NOTHING)
        if function.entry and not value.varies:
            needed = parameter in required or parameter in positional[:1]
            guess = _guess(function, parameter, _annotation(parameter), needed)
            value = guess if guess.tensorlike or (guess.varies and sizes_vary) else value
        if value.kind is Kind.INPUT and _annotation(parameter) in _TENSOR_TYPES:
            value = value._replace(kind=Kind.TENSOR)
        yield parameter, OTHER if value.kind is Kind.NOTHING else value
    if signature.vararg:
        given = function.arguments.get(signature.vararg.arg, INPUT if function.entry else OTHER)
        yield signature.vararg, sequence(given)
    if signature.kwarg:
        yield signature.kwarg, OTHER


def _annotation(parameter: ast.arg) -> str:
    text = _spelled(parameter.annotation).strip("'") if parameter.annotation else ""
    if text.startswith("Optional["):
        return text[len("Optional[") : -1]
    return text.removesuffix(" | None")


def _spelled(node: ast.expr) -> str:
    """`ast.unparse`, with a quick way for the usual forms of an annotation."""
    match node:
        case ast.Name():
            return node.id
        case ast.Attribute(value=ast.Name(id=owner)):
            return f"{owner}.{node.attr}"
        case ast.BinOp(ast.Name() | ast.Attribute() as left, ast.BitOr(), ast.Constant(None)):
            return f"{_spelled(left)} | None"
    return ast.unparse(node)


def _guess(function: Function, parameter: ast.arg, annotation: str, required: bool) -> Value:
    name = parameter.arg
    if annotation in _TENSOR_TYPES:
        return TENSOR
    if "Tensor" in annotation:
        return sequence(TENSOR) if annotation.lower().startswith(("list[", "seq")) else INPUT
    names = {other.arg.lower() for other in function.positional}
    if name in SIZE_PARAMETERS or (name.lower() in ("h", "w") and {"h", "w"} <= names):
        if not any(isinstance(use, ast.Attribute) for use in _uses(function, name)):
            return SIZE.doubted()
    elif SHAPE_PARAMETERS.fullmatch(name) and annotation != "int":
        taken_apart = (ast.Subscript, ast.Starred, ast.Assign)
        if any(isinstance(use, taken_apart) for use in _uses(function, name)):
            return sequence(SIZE.doubted())
        return OTHER
    return INPUT if required and not annotation else OTHER


def _uses(function: Function, name: str) -> Iterator[ast.AST]:
    """The nodes whose `value` is the variable."""
    for node in walk(function.node):
        value = getattr(node, "value", None)
        if isinstance(value, ast.Name) and value.id == name:
            yield node
