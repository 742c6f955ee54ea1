"""What a rule sees of the code around a node, and its tools for writing edits."""

import ast
import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from exportable.codemod.analysis import proofs
from exportable.codemod.analysis.facts import Facts
from exportable.codemod.analysis.modules import Import, Module, Scope
from exportable.codemod.analysis.project import Project
from exportable.codemod.analysis.uses import Uses
from exportable.codemod.analysis.values import Value
from exportable.codemod.analysis.vocabulary import OPS
from exportable.codemod.text import Edit, Located, Source

# How tightly each form binds.
TEST, COMPARISON, BIT_OR, BIT_AND, SUM, PRODUCT, UNARY, POWER, ATOM = 0, 3, 4, 6, 8, 9, 10, 11, 12
OPERATORS: dict[type[ast.AST], tuple[str, int]] = {
    ast.BitOr: ("|", BIT_OR),
    ast.BitXor: ("^", 5),
    ast.BitAnd: ("&", BIT_AND),
    ast.LShift: ("<<", 7),
    ast.RShift: (">>", 7),
    ast.Add: ("+", SUM),
    ast.Sub: ("-", SUM),
    ast.Mult: ("*", PRODUCT),
    ast.MatMult: ("@", PRODUCT),
    ast.Div: ("/", PRODUCT),
    ast.FloorDiv: ("//", PRODUCT),
    ast.Mod: ("%", PRODUCT),
    ast.Pow: ("**", POWER),
}


def strength(node: ast.AST) -> int:
    match node:
        case ast.BinOp():
            return OPERATORS[type(node.op)][1]
        case ast.UnaryOp():
            return 2 if isinstance(node.op, ast.Not) else UNARY
        case ast.Compare():
            return COMPARISON
        case ast.BoolOp():
            return 1
        case ast.IfExp() | ast.Lambda():
            return TEST
        case ast.NamedExpr() | ast.Tuple() | ast.Yield() | ast.Await():
            return -1
    return ATOM


def argument(call: ast.Call, position: int, *names: str) -> ast.expr | None:
    """The argument at `position`, or the one given by any of `names`."""
    for keyword in call.keywords:
        if keyword.arg in names:
            return keyword.value
    plain = 0 <= position < len(call.args) and ast.Starred not in map(
        type, call.args[: position + 1]
    )
    return call.args[position] if plain else None


def same(a: ast.AST | None, b: ast.AST | None) -> bool:
    return a is not None and b is not None and ast.unparse(a) == ast.unparse(b)


class File:
    """A module being checked, and the names by which fixes refer to libraries in it."""

    def __init__(self, module: Module, project: Project, in_memory: bool) -> None:
        self.module = module
        self.names = project.names
        self.axes = project.axes
        self.in_memory = in_memory
        #: Import statements that edits may have come to need, by the name that each binds.
        self.imports: dict[str, str] = {}
        self._aliases: dict[str, str] = {}

    def uses(self, name: str) -> bool:
        """Whether `name` is an identifier here."""
        return any(found == name for found, _ in self._names(rf"{name}\b(?<!\w{name})"))

    def rebinds(self, name: str) -> bool:
        """Whether something other than an import binds `name`, anywhere in the file."""
        return (name, True) in self._names(rf"{name}\b(?<!\w{name})(?!\.)")

    @functools.cached_property
    def _as_parsed(self) -> Source:
        text = unicodedata.normalize("NFKC", self.module.source.text)
        return self.module.source if text == self.module.source.text else Source(text)

    def _names(self, pattern: str) -> Iterator[tuple[str, bool]]:
        """The identifiers on the lines where `pattern` is found, and whether each is bound."""
        source = self._as_parsed
        lines = [source.line_at(match.start()) for match in re.finditer(pattern, source.text)]
        for node in self.module.nodes_on(lines):
            match node:
                case ast.Name():
                    yield node.id, not isinstance(node.ctx, ast.Load)
                case ast.arg(arg=name) | ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                    yield name, True
                case ast.alias():
                    yield (node.asname or node.name).partition(".")[0], False

    def library(self, name: str) -> str:
        """How to spell the module `name`. The import is added if a fix uses it."""
        if name not in self._aliases:
            self._aliases[name] = self._imported(name) or self._import(name)
        return self._aliases[name]

    def _imported(self, name: str) -> str | None:
        package, _, last = name.rpartition(".")
        for node in self.module.tree.body:
            for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
                bound = (alias.asname or alias.name).partition(".")[0]
                entry = self.module.scope.names.get(bound)
                if entry in (Import(name), Import(package, last)) and not self.rebinds(bound):
                    return bound
        return None

    def _import(self, name: str) -> str:
        package, _, last = name.rpartition(".")
        alias = f"_{last}" if self.in_memory else last
        # By way of `import *`, or in an `__init__.py`, it could hide a module of the project.
        while self.uses(alias) or (package and self.names.paths.has_module(alias)):
            alias = f"export_{alias}" if package and alias == last else f"{alias}_"
        statement = f"from {package} import {last}" if package else f"import {last}"
        self.imports[alias] = statement if alias == last else f"{statement} as {alias}"
        return alias


