"""The commands `list` and `explain`."""

import enum
import textwrap
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from rich.table import Table
from rich.text import Text

from exportable.cli import terminal
from exportable.cli.terminal import UsageError
from exportable.codemod import RULES

Entry = dict[str, Any]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Kind(enum.StrEnum):
    patches = "patches"
    rules = "rules"
    findings = "findings"


def _rules() -> list[Entry]:
    keys = ("code", "name", "summary", "explanation", "before", "after", "safety", "on_request")
    return [{key: getattr(RULES[code], key) for key in keys} for code in sorted(RULES)]


def _findings() -> list[Entry]:
    from exportable.explanations import EXPLANATIONS

    return [{"code": code, "explanation": text} for code, text in sorted(EXPLANATIONS.items())]


def _patches() -> list[Entry]:
    from exportable.engine.registry import all_patches

    return [
        {
            "name": patch.name,
            "model": patch.model,
            "reason": " ".join(patch.reason.split()),
            "details": patch.details,
            "targets": list(patch.target_names),
        }
        for patch in sorted(all_patches(), key=lambda patch: patch.name)
    ]


_ENTRIES = {Kind.patches: _patches, Kind.rules: _rules, Kind.findings: _findings}


def list_(
    kind: Annotated[Kind | None, typer.Argument(help="By default, patches and rules.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the patches, the source rules, or the codes of the findings in reports."""
    listed = {k: _ENTRIES[k]() for k in ([kind] if kind else [Kind.patches, Kind.rules])}
    if as_json:
        print(terminal.to_json(**{str(k): entries for k, entries in listed.items()}))
        return
    console = terminal.console()
    for each, entries in listed.items():
        rows = [_row(each, entry) for entry in entries]
        if not console.is_terminal:  # One line an entry, for grep.
            for row in rows:
                print(*row.values(), sep="\t")
        elif rows:
            table = Table(box=None, title=each.capitalize(), title_justify="left", pad_edge=False)
            for index, header in enumerate(rows[0]):
                table.add_column(header, style=None if index else "cyan", overflow="fold")
            for row in rows:
                table.add_row(*map(Text, row.values()))
            console.print(table, "", soft_wrap=False)


def _row(kind: Kind, entry: Entry) -> dict[str, str]:
    if kind == Kind.patches:
        return {"Name": entry["name"], "Model": entry["model"] or "", "Reason": entry["reason"]}
    if kind == Kind.findings:
        opening = entry["explanation"].strip().split("\n\n")[0]
        return {"Code": entry["code"], "Meaning": " ".join(opening.split())}
    return {
        "Code": entry["code"],
        "Name": entry["name"],
        "Fix": _fix_label(entry),
        "Summary": entry["summary"],
    }


def _fix_label(rule: Entry) -> str:
    return (rule["safety"] or "none") + (", on request" if rule["on_request"] else "")


def explain(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help="A rule's code or name, a finding's code, or a patch's name."
        ),
    ],
    as_json: AsJson = False,
) -> None:
    """Explain a rule, with code before and after, or a finding, or a patch."""
    wanted, known = name.strip().strip("[]").lower(), []
    found: dict[Kind, list[Entry]] = {}
    for kind in (Kind.rules, Kind.findings, Kind.patches):
        if kind == Kind.patches and found:
            break  # Patches need torch, which takes seconds to import.
        for entry in _ENTRIES[kind]():
            names = [entry[key] for key in ("code", "name", "model") if entry.get(key)]
            known += names
            if any(f"{candidate.lower()}.".startswith(f"{wanted}.") for candidate in names):
                found.setdefault(kind, []).append(entry)
    if not found:
        hint = terminal.suggestion(wanted, known) or " `exportable list` shows them."
        raise UsageError(f"no rule, finding or patch is named {name!r}.{hint}")
    if as_json:
        print(terminal.to_json(**{str(kind): entries for kind, entries in found.items()}))
        return
    pages = ("\n\n".join(_page(kind, e)) for kind, entries in found.items() for e in entries)
    console, text = terminal.console(), "\n\n".join(pages)
    if console.is_terminal:
        from rich.markdown import Markdown

        console.print(Markdown(text, code_theme="ansi_dark"), soft_wrap=False)
    else:
        print(text)


def _page(kind: Kind, entry: Entry) -> Iterator[str]:
    """The paragraphs of a page of Markdown."""
    if kind == Kind.patches:
        yield f"# {entry['name']}" + (f" ({entry['model']})" if entry["model"] else "")
        yield entry["details"].strip()
        yield "Replaces:"
        yield "\n".join(f"- `{target}`" for target in entry["targets"])
        yield f"Switch it off with `--skip {entry['name']}`."
    elif kind == Kind.findings:
        yield f"# {entry['code']}"
        yield entry["explanation"].strip()
    else:
        yield f"# {entry['code']}: {entry['name']}"
        yield entry["summary"]
        yield entry["explanation"].strip()
        yield f"Fix: {_fix_label(entry)}."
        for heading in ("before", "after"):
            if entry[heading]:
                yield f"## {heading.capitalize()}"
                yield f"```python\n{textwrap.dedent(entry[heading]).strip()}\n```"
