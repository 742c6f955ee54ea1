"""What the analysis learned about one function."""

import ast
import functools
from typing import Any, NamedTuple

from exportable.codemod.analysis.modules import Function
from exportable.codemod.analysis.values import OTHER, Kind, Value
from exportable.digests.syntax import children

#: Among a variable's bindings if some path leaves it without one.
UNBOUND = ast.Pass()


class Variable(NamedTuple):
    value: Value
    #: The parameters and assignment targets that may have set it.
    bindings: frozenset[ast.AST]


Variables = dict[str, Variable]


def integer(node: ast.AST | None) -> int | None:
    """The value of an integer literal."""
    match node:
        case ast.Constant(value=int(value)) if not isinstance(value, bool):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(value))):
            return -value
    return None


class Facts:
    """Code that can't run during an export, such as `if self.training:`, has no entries here."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.values: dict[ast.AST, Value] = {}
        #: The variables as each statement starts.
        self.before: dict[ast.stmt, Variables] = {}
        #: For each name that is read, its bindings.
        self.bindings: dict[Any, frozenset[ast.AST]] = {}
        #: All that `bindings` has held, in order. Empty until a loop reads a name again.
        self._readings: list[tuple[Any, frozenset[ast.AST]]] = []
        #: Bindings that are used as only a tensor can be, and names tested with `isinstance`.
        self.tensors: set[ast.AST] = set()
        self.type_tested: set[str] = set()
        #: For each call, the functions it may run, each with the parameter that an argument fills.
        self.callees: dict[ast.Call, list[tuple[Function, dict[ast.AST, ast.arg]]]] = {}
        #: Everything that each variable ever holds, which is what a nested function may see.
        self.ever: dict[str, Value] = {}

    def note_read(self, name: ast.Name, bindings: frozenset[ast.AST]) -> None:
        if self._readings or self.bindings.get(name, bindings) != bindings:
            self._readings = self._readings or list(self.bindings.items())
            self._readings.append((name, bindings))
        self.bindings[name] = bindings

    def drop_indexes(self) -> None:
        """Free what only rules ask for. It is worked out again if they do."""
        vars(self).pop("reads", None)
        vars(self).pop("parents", None)

    @functools.cached_property
    def reads(self) -> dict[ast.AST, dict[ast.Name, None]]:
        """For each binding, the names that read it."""
        reads: dict[ast.AST, dict[ast.Name, None]] = {}
        for name, bindings in self._readings or self.bindings.items():
            for binding in bindings:
                reads.setdefault(binding, {})[name] = None
        return reads

    @functools.cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        parents: dict[ast.AST, ast.AST] = {}
        for statement in self.function.body:
            nodes: list[ast.AST] = [statement]
            for node in nodes:
                for child in children(node):
                    parents[child] = node
                    nodes.append(child)
        return parents | dict.fromkeys(self.function.body, self.function.node)

    def value(self, node: ast.AST | None) -> Value:
        return self.values.get(node, OTHER)  # type: ignore[arg-type]

    def qualified(self, node: ast.AST) -> str:
        """The library name that `node` refers to or calls, such as `numpy.ceil`, or ""."""
        return self.values.get(node.func if isinstance(node, ast.Call) else node, OTHER).qualified

    def is_tensor(self, node: ast.AST) -> bool:
        kind = self.value(node).kind
        if isinstance(node, ast.Name) and node.id in self.type_tested:
            bindings = self.bindings.get(node, ())
            return kind is Kind.TENSOR and not any(isinstance(b, ast.arg) for b in bindings)
        if kind is not Kind.INPUT:
            return kind is Kind.TENSOR
        match node:
            case ast.Name():
                return bool(self.bindings.get(node)) and self.bindings[node] <= self.tensors
            case ast.BinOp():
                return self.is_tensor(node.left) or self.is_tensor(node.right)
            case ast.Compare():
                return any(map(self.is_tensor, (node.left, *node.comparators)))
            case ast.Subscript():
                return self.is_tensor(node.value)
        return False

    def assigned(self, binding: ast.AST) -> ast.expr | None:
        """The expression that a plain assignment gives to `binding`."""
        match parent := self.parents.get(binding):
            case ast.Assign(targets=[_], value=value) | ast.AnnAssign(value=value):
                return value
            case ast.Tuple() | ast.List():
                whole = self.assigned(parent)
                if isinstance(whole, (ast.Tuple, ast.List)):
                    parts = (*whole.elts, *parent.elts)
                    if len(whole.elts) == len(parent.elts) and ast.Starred not in map(type, parts):
                        return dict(zip(parent.elts, whole.elts, strict=True)).get(binding)  # type: ignore[call-overload]
        return None

    def definition(self, node: ast.AST) -> ast.expr | None:
        """The expression that the name `node` stands for, if there is just one."""
        bindings = self.bindings.get(node, frozenset())
        return self.assigned(next(iter(bindings))) if len(bindings) == 1 else None

    def statement(self, node: ast.AST) -> ast.stmt:
        while not isinstance(node, ast.stmt):
            node = self.parents[node]
        return node

    def unchanged(self, node: ast.AST, at: ast.stmt) -> bool:
        """Whether each variable in `node` still holds the same thing when `at` starts."""
        variables = self.before[at]
        return all(
            name.id in variables and variables[name.id].bindings == self.bindings[name]
            for name in ast.walk(node)
            if isinstance(name, ast.Name) and name in self.bindings
        )

    def mentions(self, name: str) -> list[ast.Name]:
        """Every use of `name`, in dead code and nested functions too."""
        return [node for node in self.parents if isinstance(node, ast.Name) and node.id == name]
