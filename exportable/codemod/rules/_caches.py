"""Show that what a module keeps is a cache: that building it anew would give what it holds."""

import ast
import copy
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from exportable.codemod.analysis import proofs
from exportable.codemod.analysis.facts import Facts, integer
from exportable.codemod.analysis.modules import Function, last_name
from exportable.codemod.analysis.names import LAYER
from exportable.codemod.analysis.vocabulary import ELEMENTWISE, MESSAGES
from exportable.codemod.site import Site, argument

_SETTERS = ("register_buffer", "register_parameter", "setattr")
_KEYS = (ast.Name, ast.Attribute)
_MOVES = ("contiguous", "cpu", "cuda", "to", "type_as")
#: What these make of the start of a longer table is the start of what they make of all of it.
_KEEP_THE_START = ELEMENTWISE - {"flip", "log_softmax", "normalize", "softmax"} | {
    *("bool", "cumprod", "double", "einsum", "expand", "half", "long", "masked_fill", "meshgrid"),
    *("masked_fill_", "outer", "permute", "polar", "stack", "t", "transpose", "tril", "triu"),
    *("tril_", "triu_", "type", "unsqueeze", "where", *_MOVES, *_SETTERS),
}


def own_attribute(node: ast.AST | None) -> str | None:
    """The `name` of `self.name`, or of `getattr(self, "name")` and its like."""
    match node:
        case ast.Attribute(value=ast.Name(id="self")):
            return node.attr
        case (
            ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [ast.Name("self"), name, *_])
            | ast.Call(ast.Attribute(ast.Name("self"), "register_buffer"), [name, *_])
            | ast.Call(ast.Attribute(ast.Name("self"), "register_parameter"), [name, *_])
        ) if isinstance(name, ast.Constant):
            return str(name.value)
    return None


def attributes_in(node: ast.AST) -> set[str]:
    return set(filter(None, map(own_attribute, ast.walk(node))))


class Mention(NamedTuple):
    facts: Facts
    node: ast.AST

    @property
    def target(self) -> ast.AST:
        """The attribute, or `self.grids[level]` if it holds one cache for each level or key."""
        match parent := self.facts.parents.get(self.node):
            case ast.Subscript(self.node, ast.Name() | ast.Tuple() as key, ast.Store()):
                plain = all(isinstance(part, _KEYS) for part in getattr(key, "elts", ()))
                return parent if plain else self.node
        return self.node

    @property
    def sets(self) -> bool:
        if isinstance(self.node, ast.Call):
            return last_name(self.node) in _SETTERS
        return not isinstance(getattr(self.target, "ctx", None), ast.Load)

    @property
    def given(self) -> ast.expr | None:
        """What the attribute is set to here, if that is plain to see."""
        if isinstance(self.node, ast.Call):
            return argument(self.node, 1 + (last_name(self.node) == "setattr"), "tensor")
        parent = self.facts.parents.get(self.target)
        if isinstance(parent, ast.Assign):
            return parent.value
        whole = self.facts.assigned(parent) if isinstance(parent, ast.Tuple) else None
        return self.facts.assigned(self.target) or whole


def mentions(site: Site, name: str) -> Iterator[Mention]:
    """Of `self.name`, in the function's class, its ancestors, and its subclasses in this file."""
    owner, names = site.facts.function.owner, site.file.names
    heirs = [c for c in site.file.module.classes if owner in names.lineage(c)]
    classes = {c.node.name: c for c in (*(names.lineage(owner) if owner else ()), *heirs)}
    for method in (method for c in classes.values() for method in c.methods.values()):
        source = method.module.source
        if name in source.of(method.node):
            facts = method.facts or Facts(method)
            yield from (Mention(facts, n) for n in facts.parents if own_attribute(n) == name)


