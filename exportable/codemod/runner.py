"""Check or fix a set of files together."""

import concurrent.futures
import dataclasses
import gc
import itertools
import multiprocessing
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from exportable.codemod.analysis.modules import Class, Module, last_name
from exportable.codemod.analysis.names import Names
from exportable.codemod.analysis.project import Project
from exportable.codemod.analysis.vocabulary import AUGMENTATIONS, DATA_MODULES, LOSSES
from exportable.codemod.fixer import fix_module
from exportable.codemod.rule import Problem, Rule, SourceFinding
from exportable.codemod.rules import choose
from exportable.codemod.text import Source

MAX_CHARACTERS = 2_000_000
_TOO_DEEP = "it is nested too deeply to analyse"
# Starting workers costs more than they save on less text than this.
_WORTH_A_POOL = 1_000_000
_MAX_ROUNDS = 5
_LAYERS = re.compile(r"\bnn\.[A-Z]\w*\(|\b(Conv|Linear|Parameter)\w*\(|register_buffer")


@dataclasses.dataclass(frozen=True)
class FileResult:
    """`source` is the text after any fixes, and `findings` are located in it."""

    path: Path
    source: str
    findings: list[SourceFinding] = dataclasses.field(default_factory=list)
    fixed: list[SourceFinding] = dataclasses.field(default_factory=list)
    #: Why the file was left alone, if it was.
    skipped: str | None = None


def run(
    sources: Mapping[Path, str],
    *,
    select: Sequence[str] = (),
    ignore: Sequence[str] = (),
    fix: bool = False,
    unsafe: bool = False,
    jobs: int | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    only: Collection[Path] | None = None,
) -> list[FileResult]:
    """Check `sources`, or those in `only`, and with `fix` work out their new text. Writes nothing.

    `select` and `ignore` take codes, prefixes of codes, and names. `on_progress` is told how many
    files are done, and of how many.
    """
    rules = choose(select, ignore)
    wanted = set(sources if only is None else only)
    texts = dict(sources)
    paths = [path for path in sources if path in wanted]
    results: dict[Path, FileResult] = {}
    parsed: dict[str, Module] = {}

    def accept(problem: Problem) -> bool:
        return fix and not problem.silent and (problem.safe or unsafe)

    collecting = gc.isenabled()
    gc.disable()  # the trees live to the end, and scanning them again and again doubles the time
    try:
        # A fix in one file can make one in another safe, so go on until a round changes nothing.
        for _ in range(_MAX_ROUNDS):
            batch = _Round(texts, rules, accept, parsed)
            again = [p for p in paths if p not in results or batch.reaches(p)]
            changed = False
            for result in batch.results(again, jobs):
                first = result.path not in results
                earlier = [] if first else results[result.path].fixed
                results[result.path] = dataclasses.replace(result, fixed=earlier + result.fixed)
                changed |= result.source != texts[result.path]
                texts[result.path] = result.source
                if first and on_progress:
                    on_progress(len(results), len(paths))
            if not changed:
                break
    finally:
        if collecting:
            gc.enable()
    return [results[path] for path in paths]


class _Round:
    """The analysis of all files as they now stand. A file is parsed when it is first needed."""

    def __init__(
        self,
        texts: Mapping[Path, str],
        rules: Sequence[Rule],
        accept: Callable[[Problem], bool],
        parsed: dict[str, Module],
    ) -> None:
        self.texts = {os.path.abspath(path): text for path, text in texts.items()}
        self.rules, self.accept, self.parsed = rules, accept, parsed
        self.modules: dict[str, Module] = {}
        self.skipped: dict[str, str] = {}
        self.project = Project(Names(self.texts, self.load))
        for path, text in self.texts.items():
            if "forward" in text and (module := self.load(path)):
                if text.count("class ") > len(module.classes):
                    module.open_scopes()
                for owner in list(module.classes):
                    self.project.add_class(owner)
                    if "forward" in owner.methods and self.is_model(owner):
                        self.project.add_entry(owner.methods["forward"])
        self.project.settle()

    def is_model(self, owner: Class) -> bool:
        lineage = self.project.names.lineage(owner)
        names = [last_name(base) for relative in lineage for base in relative.node.bases]
        is_loss = any(map(LOSSES.fullmatch, [owner.node.name, *names]))
        is_module = bool(names) and "Function" not in names
        return is_module and not is_loss and not self.prepares_data(lineage, names)

    def prepares_data(self, lineage: list[Class], bases: list[str]) -> bool:
        """Whether a class has no layers, and its name or its package says that it is for data.

        If a model runs it, it is still reached from that model's `forward`.
        """
        path = Path(lineage[0].scope.module.path)
        packages = itertools.takewhile(lambda p: str(p / "__init__.py") in self.texts, path.parents)
        for_data = any(DATA_MODULES.fullmatch(part.stem) for part in (path, *packages))
        if not for_data and not any(map(AUGMENTATIONS.fullmatch, [lineage[0].node.name, *bases])):
            return False
        constructors = filter(None, (owner.methods.get("__init__") for owner in lineage))
        return not any(_LAYERS.search(init.module.source.of(init.node)) for init in constructors)

    def load(self, path: str) -> Module | None:
        if path not in self.modules and path not in self.skipped:
            text, old = self.texts[path], self.parsed.get(path)
            try:
                if len(text) > MAX_CHARACTERS:
                    raise ValueError(f"it is longer than {MAX_CHARACTERS:,} characters")
                tree = old.tree if old and old.source.text == text else None
                self.modules[path] = self.parsed[path] = Module(path, Source(text), tree)
            except SyntaxError as error:
                self.skipped[path] = f"it can't be parsed: {error.msg} (line {error.lineno})"
            except (RecursionError, MemoryError):
                self.skipped[path] = _TOO_DEEP
            except ValueError as error:
                self.skipped[path] = str(error)
        return self.modules.get(path)

    def reaches(self, path: Path) -> bool:
        module = self.modules.get(os.path.abspath(path))
        return bool(module and module.reached()) or any(rule.whole_file for rule in self.rules)

    def results(self, paths: list[Path], jobs: int | None) -> Iterator[FileResult]:
        global _forked
        size = sum(len(self.texts[os.path.abspath(path)]) for path in paths)
        # Workers inherit the analysis by forking, which is only safe on Linux.
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 0
        workers = min(jobs or cores, len(paths)) if cores and size > _WORTH_A_POOL else 1
        if workers < 2:
            yield from map(self.result, paths)
            return
        _forked = self
        try:
            context = multiprocessing.get_context("fork")
            with concurrent.futures.ProcessPoolExecutor(workers, context) as pool:
                yield from pool.map(_in_worker, paths, chunksize=8)
        finally:
            _forked = None

    def result(self, path: Path) -> FileResult:
        key = os.path.abspath(path)
        text, module = self.texts[key], self.load(key)
        if module is None or key in self.project.too_deep:
            return FileResult(path, text, skipped=self.skipped.get(key, _TOO_DEEP))
        try:
            outcome = fix_module(self.project, module, self.rules, self.accept)
        except RecursionError:
            return FileResult(path, text, skipped=_TOO_DEEP)
        except SyntaxError as error:
            return FileResult(path, text, skipped=f"it would not compile once fixed: {error.msg}")
        remaining, fixed = (
            [dataclasses.replace(finding, file=str(path)) for finding in findings]
            for findings in (outcome.remaining, outcome.fixed)
        )
        return FileResult(path, outcome.module.source.text, remaining, fixed)


_forked: _Round | None = None


def _in_worker(path: Path) -> FileResult:
    assert _forked is not None
    return _forked.result(path)