class Site:
    """One function of a file. Rules that look at whole files get the module's top level as one."""

    def __init__(self, file: File, facts: Facts) -> None:
        self.file = file
        self.facts = facts
        self.source = file.module.source
        #: The text of nodes that a rule has made up.
        self.spellings: dict[ast.AST, str] = {}
        self._taken: set[str] = set()

    @property
    def ops(self) -> str:
        return self.file.library("exportable.ops")

    @property
    def torch(self) -> str:
        return self.file.library("torch")

    @functools.cached_property
    def may_be_scripted(self) -> bool:
        """Whether what a fix writes here has to compile in TorchScript."""
        return not self.file.in_memory and not proofs.never_scripted(self.facts)

    @property
    def while_tracing(self) -> str:
        """The test for a block that only a trace runs, and that TorchScript does not compile."""
        unscripted = f"not {self.torch}.jit.is_scripting() and " if self.may_be_scripted else ""
        return f"{unscripted}{self.ops}.is_tracing()"

    def is_for_tracing(self, node: ast.AST) -> bool:
        """Whether `node` is such a block."""
        match node:
            case ast.If(test=ast.BoolOp(ast.And(), [ast.UnaryOp(ast.Not(), first), last])):
                names = (self.called(first), self.called(last))
                return names == ("torch.jit.is_scripting", OPS + "is_tracing")
            case ast.If():
                return self.called(node.test) == OPS + "is_tracing" and not self.may_be_scripted
        return False

    def value(self, node: ast.AST | None) -> Value:
        return self.facts.value(node)

    def parent(self, node: ast.AST) -> ast.AST | None:
        return self.facts.parents.get(node)

    def scope_of(self, node: ast.AST) -> Scope:
        """The scope in which the names in `node` are looked up."""
        module, ancestor = self.file.module, self.parent(node)
        module.open_scopes()
        while ancestor is not None:
            if isinstance(ancestor, ast.FunctionDef) and ancestor in module.functions:
                return module.functions[ancestor].scope
            ancestor = self.parent(ancestor)
        return module.scope

    def called(self, node: ast.AST | None) -> str:
        """The library function that `node` calls, without the `builtins.` of a builtin."""
        name = self.facts.qualified(node) if isinstance(node, ast.Call) else ""
        return name.removeprefix("builtins.")

    def operator(self, node: ast.AST | None) -> tuple[str, ast.expr | None, int]:
        """For `torch.f(x, ...)` or `x.f(...)`: `f`, `x`, and the position of the next argument."""
        if not isinstance(node, ast.Call):
            return "", None, 0
        if (name := self.called(node)).startswith("torch."):
            return name.rpartition(".")[2], argument(node, 0, "input"), 1
        if isinstance(node.func, ast.Attribute) and not self.value(node.func.value).refs:
            return node.func.attr, node.func.value, 0
        return "", None, 0

    def fresh(self, name: str) -> str:
        """A variable name like `name` that is not in use."""
        candidates = (f"{name}_{n}" if n > 1 else name for n in range(1, 10_000))
        found = next(c for c in candidates if c not in self._taken and not self.file.uses(c))
        self._taken.add(found)
        return found

    def text(self, node: Located, at_least: int = TEST) -> str:
        """The source of `node`, in brackets if it binds less tightly than `at_least`."""
        text = self.spellings.get(node) or self.source.of(node)
        if isinstance(node, ast.Tuple) and _is_bracketed(text):
            return text
        broken = strength(node) < ATOM and "\n" in text
        return f"({text})" if strength(node) < at_least or broken else text

    def quote(self, node: Located) -> str:
        """The source of `node` for a message."""
        text = " ".join(self.source.of(node).split())
        return f"`{text if len(text) <= 60 else text[:57] + '...'}`"

    def replace(self, node: ast.expr, text: str, binds: int = ATOM) -> Edit:
        """Put `text`, which binds as tightly as `binds`, in place of `node`."""
        start, end = self.source.start(node), self.source.end(node)
        before, after = self.source.text[start - 1 : start], self.source.text[end : end + 1]
        if binds < self._needed(node) and (before, after) != ("(", ")"):
            text = f"({text})"
        # As in `return-(-h // 2)`.
        return Edit(start, end, " " * before.isalnum() + text + " " * after.isalnum())

    def wrap(self, node: ast.expr, opening: str, closing: str = ")") -> list[Edit]:
        start, end = self.source.start(node), self.source.end(node)
        space = " " * self.source.text[start - 1 : start].isalnum()
        return [Edit(start, start, space + opening), Edit(end, end, closing)]

    def guarded(self, test: ast.expr, outcome: bool) -> list[Edit]:
        """Give `test` this outcome while tracing, without evaluating it."""
        tracing = f"{self.ops}.is_tracing()"
        guard, binds = (f"{tracing} or ", 1) if outcome else (f"not {tracing} and ", 2)
        inner = strength(test) < binds
        outer = outcome and isinstance(getattr(self.parent(test), "op", None), ast.And)
        outer = outer and not self.in_brackets(test)
        return self.wrap(test, "(" * outer + guard + "(" * inner, ")" * (inner + outer))

    def in_brackets(self, node: ast.expr) -> bool:
        text = self.source.text
        before, after = self.source.start(node), self.source.end(node)
        return text[max(before - 200, 0) : before].rstrip().endswith("(") and (
            text[after : after + 200].lstrip().startswith(")")
        )

    def add_arguments(self, call: ast.Call, text: str) -> Edit:
        """Put `text`, which starts with a comma, after the last argument and its brackets."""
        end = max([*map(self.source.end, call.args), *map(self.source.end, call.keywords)])
        closing = re.compile(r"(\s*(#.*\s*)*\))*")
        found = closing.match(self.source.text, end, self.source.end(call) - 1)
        assert found is not None
        return Edit(found.end(), found.end(), text)

    def call_through(self, call: ast.Call, helper: str) -> list[Edit]:
        """Turn `f(args)` into `helper(f, args)`."""
        start, end = self.source.start(call), self.source.end(call.func)
        bracket = self.source.text.index("(", end) + 1
        edits = [Edit(start, bracket, f"{helper}({self.text(call.func)}, ")]
        if call.args and self.source.start(call.args[0]) < bracket:  # a bare generator
            edits = [Edit(start, end, f"{helper}({self.text(call.func)}, ")]
            edits.append(Edit(self.source.end(call), self.source.end(call), ")"))
        return edits

    def settled(self, found: Uses, edits: Sequence[Edit]) -> list[Edit]:
        """`edits`, and those that spell out each `n += 1` that a newly traced value reaches."""
        return [*self.spelled_out(found), *edits] if edits else []

    def spelled_out(self, found: Uses) -> list[Edit]:
        result = []
        for node in found.augmented:
            symbol, binds = OPERATORS[type(node.op)]
            end, start = self.source.end(node.target), self.source.start(node.value)
            sign = re.compile(re.escape(symbol) + r"=[ \t]*").search(self.source.text, end, start)
            assert sign is not None
            bare = strength(node.value) <= binds and "(" not in self.source.text[sign.end() : start]
            text = f"= {self.text(node.target)} {symbol} {'(' * bare}"
            result.append(Edit(sign.start(), sign.end(), text))
            result += [Edit(self.source.end(node), self.source.end(node), ")")] * bare
        return result

    def _needed(self, node: ast.expr) -> int:
        match parent := self.parent(node):
            case ast.BinOp():
                binds = strength(parent)
                return binds + ((node is parent.right) != (binds == POWER))
            case ast.UnaryOp() | ast.Compare() | ast.BoolOp() | ast.IfExp():
                return strength(parent) + 1
            case ast.Attribute() | ast.Starred():
                return ATOM
            case ast.Subscript(value=owner) | ast.Call(func=owner) if owner is node:
                return ATOM
        return TEST


def _is_bracketed(text: str) -> bool:
    """Whether the source of a tuple includes its brackets, unlike `(a), (b)`."""
    if not (text.startswith("(") and text.endswith(")")):
        return False
    try:
        return isinstance(ast.parse(f"{text}.x", mode="eval").body, ast.Attribute)
    except SyntaxError:
        return False
