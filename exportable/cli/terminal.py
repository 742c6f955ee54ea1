"""Errors, progress and output. Results go to standard output, and all else to standard error."""

import contextlib
import difflib
import functools
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import typer
from rich.console import Console
from rich.text import Text

from exportable.findings import printable

FORMAT_VERSION = 1
DEBUG_VARIABLE = "EXPORTABLE_DEBUG"
_LISTED = 12
T = TypeVar("T")


class UsageError(Exception):
    """Bad usage or input: one message, and exit status 2."""


def console(stderr: bool = False) -> Console:
    """A console that prints text as it is: no markup, and no line breaks inside paths."""
    file = sys.stderr if stderr else sys.stdout
    return Console(file=file, markup=False, highlight=False, emoji=False, soft_wrap=True)


def tell(label: str, message: str) -> None:
    """Print `error: ...`, `warning: ...` or `note: ...`."""
    colour = {"error": "red", "warning": "yellow"}.get(label, "cyan")
    text = Text.assemble((f"{label}: ", f"bold {colour}"), printable(message, lines=True))
    console(stderr=True).print(text)


def to_json(**fields: Any) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=2)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listing(names: Iterable[str]) -> str:
    names = list(names)
    rest = f", and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + rest


def suggestion(word: str, known: Iterable[str]) -> str:
    """` Did you mean ...?`, or nothing."""
    by_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_case, n=3)
    return f" Did you mean {' or '.join(by_case[name] for name in close)}?" if close else ""


def describe(error: BaseException) -> str:
    """An exception from the user's code, with the last line of theirs that it passed through."""
    libraries = (f"{os.sep}site-packages{os.sep}", os.path.dirname(os.__file__), "<")
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
    lines = [
        f" (at {frame.filename}:{frame.lineno})"
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(ours) and not any(s in frame.filename for s in libraries)
    ]
    first, newline, rest = str(error).strip().partition("\n")
    return f"{type(error).__name__}: {first}{lines[-1] if lines else ''}{newline}{rest}"


def reporting_errors(command: Callable[..., T]) -> Callable[..., T]:
    """`command`, with a UsageError turned into its message and exit status."""

    @functools.wraps(command)
    def run(*args: Any, **kwargs: Any) -> T:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError):
                stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        try:
            return command(*args, **kwargs)
        except UsageError as error:
            show_traceback()
            tell("error", str(error))
            raise typer.Exit(2) from None

    return run


def show_traceback() -> None:
    """Print the exception being handled, if the user has asked for tracebacks."""
    if os.environ.get(DEBUG_VARIABLE, "0") not in ("", "0"):
        traceback.print_exc()


@contextlib.contextmanager
def steps(quiet: bool = False) -> Iterator[Callable[[str], None]]:
    """Yields a function to call as each long step starts: a spinner, or in a log, a line each."""
    output = console(stderr=True)
    if quiet:
        yield lambda step: None
    elif not output.is_terminal:
        yield lambda step: output.print(printable(step))
    else:
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        text = TextColumn("{task.description}", markup=False)
        columns = SpinnerColumn(), text, TimeElapsedColumn()
        with Progress(*columns, console=output, transient=True, refresh_per_second=4) as progress:
            task = progress.add_task("", total=None)
            yield lambda step: progress.update(task, description=printable(step))


@contextlib.contextmanager
def progress_bar(label: str, quiet: bool = False) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of (done, total). Only a terminal shows it."""
    output = console(stderr=True)
    if quiet or not output.is_terminal:
        yield lambda done, total: None
        return
    from rich.progress import Progress

    # No refresh thread, since the work may fork.
    with Progress(console=output, transient=True, auto_refresh=False) as progress:
        task = progress.add_task(label, total=None)

        def advance(done: int, total: int) -> None:
            redraw = done % max(total // 100, 1) == 0
            progress.update(task, completed=done, total=total, refresh=redraw)

        yield advance
