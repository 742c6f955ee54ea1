"""Run the source rules over files on disk, each file under its own settings."""

import collections
import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from exportable.cli.terminal import UsageError
from exportable.cli.values import split_commas
from exportable.codemod import SourceFinding, run
from exportable.codemod.config import Config, ConfigError, Configs
from exportable.codemod.discovery import Finder
from exportable.codemod.files import FileError, SourceFile
from exportable.codemod.patterns import Patterns


@dataclasses.dataclass(frozen=True)
class Options:
    """What the command line says. It comes before `[tool.exportable]`."""

    select: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RULES", help="Run only these: codes, prefixes or names, with commas."
        ),
    ] = None
    extend_select: Annotated[
        list[str] | None, typer.Option(metavar="RULES", help="Run these rules as well.")
    ] = None
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="RULES", help="Leave out these rules.")
    ] = None
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Leave out what matches, in .gitignore syntax."),
    ] = None
    force_exclude: Annotated[
        bool, typer.Option("--force-exclude", help="Apply exclusions even to files that are named.")
    ] = False
    gitignore: Annotated[bool, typer.Option(help="Leave out what .gitignore lists.")] = True
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", min=1, metavar="N", help="Processes. By default, one a core."),
    ] = None


@dataclasses.dataclass(frozen=True)
class FileReport:
    file: SourceFile
    #: The source after any fixes, to which `findings` refer.
    text: str
    findings: Sequence[SourceFinding]
    fixed: Sequence[SourceFinding]
    #: Whether this is a link, met in a folder, to a file that the user did not name.
    leads_outside: bool

    @property
    def changed(self) -> bool:
        return self.text != self.file.text


@dataclasses.dataclass
class Outcome:
    fixing: bool
    files: list[FileReport] = dataclasses.field(default_factory=list)
    #: The reason for each file or folder that was passed over.
    skipped: dict[Path, str] = dataclasses.field(default_factory=dict)

    def skip(self, report: FileReport, reason: str) -> None:
        self.files.remove(report)
        self.skipped[report.file.path] = reason


class _Rules(NamedTuple):
    select: tuple[str, ...]
    ignore: tuple[str, ...]
    unsafe: bool


def examine(
    paths: Sequence[Path],
    options: Options,
    progress: Callable[[int, int], None],
    fix: bool = False,
    unsafe: bool | None = None,
) -> Outcome:
    """Findings, and with `fix` new sources, for the files in `paths`. Writes nothing."""
    for path in paths:
        if not os.path.exists(path):
            raise UsageError(f"{path}: no such file or folder")
    named = [_absolute(path) for path in paths]
    for rules in (options.select, options.extend_select, options.ignore):
        _validate(split_commas(rules), "")
    outcome = Outcome(fix)
    try:
        finder = _finder(options)
        files = _read(finder.files(named), outcome.skipped)
        groups = _groups(files, finder.configs, options)
    except ConfigError as error:
        raise UsageError(str(error)) from error
    outcome.skipped |= finder.unreadable
    if not files:
        return outcome

    real = {path: os.path.realpath(path) for path in (*files, *outcome.skipped)}
    known = set(real.values())
    around = (path for path in finder.context(named) if os.path.realpath(path) not in known)
    sources = {path: file.text for path, file in (files | _read(around, {})).items()}
    roots = tuple(os.path.join(os.path.realpath(path), "") for path in named)
    for chosen, members in groups.items():
        if not chosen.select:
            continue
        for result in run(
            sources,
            select=chosen.select,
            ignore=chosen.ignore,
            fix=fix,
            unsafe=chosen.unsafe if unsafe is None else unsafe,
            jobs=options.jobs,
            on_progress=progress,
            only=members,
        ):
            path = result.path
            if path in members and result.skipped:
                outcome.skipped[path] = result.skipped
            elif path in members:
                outside = not os.path.join(real[path], "").startswith(roots)
                outcome.files += [
                    FileReport(files[path], result.source, result.findings, result.fixed, outside)
                ]
    outcome.files.sort(key=lambda report: report.file.path)
    return outcome


def _absolute(path: Path) -> Path:
    """`path` with its links kept, unless one comes before `..` and so decides where that leads."""
    plain = Path(os.path.abspath(path))
    return plain if plain.resolve() == path.resolve() else path.resolve()


def _finder(options: Options) -> Finder:
    try:
        exclude = Patterns.parse(Path.cwd(), options.exclude or ())
    except ValueError as error:
        raise UsageError(f"--exclude: {error}") from error
    return Finder(Configs(), exclude, options.gitignore, options.force_exclude)


def _read(paths: Iterable[Path], skipped: dict[Path, str]) -> dict[Path, SourceFile]:
    files = {}
    for path in paths:
        try:
            files[path] = SourceFile.read(path)
        except FileError as error:
            skipped[path] = str(error)
    return files


def _groups(paths: Iterable[Path], configs: Configs, options: Options) -> dict[_Rules, set[Path]]:
    groups = collections.defaultdict(set)
    checked: set[Path | None] = {None}
    for path in paths:
        config = configs.of(path.parent)
        if config.path not in checked:
            checked.add(config.path)
            per_file = (rule for _, rules in config.per_file_ignores for rule in rules)
            _validate([*config.select, *config.ignore, *per_file], f"{config.path}: ")
        groups[_rules_for(path, config, options)].add(path)
    return groups


def _rules_for(path: Path, config: Config, options: Options) -> _Rules:
    select, extra, ignore = map(
        split_commas, (options.select, options.extend_select, options.ignore)
    )
    if not select:
        ignore += [rule for rule in config.ignore if rule not in extra]
    ignore += config.ignores_for(path)
    return _Rules((*(select or config.select), *extra), tuple(ignore), config.unsafe)


def _validate(rules: Sequence[str], where: str) -> None:
    try:
        run({}, select=rules, jobs=1)
    except ValueError as error:
        raise UsageError(f"{where}{error}") from error
