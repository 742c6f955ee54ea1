"""The commands `check` and `fix`. They neither import torch nor run the user's code."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from exportable.cli import terminal
from exportable.cli.listing import Format, print_diffs, print_findings, print_summary
from exportable.cli.repository import Options, Outcome, examine
from exportable.cli.terminal import UsageError
from exportable.codemod.files import FileError

Paths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="PATH", help="Files or folders. By default, the current folder."),
]


@dataclasses.dataclass(frozen=True)
class Printing:
    chosen: Annotated[
        Format, typer.Option("--format", "--output-format", help="How to print findings.")
    ] = Format.text
    as_json: Annotated[bool, typer.Option("--json", help="The same as `--format json`.")] = False
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="Show no progress and no summary.")
    ] = False

    @property
    def style(self) -> Format:
        return Format.json if self.as_json else self.chosen


def check(paths: Paths = None, *, options: Options, printing: Printing) -> None:
    """Report code, reachable from a model's forward, that breaks or bloats an ONNX graph."""
    with terminal.progress_bar("Checking", printing.quiet) as progress:
        outcome = examine(paths or [Path()], options, progress)
    _finish(outcome, printing)


def fix(
    paths: Paths = None,
    diff: Annotated[
        bool, typer.Option("--diff", help="Write nothing, and print the changes as a patch.")
    ] = False,
    unsafe: Annotated[
        bool | None,
        typer.Option("--unsafe/--no-unsafe", help="Also make fixes that may change eager results."),
    ] = None,
    *,
    options: Options,
    printing: Printing,
) -> None:
    """Rewrite what `check` finds, where there is a safe fix, and report what is left."""
    if diff and printing.style == Format.github:
        raise UsageError("--diff prints a patch, so it does not go with --format github")
    with terminal.progress_bar("Fixing", printing.quiet) as progress:
        outcome = examine(paths or [Path()], options, progress, fix=True, unsafe=unsafe)
    for report in [report for report in outcome.files if report.changed]:
        try:
            if diff:
                report.file.encode(report.text)
            elif report.leads_outside:
                raise FileError("a link to a file outside the named paths: name it to fix it")
            else:
                report.file.write(report.text)
        except FileError as error:
            outcome.skip(report, f"not fixed: {error}")
    _finish(outcome, printing, diff)


def _finish(outcome: Outcome, printing: Printing, diff: bool = False) -> None:
    style = printing.style
    if diff and style != Format.json:
        print_diffs(outcome)
    else:
        print_findings(outcome, style, diff)
    print_summary(outcome, printing.quiet or style == Format.json, diff)
    if diff:
        failed = any(report.changed for report in outcome.files)
    else:
        failed = any(f.severity != "note" for report in outcome.files for f in report.findings)
    raise typer.Exit(1 if failed or outcome.skipped else 0)
