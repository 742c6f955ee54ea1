"""Print what `check` and `fix` found: source frames, JSON, GitHub annotations and patches."""

import difflib
import enum
import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from exportable.cli import terminal
from exportable.cli.repository import FileReport, Outcome
from exportable.cli.terminal import counted
from exportable.codemod import SourceFinding
from exportable.codemod.discovery import git_root
from exportable.findings import printable

_FRAME_LINES = 4
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Format(enum.StrEnum):
    text = "text"
    concise = "concise"
    json = "json"
    github = "github"


def shown(path: Path) -> str:
    """`path` from the current folder, if it is inside it."""
    here = Path.cwd()
    return (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()


def _in_repository(path: Path) -> str:
    """`path` as GitHub knows it. The current folder's checkout comes before a submodule's."""
    real = path.parent.resolve() / path.name
    roots = (git_root(Path.cwd()), git_root(real.parent))
    root = next((root for root in roots if root and real.is_relative_to(root)), None)
    return real.relative_to(root).as_posix() if root else shown(path)


def print_findings(outcome: Outcome, style: Format, diff: bool) -> None:
    if style == Format.json:
        print(_as_json(outcome, diff))
        return
    console = terminal.console()
    for report in outcome.files:
        name = shown(report.file.path)
        lines = re.split(r"\r\n|\r|\n", report.text) if report.findings else []
        for finding in report.findings:
            if style == Format.github:
                print(_annotation(_in_repository(report.file.path), finding))
                continue
            text = _headline(name, finding)
            if style == Format.text:
                text = Text("\n").join([text, *_frame(lines, finding), Text()])
            if console.is_terminal:
                console.print(text)
            else:
                print(text.plain)
    if style == Format.github:
        for path, reason in sorted(outcome.skipped.items()):
            print(_command("error", {"title": "exportable", "file": _in_repository(path)}, reason))


def _headline(name: str, finding: SourceFinding) -> Text:
    return Text.assemble(
        (f"{printable(name)}:{finding.line}:{finding.column}: ", "bold"),
        (f"{finding.code} ", "bold red"),
        printable(finding.message),
        (f" [{finding.fix} fix]" if finding.fix else "", "cyan"),
    )


def _frame(lines: Sequence[str], finding: SourceFinding) -> Iterator[Text]:
    """The finding's lines, underlined, after one line of context."""
    first = finding.line or 1
    last = min(finding.end_line, first + _FRAME_LINES - 1, len(lines))
    width = len(str(last))

    def row(label: object, text: str, style: str = "") -> Text:
        # One cell for each character, so that the underline stays in its place.
        plain = "".join(c if printable(c) == c else " " for c in text.expandtabs(4))
        return Text.assemble((f"{label:>{width}} |", "blue"), (f" {plain}".rstrip(), style))

    for number in range(max(first - 1, 1), last + 1):
        line = lines[number - 1]
        yield row(number, line)
        if number >= first and line.strip():
            start = finding.column - 1 if number == first else len(line) - len(line.lstrip())
            end = finding.end_column - 1 if number == finding.end_line else len(line)
            left, right = (cell_len(line[:column].expandtabs(4)) for column in (start, end))
            yield row("", " " * left + "^" * max(right - left, 1), "bold red")
    if finding.remedy:
        yield Text.assemble((f"{'':>{width}} = help: ", "blue"), printable(finding.remedy))


def _annotation(name: str, finding: SourceFinding) -> str:
    where = {"file": name, "line": finding.line, "endLine": finding.end_line}
    if finding.line == finding.end_line:  # GitHub takes columns only within one line.
        where |= {"col": finding.column, "endColumn": finding.end_column}
    message = f"{name}:{finding.line}: {finding.message}\n{finding.remedy or ''}".strip()
    level = "notice" if finding.severity == "note" else "error"
    return _command(level, {"title": f"exportable ({finding.code})", **where}, message)


def _command(level: str, properties: dict[str, Any], message: str) -> str:
    def escape(text: object, special: str) -> str:
        escaped = re.sub(f"[%\r\n{special}]", lambda match: f"%{ord(match[0]):02X}", str(text))
        return printable(escaped)

    listed = ",".join(f"{key}={escape(value, ':,')}" for key, value in properties.items())
    return f"::{level} {listed}::{escape(message, '')}"


def _as_json(outcome: Outcome, diff: bool) -> str:
    def entries(kind: str) -> list[dict[str, Any]]:
        return [
            {**finding.to_dict(), "file": shown(report.file.path)}
            for report in outcome.files
            for finding in getattr(report, kind)
        ]

    fields: dict[str, Any] = {"files": len(outcome.files), "findings": entries("findings")}
    fields["skipped"] = [
        {"file": shown(path), "reason": reason} for path, reason in sorted(outcome.skipped.items())
    ]
    if outcome.fixing:
        changed = [report for report in outcome.files if report.changed]
        fields |= {"fixed": entries("fixed"), "changed": [shown(r.file.path) for r in changed]}
        if diff:
            fields["diff"] = "".join(_readable_patch(report) for report in changed)
    return terminal.to_json(**fields)


def _patch(report: FileReport) -> bytes:
    """A unified diff of the file's own bytes, which `git apply` and `patch -p1` accept."""
    path = report.file.path
    name = os.fsencode(shown(path.resolve() if path.is_symlink() else path).lstrip("/"))
    old, new = (
        io.BytesIO(d).readlines() for d in (report.file.data, report.file.encode(report.text))
    )
    before, after = _labels(name)
    lines = difflib.diff_bytes(difflib.unified_diff, old, new, before, after)
    unfinished = b"\n\\ No newline at end of file\n"
    return b"".join(line if line.endswith(b"\n") else line + unfinished for line in lines)


def _labels(name: bytes) -> list[bytes]:
    """The two names of a patch, in git's quotes if they hold control characters."""
    if printable(os.fsdecode(name)) == os.fsdecode(name) and b"\t" not in name:
        return [side + name + b"\t" * (b" " in name) for side in (b"a/", b"b/")]
    quoted = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03o" % match[0][0], name)
    return [b'"%s%s"' % (side, quoted) for side in (b"a/", b"b/")]


def _readable_patch(report: FileReport) -> str:
    return _patch(report).decode(report.file.encoding, "replace")


def print_diffs(outcome: Outcome) -> None:
    console = terminal.console()
    for report in (report for report in outcome.files if report.changed):
        if console.is_terminal:
            for line in _readable_patch(report).splitlines():
                console.print(printable(line), style=_DIFF_STYLES.get(line[:1]))
        else:
            sys.stdout.buffer.write(_patch(report))
    sys.stdout.flush()


def print_summary(outcome: Outcome, quiet: bool, diff: bool) -> None:
    sys.stdout.flush()
    for path, reason in sorted(outcome.skipped.items()):
        terminal.tell("warning", f"skipped {printable(shown(path))}: {reason}")
    if not quiet:
        terminal.console(stderr=True).print(" ".join(_summary(outcome, diff)))


def _summary(outcome: Outcome, diff: bool) -> Iterator[str]:
    left = [finding for report in outcome.files for finding in report.findings]
    fixed = sum(len(report.fixed) for report in outcome.files)
    if not outcome.files:
        yield "No Python files were checked."
    elif fixed:
        changed = counted(sum(report.changed for report in outcome.files), "file")
        yield f"{'Would fix' if diff else 'Fixed'} {counted(fixed, 'finding')} in {changed}."
        yield f"{len(left) or 'None'} {'would be ' * diff}left."
    else:
        found = counted(len(left), "finding") if left else "No findings"
        yield f"{found} in {counted(len(outcome.files), 'file')}."
    if safe := sum(finding.fix == "safe" for finding in left):
        yield f"`exportable fix` fixes {safe}."
    if unsafe := sum(finding.fix == "unsafe" for finding in left):
        yield f"`exportable fix --unsafe` fixes {unsafe}{' more' * bool(safe)}."
    if outcome.skipped:
        yield f"Skipped {len(outcome.skipped)}."
