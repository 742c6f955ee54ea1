"""Resolve names across the files of a project."""

import ast
import functools
from collections.abc import Callable
from typing import Any

from exportable.codemod.analysis.modules import (
    Bound,
    Class,
    Function,
    Import,
    Module,
    Scope,
    last_name,
)
from exportable.codemod.analysis.paths import Paths
from exportable.codemod.analysis.values import (
    NOTHING,
    OTHER,
    Kind,
    Value,
    derived,
    join_all,
    reference,
    sequence,
)

#: Known by name and never followed, even if their source is at hand.
LIBRARIES = frozenset({"builtins", "einops", "exportable", "functools", "math", "numpy", "torch"})
#: Stands for an instance of a layer of `torch.nn` that returns one tensor.
LAYER = "torch.nn.<layer>"
_SIMPLE_LAYERS = tuple(
    f"torch.nn.{name}"
    for name in ("Conv", "Linear", "BatchNorm", "LayerNorm", "GroupNorm", "Embedding", "Upsample")
)


def literal(node: ast.Constant) -> Value:
    value = node.value
    if isinstance(value, (int, float)):
        return derived(Kind.NUMBER, type=type(value).__name__, nonnegative=value >= 0)
    return NOTHING if value is None else OTHER


class Names:
    """`load` gives the module at one of `paths`, or None if it can't be read."""

    def __init__(self, paths: Paths, load: Callable[[str], Module | None]) -> None:
        self.paths = paths
        self.load = load
        self._known: dict[tuple[Any, str], Value] = {}
        self._assigned: dict[Function, list[tuple[str, Value]]] = {}
        self._lineages: dict[Class, list[Class]] = {}

    def lookup(self, scope: Scope, name: str) -> Value:
        """What `name` means in `scope`, for a name that is not one of its own variables."""
        while scope.outer and name not in scope.names:
            scope = scope.outer
        if (found := self._known.get((scope, name))) is None:
            self._known[scope, name] = OTHER  # for circular definitions
            found = self._known[scope, name] = self._find(scope, name)
        return found

    def _find(self, scope: Scope, name: str) -> Value:
        if name not in scope.names:
            for star in reversed(scope.star_imports):
                for home in self._imported(scope.module, star).refs:
                    found = self.member(home, name) if isinstance(home, Module) else OTHER
                    if found.refs:
                        return found
            return _library(f"builtins.{name}")
        match entry := scope.names[name]:
            case Function() | Class():
                return reference(entry)
            case Import():
                return self._imported(scope.module, entry)
            case ast.expr():
                return self.constant(scope, entry)
        return OTHER

    def constant(self, scope: Scope, node: ast.expr) -> Value:
        """The code that an expression outside any `forward` refers to, or makes an instance of."""
        match node:
            case ast.Name():
                return self.lookup(scope, node.id)
            case ast.Lambda():
                return reference(scope.module.function(node, scope))
            case ast.Attribute():
                owners = self.constant(scope, node.value).refs
                return join_all(self.member(owner, node.attr) for owner in owners)
            case ast.IfExp():
                return join_all(self.constant(scope, arm) for arm in (node.body, node.orelse))
            case ast.List(elts=parts) | ast.Tuple(elts=parts):
                return sequence(join_all(self.constant(scope, part) for part in parts))
            case ast.ListComp():
                return sequence(self.constant(scope, node.elt))
            case ast.Call(args=[first, *_]) if last_name(node) in ("partial", "ModuleList"):
                plain = len(node.args) == 1
                return self.constant(scope, first) if plain else OTHER
            case ast.Call():
                return join_all(map(_instance, self.constant(scope, node.func).refs))
        return OTHER

    def member(self, owner: Any, name: str) -> Value:
        match owner:
            case str():
                return OTHER if owner == LAYER else _library(f"{owner}.{name}")
            case Module():
                found = self.lookup(owner.scope, name)
                if found.refs - {f"builtins.{name}"}:
                    return found
                parts = (*self.paths.parts[owner.path], name)
                return self._module_at(parts, owner, exact=True) or OTHER
            case Class():
                method = self.method(owner, name)
                if method is None:
                    return OTHER
                return reference(Bound(method) if "classmethod" in method.decorators else method)
        return OTHER

    def lineage(self, owner: Class) -> list[Class]:
        """`owner` and those of its ancestors whose source is at hand."""
        if owner not in self._lineages:
            self._lineages[owner] = [owner]
            bases = [r for base in owner.node.bases for r in self.constant(owner.scope, base).refs]
            found = [c for base in bases if isinstance(base, Class) for c in self.lineage(base)]
            self._lineages[owner] = list(dict.fromkeys([owner, *found]))
        return self._lineages[owner]

    def method(self, owner: Class, name: str, inherited: bool = False) -> Function | None:
        for relative in self.lineage(owner)[inherited:]:
            if name in relative.methods:
                return relative.methods[name]
        return None

    def constructed(self, owner: Class, name: str) -> Value:
        """What constructors put in `self.name`, as far as that is code or an instance."""
        if (owner, "") not in self._known:
            self._known[owner, ""] = OTHER
            for init in filter(None, (c.methods.get("__init__") for c in self.lineage(owner))):
                for attribute, value in self.assigned_by(init):
                    earlier = self._known.get((owner, attribute), value)
                    self._known[owner, attribute] = join_all([earlier, value])
        found = self._known.get((owner, name), OTHER)
        return found if found.refs or found.element().refs else OTHER

    def assigned_by(self, init: Function) -> list[tuple[str, Value]]:
        """What a constructor puts in each attribute. After this its tree is seldom needed."""
        if init not in self._assigned:
            pairs = init.assigned_to_self()
            self._assigned[init] = [(name, self.constant(init.scope, node)) for name, node in pairs]
            init.shelve()
        return self._assigned[init]

    def _imported(self, importer: Module, entry: Import) -> Value:
        parts = self.paths.named(importer.path, entry.module, entry.level)
        if not entry.level and parts[0] in LIBRARIES:
            return reference(".".join(filter(None, [entry.module, entry.name])))
        home = self._module_at(parts, importer, exact=bool(entry.level))
        if entry.name is None:
            return home or reference(entry.module)
        if home:
            found = join_all(self.member(module, entry.name) for module in home.refs)
            if found.refs:
                return found
        inside = self._module_at((*parts, entry.name), importer, exact=bool(entry.level))
        return inside or (OTHER if home else reference(f"{entry.module}.{entry.name}"))

    def _module_at(self, parts: tuple[str, ...], importer: Module, exact: bool) -> Value | None:
        path = self.paths.find(parts, importer.path, exact)
        module = self.load(path) if path else None
        return reference(module) if module else None


#: A library's name is met again and again, and each time gives the same object.
_library = functools.lru_cache(4096)(reference)


def _instance(of: Any) -> Value:
    if isinstance(of, Class):
        return of.instance
    if isinstance(of, str) and of.startswith(_SIMPLE_LAYERS):
        return _library(LAYER)
    return OTHER
