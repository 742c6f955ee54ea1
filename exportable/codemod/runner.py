"""Check or fix a set of files together."""

import ast
import dataclasses
import functools
import gc
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from exportable.codemod import batches, workers
from exportable.codemod.analysis.paths import Paths
from exportable.codemod.batches import Batch
from exportable.codemod.rounds import Checked, Round
from exportable.codemod.rule import Problem, Rule, SourceFinding
from exportable.codemod.rules import choose

# Starting workers costs more than they save on less text than this.
_WORTH_A_POOL = 1_000_000
_MAX_ROUNDS = 5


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
    keys = {path: os.path.abspath(path) for path in sources}
    named = keys.keys() if only is None else set(only)
    wanted = {path: key for path, key in keys.items() if path in named}

    def accept(problem: Problem) -> bool:
        return fix and not problem.silent and (problem.safe or unsafe)

    texts = {key: sources[path] for path, key in keys.items()}
    job = _Job(texts, set(wanted.values()), rules, accept, workers.available(jobs))
    collecting = gc.isenabled()
    gc.disable()  # a batch's trees live to its end, and scanning them often doubles the time
    try:
        done = job.results(on_progress)
    finally:
        if collecting:
            gc.enable()
    return [_result(path, sources[path], done[key]) for path, key in wanted.items()]


def _result(path: Path, text: str, checked: Checked) -> FileResult:
    findings, fixed = (
        [dataclasses.replace(finding, file=str(path)) for finding in part]
        for part in (checked.findings, checked.fixed)
    )
    source = text if checked.source is None else checked.source
    return FileResult(path, source, findings, fixed, checked.skipped)


class _Attempt(NamedTuple):
    results: dict[str, Checked]
    #: The files that the analysis ran into, which may belong to other batches.
    footprint: set[str]


class _Job:
    def __init__(
        self,
        texts: dict[str, str],
        wanted: set[str],
        rules: Sequence[Rule],
        accept: Callable[[Problem], bool],
        jobs: int,
    ) -> None:
        self.texts, self.wanted, self.rules, self.accept = texts, wanted, rules, accept
        self.paths = Paths(texts)
        self.size = batches.size(texts, texts)
        self.jobs = jobs if self.size > _WORTH_A_POOL else 1

    def results(self, on_progress: Callable[[int, int], None] | None) -> dict[str, Checked]:
        """As if all files were analysed together: batches that meet in a file are run as one."""
        division = batches.divided(self.texts, self.paths) if self.wanted else []
        attempts: dict[Batch, _Attempt] = {}
        told: set[str] = set()
        while waiting := [batch for batch in division if batch not in attempts]:
            done = workers.spread(self.attempt, waiting, self.jobs)
            for batch, attempt in zip(waiting, done, strict=True):
                attempts[batch] = attempt
                for path in attempt.results:
                    if on_progress and path not in told:
                        told.add(path)
                        on_progress(len(told), len(self.wanted))
            claims: dict[str, str] = {}
            links = [
                (batch[0], claims.setdefault(path, batch[0]))
                for batch in division
                for path in attempts[batch].footprint
            ]
            division = batches.joined(division, links)
        results: dict[str, Checked] = {}
        for found, footprint in map(attempts.__getitem__, division):
            results |= {p: found[p] for p in found if p in footprint or p not in results}
        return results

    def attempt(self, batch: Batch) -> _Attempt:
        try:
            return self._in_rounds(set(batch))
        finally:
            gc.collect(0)

    def _in_rounds(self, members: set[str]) -> _Attempt:
        """A fix in one file can make one in another safe, so go on until nothing changes."""
        batch = [path for path in self.texts if path in members]
        # A batch that is most of the work would leave processes idle, so it shares out its files.
        share = batches.size(members & self.wanted, self.texts)
        jobs = round(self.jobs * share / self.size) if share > _WORTH_A_POOL else 1
        footprint: set[str] = set()
        whole_files = any(rule.whole_file for rule in self.rules)
        results: dict[str, Checked] = {}
        texts, trees = dict(self.texts), dict[str, ast.Module]()
        for _ in range(_MAX_ROUNDS):
            analysis = Round(batch, texts, self.paths, trees)
            footprint |= analysis.project.footprint()
            wanted = sorted((members | footprint) & self.wanted)
            again = [p for p in wanted if p not in results or whole_files or analysis.reaches(p)]
            check = functools.partial(analysis.check, rules=self.rules, accept=self.accept)
            found = dict(zip(again, workers.spread(check, again, jobs, chunk=8), strict=True))
            changed = {path: new.source for path, new in found.items() if new.source is not None}
            trees = {path: tree for path, tree in analysis.close().items() if path not in changed}
            texts |= changed
            for path, new in found.items():
                old = results.get(path, Checked())
                source = changed.get(path, old.source)
                results[path] = dataclasses.replace(new, source=source, fixed=old.fixed + new.fixed)
            if not changed:
                break
        return _Attempt(results, footprint)
