import ast
from collections.abc import Iterator
from typing import Any

from exportable.codemod.analysis.modules import last_name
from exportable.codemod.rule import Problem, rule
from exportable.codemod.rules import _caches as caches
from exportable.codemod.rules._tests import decided_by
from exportable.codemod.site import Site, same


@rule(
    "EX203",
    "precomputed-for-size",
    ast.If,
    ast.IfExp,
    before="""
        size = (x.shape[2], x.shape[3])
        mask = self.mask if size == self.size else self.make_mask(size)
        return x + mask
    """,
    after="""
        size = (x.shape[2], x.shape[3])
        mask = self.mask if not ops.is_tracing() and size == self.size else self.make_mask(size)
        return x + mask
    """,
    remedy="Compute it every time while `ops.is_tracing()`.",
)
def check(site: Site, node: ast.If | ast.IfExp) -> Problem | None:
    """At one size, a tensor made by the constructor stands in for computing it.

    If the example has that size, the graph fits no other. The rule applies where the arms are the
    same but for that tensor, and the constructor gets it from the method that the other arm calls.
    That method may draw no random numbers and read no weights, and nothing may write to the tensor.
    """
    match node.test:
        case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() as op], comparators=[right]):
            known, given = (right, left) if site.value(left).varies else (left, right)
        case _:
            return None
    if decided_by(site, node.test) != "sizes" or not (size := caches.own_attribute(known)):
        return None
    equal = isinstance(op, ast.Eq)
    special, general = (node.body, node.orelse) if equal else (node.orelse, node.body)
    differences = list(_differences(special, general))
    if not differences or caches.first_values(list(caches.mentions(site, size))) is None:
        return None
    if not all(_stands_for(site, kept, call, size, given) for kept, call in differences):
        return None
    message = "the graph keeps what was precomputed for one size"
    return Problem(node.test, message, site.guarded(node.test, not equal))


def _differences(a: Any, b: Any) -> Iterator[tuple[Any, Any]]:
    """The outermost places at which two pieces of code differ."""
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        for pair in zip(a, b, strict=True):
            yield from _differences(*pair)
    elif caches.own_attribute(caches.unmoved(a)) and isinstance(caches.unmoved(b), ast.Call):
        yield caches.unmoved(a), caches.unmoved(b)
    elif isinstance(a, ast.AST) and type(a) is type(b):
        for field, part in ast.iter_fields(a):
            yield from _differences(part, getattr(b, field))
    elif a != b:
        yield a, b


def _stands_for(site: Site, kept: Any, call: Any, size: str, given: ast.expr) -> bool:
    """Whether the attribute `kept` is what `call` returns at the constructor's size."""
    name = caches.own_attribute(kept)
    if not name or not isinstance(call, ast.Call) or not same(_only_size(call), given):
        return False
    build = caches.Build(site, [call])
    if not site.facts.callees.get(call) or not build.repeatable or build.stores:
        return False
    for read in build.reads:  # a layer or a parameter may have been trained since
        made = (mention.given for mention in caches.mentions(site, read) if mention.sets)
        if any(isinstance(value, ast.Call) and last_name(value)[:1].isupper() for value in made):
            return False
    first = caches.first_values(list(caches.mentions(site, name))) or []
    values = [value for mention in first for value in _values_given(mention)]
    # None, for an optional argument such as a mask, says that the layer has no use for it.
    optional = isinstance(site.parent(kept), (ast.Call, ast.keyword))
    values = [v for v in values if not (optional and getattr(v, "value", 0) is None)]
    return bool(values) and all(
        isinstance(value, ast.Call)
        and same(value.func, call.func)
        and last_name(_only_size(value) or value) == size
        for value in map(caches.unmoved, values)
    )


def _values_given(mention: caches.Mention) -> list[ast.AST | None]:
    """What a constructor sets an attribute to, by way of a variable that has no other use."""
    if not isinstance(mention.given, ast.Name):
        return [mention.given]
    others = (n for n in mention.facts.mentions(mention.given.id) if n is not mention.given)
    return [mention.facts.assigned(n) if isinstance(n.ctx, ast.Store) else n for n in others]


def _only_size(call: ast.Call) -> ast.expr | None:
    match call:
        case ast.Call(args=[ast.Starred(value=size) | size], keywords=[]):
            return size
    return None
