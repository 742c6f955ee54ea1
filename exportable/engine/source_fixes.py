"""The codemods' safe fixes, as functions that stand in for the model's own during a trace."""

import ast
import collections
import dataclasses
import functools
import linecache
import os
import re
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, NamedTuple

from torch import nn

from exportable.capture.export_call import ExportCall
from exportable.engine import functions
from exportable.engine.reach import Reach
from exportable.engine.trampoline import original_code
from exportable.findings import Finding
from exportable.ops.flow.record import Line, Record

if TYPE_CHECKING:
    from exportable.codemod.analysis.project import Axes

Place = tuple[str, str, int]


@dataclasses.dataclass(frozen=True, eq=False)
class Rewrite:
    old: FunctionType
    new: FunctionType
    findings: list[Finding]


class _Change(NamedTuple):
    old: CodeType
    new: CodeType
    findings: list[Finding]


def discover(
    model: nn.Module,
    reach: Reach,
    call: ExportCall,
    flow: Record | None = None,
    fix: bool = True,
) -> list[Rewrite]:
    """A rewrite for each function in `reach` that has source, and something to fix in it.

    With `flow`, their branches and loops are also made ready to go into the graph, and without
    `fix`, that is all.
    """
    texts: dict[str, str] = {}
    for function in reach.functions:
        path = original_code(function).co_filename
        if path not in texts:
            texts[path] = _source(path, function)
    entries = {(code.co_filename, code.co_firstlineno) for code in _entries(model, reach)}
    axes: Axes = "batch" if call.batch_only else "all" if call.dynamic else "none"
    converted = frozenset(_place(original_code(f)) for f in reach.functions if flow)
    changes = _changes(
        tuple(sorted(texts.items())),
        tuple(sorted(entries)) if fix else (),
        axes,
        converted,
        flow.parted if flow else frozenset(),
    )

    rewrites = []
    for function in reach.functions:
        code = original_code(function)
        change = changes.get(_place(code))
        if change and _is_current(code, change.old):
            cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
            if set(change.new.co_freevars) <= cells.keys():
                closure = tuple(cells[name] for name in change.new.co_freevars)
                replacement = FunctionType(
                    change.new, function.__globals__, None, function.__defaults__, closure
                )
                replacement.__kwdefaults__ = function.__kwdefaults__
                rewrites.append(Rewrite(function, replacement, change.findings))
    return rewrites


def _source(path: str, function: FunctionType) -> str:
    text = "".join(linecache.getlines(path, function.__globals__))
    if os.path.isfile(path) or not text:
        return text
    # A notebook's cell, whose imports are in other cells.
    modules = {k: v for k, v in function.__globals__.items() if isinstance(v, ModuleType)}
    used = modules.keys() & set(re.findall(r"\b[^\W\d]\w*", text))
    return "\n".join([text, *(f"import {modules[k].__name__} as {k}" for k in sorted(used))])


def _entries(model: nn.Module, reach: Reach) -> Iterator[CodeType]:
    """Each `forward`, and each function that a module holds, which no reading of source finds."""
    candidates: dict[FunctionType | None, None] = {}
    for module in model.modules():
        held = (value for value in vars(module).values() if callable(value))
        candidates |= dict.fromkeys(map(functions.redirectable, (module.forward, *held)))
    for function in filter(None, candidates):
        if (function := functions.innermost(function)) in reach.functions:
            yield original_code(function)


@functools.lru_cache(maxsize=8)
def _changes(
    texts: tuple[tuple[str, str], ...],
    entries: tuple[tuple[str, int], ...],
    axes: "Axes",
    converted: frozenset[Place],
    parted: frozenset[Line],
) -> dict[Place, _Change]:
    from exportable.codemod.memory import fix_in_memory, with_flow

    changes, sources = {}, dict(texts)
    fixed = fix_in_memory(sources, entries, axes)
    changed = with_flow(sources, fixed, {(path, line) for path, _, line in converted}, parted)
    for path, (tree, findings) in fixed.items():
        old, new = _functions(sources[path], path), _functions(tree, path)
        for place in old.keys() & new.keys():
            lines = [line for code in _nested(old[place]) for *_, line in code.co_lines() if line]
            own: list[Finding] = [f for f in findings if min(lines) <= (f.line or 0) <= max(lines)]
            if own or (path, place[2]) in changed:
                changes[place] = _Change(old[place], _renamed(new[place]), list(map(_as_note, own)))
    return changes


def _renamed(code: CodeType, outer: str = "") -> CodeType:
    """`code`, with its arms and loop bodies called what it is called, for findings to name."""
    name = outer if code.co_name.endswith("_in_flow_") else code.co_name
    constants = (_renamed(c, name) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_name=name, co_consts=tuple(constants))


def _as_note(finding: Finding) -> Finding:
    message = f"fixed in memory: {finding.message}"
    return Finding(finding.code, message, finding.file, finding.line, severity="note")


def _functions(source: str | ast.Module, path: str) -> dict[Place, CodeType]:
    """The code of each function in a file, but for lambdas that share a line."""
    try:
        with warnings.catch_warnings(action="ignore"):
            codes = list(_nested(compile(source, path, "exec", dont_inherit=True)))
    except (SyntaxError, ValueError, RecursionError):
        return {}
    counts = collections.Counter(map(_place, codes))
    return {_place(code): code for code in codes[1:] if counts[_place(code)] == 1}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _place(code: CodeType) -> Place:
    return code.co_filename, code.co_qualname, code.co_firstlineno


def _is_current(loaded: CodeType, compiled: CodeType) -> bool:
    """Whether the file still says what it said when the function was loaded."""

    def content(code: CodeType) -> object:
        constants = [repr(c) for c in code.co_consts if not isinstance(c, CodeType)]
        # A cell is compiled a statement at a time, which changes its calls on modules.
        instructions = code.co_code if os.path.isfile(code.co_filename) else None
        return instructions, code.co_names, code.co_varnames, constants

    return list(map(content, _nested(loaded))) == list(map(content, _nested(compiled)))
