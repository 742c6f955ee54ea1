"""What `export` and `verify` share: load the model, do the work, and print the report."""

import contextlib
import dataclasses
import functools
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

import exportable
from exportable.cli import terminal
from exportable.cli.options import option
from exportable.cli.spec import ModelSpec
from exportable.cli.terminal import UsageError
from exportable.cli.values import InputSpec
from exportable.codemod.files import write_atomically
from exportable.findings import ExportError, Finding, printable

if TYPE_CHECKING:
    from exportable.cli.loading import Job

Progress = Callable[[str], None]
_ERROR_LINES = 6
_print = functools.partial(option, "Report")


@dataclasses.dataclass(frozen=True)
class Printing:
    as_json: Annotated[bool, _print("--json/--no-json", help="Print the report as JSON.")] = False
    file: Annotated[
        Path | None,
        _print("--report", metavar="FILE", help="Also write the report there, as JSON."),
    ] = None
    quiet: Annotated[bool, _print("--quiet/--no-quiet", "-q", help="Show no progress.")] = False
    verbose: Annotated[
        bool,
        _print("--verbose/--no-verbose", "-v", help="Show what the exporter prints and warns."),
    ] = False


def run(
    spec: ModelSpec,
    graph: Path,
    work: Callable[["Job", Progress], "exportable.Report"],
    printing: Printing,
    example: Sequence[InputSpec] = (),
    as_batch: bool = False,
    graph_inputs: Sequence[str] = (),
) -> NoReturn:
    """For the last three, see `loading.load`."""
    with terminal.steps(printing.quiet) as progress, _stdout_reserved(printing.verbose):
        progress(f"loading {spec.model}")
        from exportable.cli.loading import load

        job = load(spec, example, as_batch, graph_inputs)
        for note in job.notes:
            terminal.tell("note", note)
        try:
            with contextlib.nullcontext() if printing.verbose else _hushed():
                report = work(job, progress)
        except UsageError:
            raise
        except Exception as error:
            report = exportable.Report(str(graph), findings=_findings(job, error))

    document = terminal.to_json(**report.to_dict() | {"model": spec.model, "weights": job.weights})
    print(document if printing.as_json else printable(str(report), lines=True))
    if printing.file:
        try:
            write_atomically(printing.file, f"{document}\n".encode())
        except OSError as error:
            raise UsageError(f"cannot write {printing.file}: {error.strerror}") from error
    raise typer.Exit(0 if report.ok else 1)


def _findings(job: "Job", error: Exception) -> list[Finding]:
    """What an exception from the API says about the model. Raises UsageError if it is the call."""
    findings = list(getattr(error, "findings", ()))
    if not findings:
        if error.__cause__ is not None:
            job.run()  # If the model rejects the example, this names the line.
        if isinstance(error, (ExportError, ValueError, OSError)):
            raise UsageError(str(error)) from error
    terminal.show_traceback()
    if isinstance(error, ExportError):
        return findings
    ours = Finding("export-failed", "exportable itself failed", severity="error")
    first, *rest = findings or [ours]
    return [_with_cause(first, error), *rest]


def _with_cause(finding: Finding, error: BaseException) -> Finding:
    while error.__cause__ is not None:
        error = error.__cause__
    lines = re.sub(r"\x1b\[[\d;]*m", "", terminal.describe(error)).splitlines()
    cause = "\n  ".join([line.strip() for line in lines if line.strip()][:_ERROR_LINES])
    remedy = f"{finding.remedy or ''} Set {terminal.DEBUG_VARIABLE}=1 for the traceback.".strip()
    return dataclasses.replace(finding, message=f"{finding.message}\n  {cause}", remedy=remedy)


@contextlib.contextmanager
def _stdout_reserved(verbose: bool) -> Iterator[None]:
    """Keep standard output for the report. When the tracer fails, C++ prints its graph there."""
    sys.stdout.flush()
    real = os.dup(1)
    try:
        with open(os.devnull, "w", encoding="utf-8") as nowhere:
            os.dup2(2 if verbose else nowhere.fileno(), 1)
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(real, 1)
        os.close(real)


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """Drop the exporters' warnings, logs and partial graphs: the report says what matters."""
    level = logging.root.manager.disable
    with (
        open(os.devnull, "w", encoding="utf-8") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(nowhere),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            logging.disable(logging.ERROR)
            yield
        finally:
            logging.disable(level)
