"""The functions, classes and imports of one file."""

import ast
import bisect
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from exportable.codemod.analysis import shelf
from exportable.codemod.analysis.values import NOTHING, Value, reference
from exportable.codemod.text import Source
from exportable.digests.syntax import children, walk

if TYPE_CHECKING:
    from exportable.codemod.analysis.facts import Facts

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

#: The statements that hold others of the same scope.
_COMPOUND = frozenset({
    ast.If, ast.For, ast.AsyncFor, ast.While, ast.With, ast.AsyncWith, ast.Try, ast.TryStar,
    ast.Match,
})  # fmt: skip
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")


def last_name(node: ast.AST) -> str:
    """`c` of `a.b.c`, of `c`, or of a call to either."""
    if isinstance(node, ast.Call):
        node = node.func
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def first_line(node: Any) -> int:
    """With its decorators, as in `co_firstlineno`."""
    line: int = (getattr(node, "decorator_list", None) or [node])[0].lineno
    return line


def statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Every statement of one scope."""
    for node in body:
        yield node
        if type(node) in _COMPOUND:
            for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for field in ("body", "orelse", "finalbody"):
                    yield from statements(getattr(part, field, []))


@functools.lru_cache(256)
def _shared_set(*names: str) -> frozenset[str]:
    return frozenset(names)


class Function:
    """A function, and what its callers have been seen to give it and get from it."""

    def __init__(self, node: Definition, scope: "Scope", owner: "Class | None" = None) -> None:
        self._node = node
        self.module = scope.module
        self.outer = scope
        self.owner = owner
        self.name: str = getattr(node, "name", "<lambda>")
        self.decorators = _shared_set(*map(last_name, getattr(node, "decorator_list", ())))
        self.line = first_line(node)
        self.arguments: dict[str, Value] = {}
        self.result = NOTHING
        self.entry = False
        self.facts: Facts | None = None
        self.callers: dict[Function, None] = {}

    @property
    def node(self) -> Definition:
        self.module.fill(self._node)
        return self._node

    def shelve(self) -> None:
        """Free its tree until that is next needed, unless the analysis refers to its nodes."""
        in_use = self.facts or self.callers
        if self.module.lean and not in_use and isinstance(self._node, ast.FunctionDef):
            shelf.shelve(self._node, self.module.source)
            vars(self).pop("body", None)

    @functools.cached_property
    def body(self) -> list[ast.stmt]:
        if isinstance(self.node, ast.Lambda):
            return [ast.copy_location(ast.Return(self.node.body), self.node.body)]
        return self.node.body

    @functools.cached_property
    def scope(self) -> "Scope":
        return Scope(self.module, self.body, self.outer, self)

    def assigned_to_self(self) -> list[tuple[str, ast.expr]]:
        """The name and the value of each `self.name = value`."""
        found = []
        nodes: list[ast.AST] = list(self.body)
        for node in nodes:
            match node:
                case ast.Assign(targets=[ast.Attribute(ast.Name("self"), name)]):
                    found.append((name, node.value))
                case ast.Assign() | ast.Expr():
                    pass
                case _:
                    nodes += (inner for field in _BLOCKS for inner in getattr(node, field, ()))
        return found

    @property
    def positional(self) -> list[ast.arg]:
        return [*self.node.args.posonlyargs, *self.node.args.args]

    @property
    def is_method(self) -> bool:
        return self.owner is not None and "staticmethod" not in self.decorators

    @property
    def scripted(self) -> bool:
        return any(name.lstrip("_").startswith("script") for name in self.decorators)


class Class:
    def __init__(self, node: ast.ClassDef, scope: "Scope") -> None:
        self.node = node
        self.scope = scope
        self.methods: dict[str, Function] = {}
        for child in statements(node.body):
            if isinstance(child, ast.FunctionDef):
                method = scope.module.functions[child] = Function(child, scope, self)
                if "setter" not in method.decorators:
                    self.methods[child.name] = method
        #: What reachable code stores on instances, and the functions that read it.
        self.stored: dict[str, Value] = {}
        self.readers: dict[str, tuple[Function, ...]] = {}

    @functools.cached_property
    def instance(self) -> Value:
        return reference(Instance(self))


class Instance(NamedTuple):
    of: Class


class Bound(NamedTuple):
    """A method with its first argument filled in."""

    function: Function


class Import(NamedTuple):
    module: str
    name: str | None = None
    level: int = 0


class Scope:
    """The names that a module or a function binds."""

    def __init__(
        self,
        module: "Module",
        body: list[ast.stmt],
        outer: "Scope | None" = None,
        function: Function | None = None,
    ) -> None:
        self.module = module
        self.outer = outer
        self.function = function
        #: A definition, an import, the expression assigned, or None if it is something else.
        self.names: dict[str, Any] = {}
        self.star_imports: list[Import] = []
        if function:
            given = function.node.args
            parameters = (*function.positional, given.vararg, *given.kwonlyargs, given.kwarg)
            self.names.update({node.arg: None for node in parameters if node})
        for node in statements(body):
            self._add(node)

    def _add(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                # `except ImportError: np = None` does not hide the import.
                if not (isinstance(value, ast.Constant) and name in self.names):
                    self.names[name] = value
            case ast.Assign(targets=[ast.Attribute(ast.Name())]):
                pass
            case ast.Assign() | ast.AnnAssign() | ast.For():
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    for part in walk(target):
                        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                            self.names[part.id] = None
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.names[node.name] = self.module.functions[node] = Function(node, self)
            case ast.ClassDef():
                self.names[node.name] = Class(node, self)
                self.module.classes.append(self.names[node.name])
            case ast.Import():
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    self.names[alias.asname or top] = Import(alias.name if alias.asname else top)
            case ast.ImportFrom():
                for alias in node.names:
                    found = Import(node.module or "", alias.name, node.level)
                    if alias.name == "*":
                        self.star_imports.append(found._replace(name=None))
                    else:
                        self.names[alias.asname or alias.name] = found


class Module:
    """If it is `lean`, most statements in `tree` are empty until asked for. See `shelf`."""

    def __init__(
        self, path: str, source: Source, tree: ast.Module | None = None, lean: bool = False
    ) -> None:
        self.lean = lean
        self.path = path
        self.source = source
        self.tree = tree or shelf.parse(source.text, path)
        #: Those of the scopes opened so far.
        self.functions: dict[Definition, Function] = {}
        self.classes: list[Class] = []
        self.scope = Scope(self, self.tree.body)
        if lean and tree is None:
            self._make_lean()

    def _make_lean(self) -> None:
        annotations: dict[str, ast.expr] = {}
        models = (owner.methods for owner in self.classes if "forward" in owner.methods)
        constructors = {methods["__init__"].node for methods in models if "__init__" in methods}
        for node in self._shelvable():
            if isinstance(node, ast.FunctionDef) and node.name == "forward":
                shelf.share_annotations(node, self.source, annotations)
            elif node not in constructors:  # which are shelved once they have been read
                shelf.shelve(node, self.source)

    def _shelvable(self) -> list[ast.stmt]:
        members = (node for owner in self.classes for node in owner.node.body)
        nodes = dict.fromkeys([*self.functions, *members])
        return [node for node in nodes if isinstance(node, ast.stmt)]

    def fill(self, node: Any) -> None:
        """Give `node` its contents back, if it has been emptied."""
        if shelf.is_shelved(node):
            shelf.restore(node, self.source)

    def fill_all(self) -> None:
        for node in self._shelvable():
            self.fill(node)

    def open_scopes(self) -> None:
        """Index the functions and classes that are defined inside functions and classes."""
        done = classes = 0
        while done < len(self.functions) or classes < len(self.classes):
            for owner in self.classes[classes:]:
                classes += 1
                inner = [node for node in owner.node.body if isinstance(node, ast.ClassDef)]
                self.classes += [Class(node, owner.scope) for node in inner]
            for node, function in list(self.functions.items())[done:]:
                done += 1
                if not shelf.is_shelved(node):  # or it defines nothing
                    _ = function.scope

    def function(self, node: ast.Lambda, scope: Scope) -> Function:
        if node not in self.functions:
            self.functions[node] = Function(node, scope)
        return self.functions[node]

    def nodes_on(self, lines: Sequence[int]) -> Iterator[ast.AST]:
        """At least the nodes that cover one of `lines`, which are in order."""
        nodes: list[ast.AST] = [self.tree]
        for node in nodes:
            self.fill(node)
            yield node
            for child in children(node):
                if last := getattr(child, "end_lineno", None):
                    first = bisect.bisect_left(lines, first_line(child))
                    if first == len(lines) or lines[first] > last:
                        continue
                nodes.append(child)

    def release(self) -> None:
        """Make it unusable. That frees its memory far sooner than a search for cycles would."""
        for part in (*self.functions.values(), *self.classes, self.scope, self):
            if isinstance(part, Function) and "scope" in vars(part):
                vars(part.scope).clear()
            vars(part).clear()

    def reached(self) -> list[Function]:
        return [function for function in self.functions.values() if function.facts]
