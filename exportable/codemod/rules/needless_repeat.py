import ast

from exportable.codemod.analysis import proofs
from exportable.codemod.analysis.facts import integer
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules._choices import shaped_like
from exportable.codemod.site import ATOM, Site


@rule(
    "EX403",
    "needless-repeat",
    ast.Call,
    calls=["repeat"],
    before="""
        b, c, h, w = x.shape
        return x * torch.arange(c).view(1, c, 1, 1).repeat(b, 1, h, w)
    """,
    after="""
        b, c, h, w = x.shape
        return x * torch.arange(c).view(1, c, 1, 1)
    """,
    remedy="Leave it to broadcasting.",
    in_memory=False,
    severity="note",
)
def check(site: Site, node: ast.Call) -> Problem | None:
    """`repeat` copies a tensor along axes of size 1, only for it to be an operand of arithmetic.

    The graph gets a Tile, or with static sizes a constant as large as the result. The fix is safe
    where the counts are the other operand's own sizes, that operand comes first and so decides the
    result's strides, and the repeated tensor is a range, which has no gradient.
    """
    name, subject, _ = site.operator(node)
    if name != "repeat" or subject is None or site.called(node) or node.keywords:
        return None
    counts = getattr(node.args[0], "elts", node.args) if len(node.args) == 1 else node.args
    repeated = {i - len(counts): n for i, n in enumerate(counts) if integer(n) != 1}
    shape = _stated_shape(site, subject)
    if not repeated or not any(site.value(count).varies for count in repeated.values()):
        return None
    if len(shape) != len(counts) or not all(shape[axis] for axis in repeated):
        return None
    users: list[ast.AST] = [node]
    if isinstance(parent := site.parent(node), ast.Assign) and isinstance(
        parent.targets[0], ast.Name
    ):
        users = [*site.facts.reads.get(parent.targets[0], ())]
        if len(users) + 1 != len(site.facts.mentions(parent.targets[0].id)):
            return None
    others = [_other_operand(site, user) for user in users]
    if not users or None in others:
        return None
    proven = all(
        _size_of(site, count) == (shaped_like(site, other), axis)
        and site.facts.unchanged(_origin(site, count), site.facts.statement(other or node))
        for other in others
        for axis, count in repeated.items()
    )
    proven &= all(getattr(site.parent(user), "right", None) is user for user in users)
    proven &= _is_range(site, subject) and not any(_would_be_unused(site, n) for n in counts)
    message = f"{site.quote(node)} makes a copy that broadcasting does not need"
    return Problem(node, message, [site.replace(node, site.text(subject, ATOM))], proven)


def _is_range(site: Site, node: ast.expr | None) -> bool:
    """Whether `node` is a view or a cast of a new range, which nothing writes to."""
    if node is None or proofs.is_written(site.facts, *site.facts.bindings.get(node, ())):
        return False
    node = site.facts.definition(node) or node
    if site.called(node) in ("torch.arange", "torch.linspace"):
        return "requires_grad" not in site.source.of(node)
    if isinstance(node, ast.Subscript):
        return _is_range(site, node.value)
    name, subject, _ = site.operator(node)
    return name in ("float", "reshape", "to", "type_as", "view") and _is_range(site, subject)


def _would_be_unused(site: Site, count: ast.expr) -> bool:
    """Whether `count` is the only use of a variable that has an assignment of its own."""
    bindings = site.facts.bindings.get(count, ())
    return any(site.facts.assigned(b) and len(site.facts.reads[b]) == 1 for b in bindings)


def _stated_shape(site: Site, node: ast.expr) -> list[bool]:
    """For each axis, whether it is plainly of size 1. Empty if the rank is not plain."""
    node = site.facts.definition(node) or node
    name, subject, first = site.operator(node)
    if name in ("float", "to", "type_as") and subject:
        return _stated_shape(site, subject)
    if name in ("view", "reshape") and isinstance(node, ast.Call):
        sizes = node.args[first:]
        sizes = getattr(sizes[0], "elts", sizes) if len(sizes) == 1 else sizes
        return [integer(size) == 1 for size in sizes]
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple):
        made_by = site.operator(site.facts.definition(node.value) or node.value)[0]
        if made_by in ("arange", "linspace"):
            return [site.source.of(part) == "None" for part in node.slice.elts]
    return []


def _other_operand(site: Site, node: ast.AST) -> ast.expr | None:
    match site.parent(node):
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div(), left=left, right=right):
            other = right if left is node else left
            return other if site.value(other).tensorlike and site.value(other).data else None
    return None


def _origin(site: Site, count: ast.expr) -> ast.expr:
    """The expression that reads `count` from a tensor."""
    bindings = site.facts.bindings.get(count, ())
    group = site.parent(next(iter(bindings))) if len(bindings) == 1 else None
    whole = site.facts.assigned(group) if isinstance(group, ast.Tuple) else None
    return site.facts.definition(count) or whole or count


def _size_of(site: Site, count: ast.expr) -> tuple[str, int] | None:
    """The tensor and the axis, from the end, that `count` is the size of."""
    origin = _origin(site, count)
    if site.value(origin).shape == "whole":  # unpacked, which also tells the rank
        (binding,) = site.facts.bindings[count]
        names = site.facts.parents[binding].elts  # type: ignore[attr-defined]
        owner = origin.value if isinstance(origin, ast.Attribute) else site.operator(origin)[1]
        if owner and ast.Starred not in map(type, names):
            return ast.unparse(owner), names.index(binding) - len(names)
    match origin:
        case ast.Subscript(value=ast.Attribute(value=owner, attr="shape"), slice=index):
            axis = integer(index)
            return (ast.unparse(owner), axis) if axis is not None and axis < 0 else None
    return None
