"""Run rules over one analysed file, and apply their fixes until none is left."""

import ast
import contextlib
import dataclasses
import functools
import io
import re
import tokenize
import warnings
from collections.abc import Callable, Iterator, Sequence

from exportable.codemod import layout
from exportable.codemod.analysis.facts import Facts
from exportable.codemod.analysis.modules import Function, Module, last_name
from exportable.codemod.analysis.project import Project
from exportable.codemod.analysis.shelf import parse
from exportable.codemod.imports import add_import
from exportable.codemod.rule import Problem, Rule, SourceFinding
from exportable.codemod.site import File, Site
from exportable.codemod.text import Edit, Source

_MAX_PASSES = 30
_SUPPRESSION = re.compile(r"#\s*exportable:\s*ignore\b(?:\[([^\]]*)\])?")


@dataclasses.dataclass
class Outcome:
    module: Module
    #: Located in the new text.
    remaining: list[SourceFinding]
    #: With the line numbers of the old text.
    fixed: list[SourceFinding]
    #: The import statements that were added.
    imports: list[str]


def fix_module(
    project: Project,
    module: Module,
    rules: Sequence[Rule],
    wanted: Callable[[Problem], bool],
    in_memory: bool = False,
) -> Outcome:
    """Apply each fix that is `wanted`. Raises SyntaxError if the result would not compile."""
    fixed: list[SourceFinding] = []
    imports: list[str] = []
    original = module.source
    for passes_left in reversed(range(_MAX_PASSES)):
        file, source = File(module, project, in_memory), module.source
        found = list(_problems(file, rules))
        offers = [(rule, problem) for rule, problem in found if problem.edits and wanted(problem)]
        chosen = _compatible(offers if passes_left else [])
        if not chosen:
            break
        try:
            module = _revised(project, file, [problem for _, problem in chosen], imports)
        except SyntaxError:  # one fix that does not fit its place must not cost the file the others
            broken = [problem for _, problem in offers if not _parses(source, problem)]
            found = [(r, dataclasses.replace(p, edits=()) if p in broken else p) for r, p in found]
            if not (chosen := _compatible([pair for pair in offers if pair[1] not in broken])):
                break
            module = _revised(project, file, [problem for _, problem in chosen], imports)
        for rule, problem in chosen:
            finding = _finding(file.module, rule, problem)
            line, end_line = source.origin(problem.node.lineno), source.origin(finding.end_line)
            fixed.append(dataclasses.replace(finding, line=line, end_line=max(line, end_line)))
    if fixed and not in_memory:
        if (tidy := layout.tidied(original, module.source)).text != module.source.text:
            module = project.revise(module, tidy)
            found = list(_problems(File(module, project, in_memory), rules))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(module.tree, module.path, "exec", dont_inherit=True)
    remaining = [_finding(module, rule, problem) for rule, problem in found if not problem.silent]
    return Outcome(module, sorted(remaining, key=_place), sorted(fixed, key=_place), imports)


def _compatible(offers: list[tuple[Rule, Problem]]) -> list[tuple[Rule, Problem]]:
    """What clashes with an earlier fix is left out, to be found again in the next pass."""
    chosen, edits = [], list[Edit]()
    for rule, problem in sorted(offers, key=lambda offer: offer[1].bypasses is None):
        claimed = [*problem.edits, *filter(None, [problem.bypasses])]
        if not any(a.touches(b) for a in claimed for b in edits):
            chosen.append((rule, problem))
            edits += claimed
    return chosen


def _revised(project: Project, file: File, problems: list[Problem], imports: list[str]) -> Module:
    module = file.module
    edits = [edit for problem in problems for edit in problem.edits]
    if not file.in_memory:
        edits[:0] = [e for p in problems for e in layout.rescued_comments(module, p.edits)]
    needed = [
        statement
        for alias, statement in sorted(file.imports.items(), key=lambda item: item[1])
        if any(re.search(rf"(?<![\w.]){alias}\.", edit.text) for edit in edits)
    ]
    edits[:0] = [add_import(module, statement) for statement in reversed(needed)]
    revised = project.revise(module, module.source.edited(edits))
    imports += needed
    return revised


def _parses(source: Source, problem: Problem) -> bool:
    try:
        parse(source.edited(problem.edits).text, "<fixed>")
    except SyntaxError:
        return False
    return True


