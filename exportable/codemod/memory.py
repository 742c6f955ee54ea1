"""Fix the source of code that is already loaded, for `exportable.patched`. Touches no file."""

import ast
import contextlib
import warnings
from collections.abc import Collection, Mapping
from typing import NamedTuple

from exportable.codemod.analysis.modules import Function, Module
from exportable.codemod.analysis.names import Names
from exportable.codemod.analysis.paths import Paths
from exportable.codemod.analysis.project import Axes, Project
from exportable.codemod.fixer import fix_module
from exportable.codemod.flow.statements import convert
from exportable.codemod.rounds import MAX_CHARACTERS
from exportable.codemod.rule import Problem, SourceFinding
from exportable.codemod.rules import RULES
from exportable.codemod.text import Source

_MAX_ROUNDS = 3


class Fixed(NamedTuple):
    """A file's new syntax tree. It has the old line numbers, and needs no new globals."""

    tree: ast.Module
    findings: list[SourceFinding]


def fix_in_memory(
    texts: Mapping[str, str], entries: Collection[tuple[str, int]], axes: Axes
) -> dict[str, Fixed]:
    """The files that have fixes. `entries` are the file and first line of each `forward`."""
    sources = {path: Source(text) for path, text in texts.items() if len(text) <= MAX_CHARACTERS}
    rules = [rule for rule in RULES.values() if rule.in_memory]
    findings: dict[str, list[SourceFinding]] = {}
    imports: dict[str, list[str]] = {}
    trees: dict[str, ast.Module] = {}
    # A fix in one file can make one in another safe.
    for _ in range(_MAX_ROUNDS):
        project, modules = _analysed(sources, entries, axes)
        reached, changed = [module for module in modules if module.reached()], False
        for module in reached:
            with contextlib.suppress(RecursionError, SyntaxError):
                outcome = fix_module(project, module, rules, _wanted, in_memory=True)
                if outcome.fixed:
                    changed, path = True, module.path
                    sources[path], trees[path] = outcome.module.source, outcome.module.tree
                    findings.setdefault(path, []).extend(outcome.fixed)
                    imports.setdefault(path, []).extend(outcome.imports)
        if not changed or len(reached) == 1:
            break
    return {
        path: Fixed(_self_contained(tree, sources[path], imports[path]), findings[path])
        for path, tree in trees.items()
    }


def with_flow(
    texts: Mapping[str, str],
    fixed: dict[str, Fixed],
    functions: Collection[tuple[str, int]],
    parted: Collection[tuple[str, int]],
) -> set[tuple[str, int]]:
    """Convert the branches and loops of `functions` in `fixed`. Gives those that have changed."""
    changed = set()
    for path in {path for path, _ in functions}:
        with contextlib.suppress(RecursionError, SyntaxError, ValueError):
            with warnings.catch_warnings(action="ignore"):
                tree, findings = fixed.get(path) or Fixed(ast.parse(texts[path]), [])
            own = ({n for home, n in places if home == path} for places in (functions, parted))
            lines = convert(tree, *own)
            changed |= {(path, line) for line in lines}
            if lines:
                fixed[path] = Fixed(tree, findings)
    return changed


def _wanted(problem: Problem) -> bool:
    return problem.safe if problem.in_memory is None else problem.in_memory


def _analysed(
    sources: Mapping[str, Source], entries: Collection[tuple[str, int]], axes: Axes
) -> tuple[Project, list[Module]]:
    modules: dict[str, Module | None] = {}

    def load(path: str) -> Module | None:
        if path not in modules:
            modules[path] = None
            with contextlib.suppress(SyntaxError, ValueError, RecursionError):
                modules[path] = Module(path, sources[path])
        return modules[path]

    project = Project(Names(Paths(sources), load), axes)
    given = []
    for path in dict.fromkeys(path for path, _ in entries if path in sources):
        if module := load(path):
            lines = {line for home, line in entries if home == path}
            for function in _functions_at(module, lines):
                given.append(function)
                if function.name == "forward":
                    project.add_entry(function)
            for owner in module.classes:
                project.add_class(owner)
    project.settle(given)
    return project, [module for module in modules.values() if module]


def _functions_at(module: Module, lines: set[int]) -> list[Function]:
    def found() -> list[Function]:
        return [f for f in module.functions.values() if module.source.origin(f.line) in lines]

    if len(found()) < len(lines):  # some are nested, or lambdas
        module.open_scopes()
        for scope in [module.scope, *(f.scope for f in module.functions.values())][::-1]:
            for statement in scope.function.body if scope.function else module.tree.body:
                for node in ast.walk(statement):
                    if isinstance(node, ast.Lambda) and module.source.origin(node.lineno) in lines:
                        module.function(node, scope)
    return found()


def _self_contained(tree: ast.Module, source: Source, imports: list[str]) -> ast.Module:
    """`tree` with its old line numbers, and each name that a fix imported looked up in place."""
    homes = {}
    for words in map(str.split, imports):  # "import a as b", or "from a import b as c"
        homes[words[-1]] = f"{words[1]}.{words[3]}" if words[0] == "from" else words[1]

    class Inline(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            if node.id not in homes:
                return node
            lookup = ast.parse(f"__import__({homes[node.id]!r}, fromlist='_')", mode="eval").body
            for part in ast.walk(lookup):
                ast.copy_location(part, node)
            return lookup

    tree = Inline().visit(tree)
    for node in ast.walk(tree):
        if isinstance(getattr(node, "lineno", None), int):
            place = vars(node)
            first = source.origin(place["lineno"])
            # Columns are left out: a traceback would show them under the old text.
            last = max(first, source.origin(place["end_lineno"] or place["lineno"]))
            place.update(lineno=first, end_lineno=last, col_offset=-1, end_col_offset=-1)
    return tree