class Build:
    """The code that builds a cache, with the functions that it calls."""

    def __init__(self, site: Site, body: Sequence[ast.AST]) -> None:
        self.site = site
        self.parts: list[Mention] = []
        self.stores: dict[str, list[Mention]] = {}
        self.reads: set[str] = set()
        #: It gives the same each time, from sizes and settings alone, and does nothing else.
        self.repeatable = True
        self._entered: set[Function] = set()
        for node in body:
            self._visit(site.facts, node)
        # Positions, since a method of an edited file has both an old tree and a new one.
        self._places = {_place(part) for part in self.parts}

    def holds(self, mention: Mention) -> bool:
        return _place(mention) in self._places

    def _visit(self, facts: Facts, node: ast.AST) -> None:
        children = list(ast.iter_child_nodes(node))
        for child in children[::-1] if isinstance(node, (ast.Assign, ast.AnnAssign)) else children:
            self._visit(facts, child)
        self.parts.append(mention := Mention(facts, node))
        parent = facts.parents.get(node)
        if name := own_attribute(node):
            if mention.sets:
                self.stores.setdefault(name, []).append(mention)
                from_values = mention.given is None or facts.value(mention.given).data
                self.repeatable &= not from_values and not (
                    name in self.reads and _is_used(self, name)
                )
            elif name not in self.stores:
                self.reads.add(name)
        elif isinstance(node, ast.Call):
            self._call(facts, node)
        elif isinstance(node, ast.Attribute):
            self.repeatable &= isinstance(node.ctx, ast.Load)
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            self.repeatable &= not facts.value(getattr(parent, "value", None)).data
        elif isinstance(node, (ast.Global, ast.Nonlocal, ast.NamedExpr, ast.Yield)):
            self.repeatable = False

    def _call(self, facts: Facts, call: ast.Call) -> None:
        name = facts.qualified(call)
        if proofs.is_random(facts, call) or last_name(call) in ("Parameter", "next"):
            self.repeatable = False
        elif callees := facts.callees.get(call):
            for function, _ in callees:
                self.repeatable &= function.facts is not None
                if function.facts and function not in self._entered:
                    self._entered.add(function)
                    for statement in function.body:
                        self._visit(function.facts, statement)
        elif last_name(call) not in MESSAGES and name != LAYER:
            is_method = isinstance(call.func, ast.Attribute) and not name
            known = name.partition(".")[0] in ("builtins", "einops", "exportable", "math", "numpy")
            self.repeatable &= is_method or known or name.startswith("torch.")
            if is_method and last_name(call).endswith("_"):
                self.repeatable &= not own_attribute(getattr(call.func, "value", None))
            if last_name(call) in ("append", "extend", "pop", "update"):
                self.repeatable &= not own_attribute(getattr(call.func, "value", None))

    def outside(self, name: str, test: ast.expr) -> list[Mention]:
        """The other mentions of an attribute."""
        tested = set(ast.walk(test))
        return [m for m in mentions(self.site, name) if not self.holds(m) and m.node not in tested]

    def starts_with_shorter(self) -> bool:
        """Whether a longer table starts with a shorter one: the size only says how long it is."""
        for facts, node in self.parts:
            value, parent = facts.value(node), facts.parents.get(node)
            if not isinstance(node, ast.expr) or isinstance(getattr(node, "ctx", 0), ast.Store):
                continue
            if value.varying_number and not _is_length(facts, node, parent):
                return False
            if isinstance(node, ast.Call) and value.tensorlike and value.size:
                name = last_name(node)
                joins = name == "cat" and integer(argument(node, 1, "dim")) in (-1, 1)
                known = joins or name in _KEEP_THE_START or facts.callees.get(node)
                if not (known or name in ("arange", "empty", "full", "ones", "zeros")):
                    return False
            if isinstance(node, ast.Subscript) and facts.value(node.value).tensorlike:
                signs = (getattr(part, "op", None) for part in ast.walk(node.slice))
                if facts.value(node.value).size and ast.USub in map(type, signs):
                    return False
        return True


def _place(mention: Mention) -> tuple[object, ...]:
    node = mention.node
    line = getattr(node, "lineno", None)
    function = mention.facts.function
    return function.module.path, function.name, line, getattr(node, "col_offset", None)


def _is_used(build: Build, name: str) -> bool:
    """Whether the old contents of an attribute go into the new. Its device and dtype may."""
    return any(
        own_attribute(part.node) == name
        and not part.sets
        and getattr(part.facts.parents.get(part.node), "attr", "") not in ("device", "dtype")
        for part in build.parts
    )


def _is_length(facts: Facts, node: ast.expr, parent: ast.AST | None) -> bool:
    match parent:
        case ast.Tuple() | ast.List() | ast.keyword():
            outer = facts.parents.get(parent)
            return isinstance(outer, ast.Assign) or _is_length(facts, node, outer)
        case ast.BinOp(op=ast.Add() | ast.Mult()):
            return facts.value(parent).varying_number and facts.value(parent).integral
        case ast.Call() if last_name(parent) == "arange":
            return node in parent.args[:2] and (len(parent.args) == 1 or node is parent.args[1])
        case ast.Call():
            makers = ("empty", "int", "max", "maximum", "ones", "zeros")
            filled = last_name(parent) == "full" and node is not argument(parent, 1, "fill_value")
            return bool(last_name(parent) in makers or filled or facts.callees.get(parent))
    return isinstance(parent, ast.Assign)