def _place(finding: SourceFinding) -> tuple[int, int, str]:
    return finding.line or 0, finding.column, finding.code


def _problems(file: File, rules: Sequence[Rule]) -> Iterator[tuple[Rule, Problem]]:
    """Each rule's problems. Of the rules that find fault with one node, only the first speaks."""
    module = file.module
    suppressed = suppressions(module.source)
    reached = sorted(module.reached(), key=lambda function: function.line)
    work = [
        (f.facts, [f.node, *f.facts.before, *f.facts.values], False) for f in reached if f.facts
    ]
    if any(rule.whole_file for rule in rules):
        top = _top_level(module)
        work.append((top, list(top.parents), True))
    tables = _tables(tuple(rules))
    for facts, nodes, whole_file in work:
        site, by_type = Site(file, facts), tables[whole_file]
        for node in [node for node in nodes if type(node) in by_type]:
            candidates = by_type[type(node)]
            if type(node) is ast.Call:
                called = facts.qualified(node).rpartition(".")[2] or last_name(node)
                candidates = by_type.get(called, candidates)
            for rule in candidates:
                if problem := rule.check(site, node):
                    lines = (problem.node.lineno, *_statement_lines(facts, problem.node))
                    if not any(
                        suppressed.get(n, set()) & {"*", rule.code, rule.name} for n in lines
                    ):
                        yield rule, problem
                    break
            else:
                continue
            if node is facts.function.node and problem and problem.edits:
                break  # the whole function is being replaced


@functools.lru_cache(8)
def _tables(rules: tuple[Rule, ...]) -> dict[bool, dict[type | str, list[Rule]]]:
    return {whole_file: _by_type(rules, whole_file) for whole_file in (False, True)}


def _by_type(rules: Sequence[Rule], whole_file: bool) -> dict[type | str, list[Rule]]:
    """The rules for each type of node, and for each function that a rule names in its `calls`."""
    chosen = [rule for rule in rules if rule.whole_file == whole_file]
    table: dict[type | str, list[Rule]] = {
        kind: [rule for rule in chosen if kind in rule.nodes and not rule.calls]
        for kind in {kind for rule in chosen for kind in rule.nodes}
    }
    for name in {name for rule in chosen for name in rule.calls}:
        table[name] = [r for r in chosen if name in r.calls or r in table[ast.Call]]
    return table


def _top_level(module: Module) -> Facts:
    module.fill_all()
    function = Function(ast.parse("def _(): pass").body[0], module.scope)  # type: ignore[arg-type]
    function.body = module.tree.body
    return Facts(function)


def _statement_lines(facts: Facts, node: ast.AST) -> tuple[int, int]:
    """The first and last line of the statement, or of its header if it has a body."""
    statement = facts.statement(node)
    header = getattr(statement, "test", None) or getattr(statement, "iter", None) or statement
    last = statement.lineno if hasattr(header, "body") else header.end_lineno
    return statement.lineno, last or statement.lineno


def suppressions(source: Source) -> dict[int, set[str]]:
    found: dict[int, set[str]] = {}
    if _SUPPRESSION.search(source.text):
        lines = io.StringIO(source.text, newline=None)
        with contextlib.suppress(tokenize.TokenError, SyntaxError):
            for token in tokenize.generate_tokens(lines.readline):
                if token.type == tokenize.COMMENT and (match := _SUPPRESSION.search(token.string)):
                    listed = "*" if match[1] is None else match[1]
                    found[token.start[0]] = set(re.split(r"[\s,]+", listed))
    return found


def _finding(module: Module, rule: Rule, problem: Problem) -> SourceFinding:
    node, source = problem.node, module.source
    end_line = node.end_lineno or node.lineno
    end_column = source.column(end_line, node.end_col_offset or 0)
    if isinstance(node, ast.FunctionDef):
        end_line, end_column = node.lineno, len(source.line(node.lineno))
    return SourceFinding(
        code=rule.code,
        message=problem.message,
        file=module.path,
        line=node.lineno,
        remedy=rule.remedy,
        severity=rule.severity,
        column=source.column(node.lineno, node.col_offset) + 1,
        end_line=end_line,
        end_column=end_column + 1,
        fix=problem.safety,
    )
