"""Follow values from each `forward` through the functions that it calls."""

import ast
import collections
from collections.abc import Iterable
from typing import Literal

from exportable.codemod.analysis.flow import Flow
from exportable.codemod.analysis.modules import Bound, Class, Function, Module
from exportable.codemod.analysis.names import Names
from exportable.codemod.analysis.values import NOTHING, Value, join, join_all, reference
from exportable.codemod.text import Source

#: Which axes of the inputs may vary.
Axes = Literal["all", "batch", "none"]

_MAX_CALL_DEPTH = 8
_MAX_VISITS = 12


class Project:
    def __init__(self, names: Names, axes: Axes = "all") -> None:
        self.names = names
        self.axes = axes
        self.subclasses: dict[Class, list[Class]] = collections.defaultdict(list)
        #: Files with a function that is nested too deeply to follow.
        self.too_deep: set[str] = set()
        self._waiting: dict[Function, None] = {}
        self._running: list[Function] = []
        self._visits: collections.Counter[Function] = collections.Counter()
        self._settled = False
        #: For each class that has had an attribute read, the methods of all its relatives.
        self._method_names: dict[Class, frozenset[str]] = {}
        self._stored_on: set[Class] = set()

    def add_class(self, owner: Class) -> None:
        """Make the overrides in `owner` reachable from the methods of its ancestors."""
        for ancestor in self.names.lineage(owner)[1:]:
            self.subclasses[ancestor].append(owner)

    def add_entry(self, function: Function) -> None:
        """Mark a function as one that is given a model's tensors."""
        function.entry = True
        self._waiting[function] = None

    def settle(self, spare: Iterable[Function] = ()) -> None:
        """Follow the entries. Each of `spare` becomes one too, unless a call shows what it gets."""
        for function in (None, *spare):
            if function and function.facts is None:
                self.add_entry(function)
            while self._waiting:
                self._analyse(next(iter(self._waiting)))
        self._settled = True

    def footprint(self) -> set[str]:
        """The files whose analysis bears on this one, or that this one bears on."""
        owners = {*self.subclasses, *self._method_names, *self._stored_on}
        owners.update(function.owner for function in self._visits if function.owner)
        classes = (relative for owner in owners for relative in self.names.lineage(owner))
        return {c.scope.module.path for c in classes} | {f.module.path for f in self._visits}

    def call(self, caller: Function, callee: Function, arguments: dict[str, Value]) -> Value:
        """Record a call, and say what it returns."""
        if self._settled:
            return callee.result
        callee.callers[caller] = None
        known = callee.arguments
        wider = {name: join(known.get(name, NOTHING), v.doubted()) for name, v in arguments.items()}
        if callee.facts is None or any(known.get(name) != v for name, v in wider.items()):
            known.update(wider)
            self._waiting[callee] = None
        shallow = callee not in self._running and len(self._running) < _MAX_CALL_DEPTH
        if callee in self._waiting and shallow:
            self._analyse(callee)
        return callee.result

    def attribute(self, reader: Function, owner: Class, name: str) -> Value:
        """`name` on an instance of `owner` or of a subclass."""
        heirs = self.subclasses.get(owner, ())
        if owner not in self._method_names:
            relatives = (r for c in (owner, *heirs) for r in self.names.lineage(c))
            self._method_names[owner] = frozenset().union(*(r.methods for r in relatives))
        if name in self._method_names[owner]:
            return self._method(reader, [owner, *heirs], name)
        stored = NOTHING
        for relative in (*self.names.lineage(owner), *heirs):
            if reader not in (readers := relative.readers.get(name, ())):
                relative.readers[name] = (*readers, reader)
            if name in relative.stored:
                stored = join(stored, relative.stored[name])
        return stored if stored.varies else join(self.names.constructed(owner, name), stored)

    def _method(self, reader: Function, family: list[Class], name: str) -> Value:
        methods = dict.fromkeys(filter(None, (self.names.method(c, name) for c in family)))
        found = []
        for method in methods:
            if method.decorators & {"property", "cached_property"}:
                found.append(self.call(reader, method, {}))
            else:
                found.append(reference(Bound(method) if method.is_method else method))
        return join_all(found)

    def store(self, owner: Class, name: str, value: Value) -> None:
        self._stored_on.add(owner)
        before = owner.stored.get(name, NOTHING)
        if not self._settled and (after := join(before, value.doubted())) != before:
            owner.stored[name] = after
            self._waiting.update(dict.fromkeys(owner.readers.get(name, ())))

    def revise(self, old: Module, source: Source) -> Module:
        """Analyse an edited file whose functions take and return what they did before."""
        new = Module(old.path, source)
        old.open_scopes()
        new.open_scopes()
        names = {function.name for function in _in_order(old)}
        kept = [function for function in _in_order(new) if function.name in names]
        for was, now in zip(_in_order(old), kept, strict=True):
            now.arguments, now.result = was.arguments, was.result
            now.entry, now.callers = was.entry, was.callers
            if was.owner and now.owner:
                now.owner.stored, now.owner.readers = was.owner.stored, was.owner.readers
                self.subclasses[now.owner] = self.subclasses[was.owner]
        for was, now in zip(_in_order(old), kept, strict=True):
            if was.facts:
                self._analyse(now)
        return new

    def _analyse(self, function: Function) -> None:
        self._waiting.pop(function, None)
        self._visits[function] += 1
        if function.scripted or self._visits[function] > _MAX_VISITS:
            return
        self._running.append(function)
        try:
            result = join(function.result, Flow(self, function).run())
        except RecursionError:
            function.facts = None
            self.too_deep.add(function.module.path)
            return
        finally:
            self._running.pop()
        if result != function.result and not self._settled:
            function.result = result
            asking = self._running[-1:]
            self._waiting.update({f: None for f in function.callers if f not in asking})


def _in_order(module: Module) -> list[Function]:
    """The module's `def`s, which no fix removes or reorders. One that a fix adds has a new name."""
    named = (f for node, f in module.functions.items() if not isinstance(node, ast.Lambda))
    return sorted(named, key=lambda function: function.line)