def is_placeholder(node: ast.AST | None) -> bool:
    """Whether this is what a cache is given before its first use, which fits no size."""
    match node:
        case ast.Constant(value=None) | ast.Dict(keys=[]):
            return True
        case ast.Tuple() | ast.List():
            return all(map(is_placeholder, node.elts))
        case ast.Call() if last_name(node) in ("dict", "OrderedDict", "Tensor") and not node.args:
            return not node.keywords
        case ast.ListComp(elt=item) | ast.BinOp(ast.List([item]), ast.Mult()):
            return is_placeholder(item)
        case ast.Call(args=[first, *rest]) if last_name(node) in ("empty", "zeros"):
            return integer(first) == 0 or (integer(first) == 1 and not rest)
        case ast.Call(args=[ast.List(elts=[])]):
            return last_name(node) in ("tensor", "Size")
    return integer(node) in (0, -1)


def first_values(others: list[Mention]) -> list[Mention] | None:
    """Where a constructor sets the attribute. None if something else changes it."""
    found = []
    for mention in others:
        if not mention.sets:
            if proofs.is_written(mention.facts, mention.node):
                return None
        elif mention.facts.function.name == "__init__" and mention.given is not None:
            found.append(mention)
        else:
            moved = own_attribute(unmoved(mention.given)) == own_attribute(mention.node)
            if not (moved or is_placeholder(mention.given)):
                return None
    return found


def unmoved(node: ast.AST | None) -> ast.AST | None:
    """`x` of `x.to(device)`."""
    while isinstance(node, ast.Call) and last_name(node) in _MOVES:
        node = getattr(node.func, "value", None)
    return node


def first_built(mention: Mention) -> list[ast.expr]:
    """What a constructor may put in an attribute, through its variables, choices and moves."""
    function = mention.facts.function.node

    def sources(node: ast.AST | None, depth: int) -> list[Any]:
        node = unmoved(node)
        if isinstance(node, ast.IfExp):
            return [*sources(node.body, depth), *sources(node.orelse, depth)]
        if depth and isinstance(node, ast.Name):
            uses = [n for n in ast.walk(function) if getattr(n, "id", None) == node.id]
            set_at = [n for n in uses if not isinstance(getattr(n, "ctx", None), ast.Load)]
            moved_only = all(_only_passed_on(mention.facts, n) for n in uses if n not in set_at)
            parent = mention.facts.parents.get(set_at[0]) if len(set_at) == 1 else None
            if moved_only and isinstance(parent, ast.Assign):
                return sources(parent.value, depth - 1)
        return [node]

    return sources(mention.given, 2)


def _only_passed_on(facts: Facts, node: ast.AST) -> bool:
    parent = facts.parents[node]
    if isinstance(parent, ast.Attribute):
        return parent.attr in _MOVES
    return isinstance(parent, (ast.Assign, ast.IfExp)) or last_name(parent) in _SETTERS


def built_alike(facts: Facts, new: ast.AST | None, first: ast.AST | None) -> bool:
    """Whether the constructor's expression is the one in `forward`, but for the sizes in it."""
    new, first = unmoved(new), unmoved(first)
    if facts.value(new).varying_numbers:
        return True
    if new is not None and (made := facts.definition(new)):
        return built_alike(facts, made, first)
    match facts.callees.get(new) if isinstance(new, ast.Call) else None:
        case [(Function(body=[ast.Return(value=made)], facts=Facts() as inner), _)]:
            if inner is not facts and built_alike(inner, made, first):
                return True
    if isinstance(new, (ast.Name, ast.Attribute)) and isinstance(first, (ast.Name, ast.Attribute)):
        return last_name(new) == last_name(first) and (
            not isinstance(getattr(new, "value", None), ast.Call)
            or built_alike(facts, getattr(new, "value", None), getattr(first, "value", None))
        )
    if new is None or first is None or type(new) is not type(first):
        return False
    if isinstance(new, ast.Constant) or isinstance(first, ast.Constant):
        return ast.dump(new) == ast.dump(first)
    ours, theirs = (
        [c for c in ast.iter_child_nodes(n) if getattr(c, "arg", "") not in ("device", "dtype")]
        for n in (new, first)
    )
    return len(ours) == len(theirs) and all(
        built_alike(facts, a, b) for a, b in zip(ours, theirs, strict=True)
    )


def spelling(facts: Facts, node: ast.expr) -> str:
    """The text of `node`, with each variable that has one definition written out."""

    def expanded(part: ast.AST, depth: int) -> ast.AST:
        if depth and (made := facts.definition(part)):
            return expanded(made, depth - 1)
        result = copy.copy(part)
        for field, child in ast.iter_fields(part):
            if isinstance(child, ast.AST):
                setattr(result, field, expanded(child, depth))
        return result

    return re.sub(r"\.size\((-?\d)\)", r".shape[\1]", ast.unparse(expanded(node, 3)))
