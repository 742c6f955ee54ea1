"""Rewrite the tables of patches, drop-ins, rules and ops. Run it after changing any of them."""

import collections
import csv
import inspect
import itertools
import re
import runpy
from pathlib import Path

from exportable import ops
from exportable.codemod import RULES
from exportable.codemod.drop_ins import DROP_INS
from exportable.engine.registry import all_patches

DOCS = Path(__file__).parent
#: The heading for each folder of `ops`.
OPS = {
    "python": "Sizes, numbers and conditions",
    "operators": "Padding",
    "attention": "Windows and relative positions",
    "detection": "Detection",
    "stereo": "Stereo",
}


def patch_table(*, operators: bool) -> str:
    patches = [
        p for p in all_patches() if p.builtin and (".operators." in f".{p.name}") == operators
    ]
    lines = ["| Patch | What it prevents |", "|---|---|"]
    for patch in sorted(patches, key=lambda patch: patch.name):
        reason = patch.reason.replace("|", r"\|")
        lines.append(f"| `{patch.name}` | {reason} |")
    return "\n".join(lines)


def drop_in_table() -> str:
    lines = ["| In place of those in | Names |", "|---|---|"]
    for home, names in itertools.groupby(DROP_INS, key=lambda name: DROP_INS[name][0]):
        lines.append(f"| `{home}` | {', '.join(f'`{name}`' for name in names)} |")
    return "\n".join(lines)


def rule_table() -> str:
    lines = ["| Code | Name | What it finds | Best fix | In memory |", "|---|---|---|---|---|"]
    for rule in RULES.values():
        fix = (rule.safety or "none") + ", on request" * rule.on_request
        memory = "yes" if rule.in_memory else "no"
        lines.append(f"| {rule.code} | {rule.name} | {rule.summary} | {fix} | {memory} |")
    return "\n".join(lines)


def ops_table() -> str:
    tables = {heading: ["| Function | What it does |", "|---|---|"] for heading in OPS.values()}
    functions = [getattr(ops, name) for name in ops.__all__ if name != "math"]
    for function in sorted(functions, key=lambda f: (f.__module__, f.__name__)):
        lines = tables[OPS.get(function.__module__.split(".")[2], OPS["python"])]
        signature = inspect.signature(function)
        bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        summary = " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())
        lines.append(f"| `{function.__name__}{inspect.Signature(bare)}` | {summary} |")
    names = ", ".join(f"`{name}`" for name in ops.math.__all__)
    tables[OPS["python"]].append(f"| `math.NAME(x)` | As in Python's `math`, for {names}. |")
    return "\n\n".join("\n".join([f"## {name}", "", *lines]) for name, lines in tables.items())


def _conformance() -> list[dict[str, str]]:
    with (DOCS.parent / "tests/conformance/results.tsv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def conformance_table() -> str:
    lines = ["| Exporter | Type | Operators | Right with torch alone | Right inside `patched` |"]
    lines.append("|---|---|---|---|---|")
    rows = _conformance()
    kinds = {(row["exporter"], row["dtype"]) for row in rows}
    for kind in sorted(kinds, key=lambda kind: (kind[0], kind[1] == "bool", kind[1])):
        chosen = [row for row in rows if (row["exporter"], row["dtype"]) == kind]
        counts = (sum(row[key] == "right" for row in chosen) for key in ("stock", "patched"))
        shares = (f"{count} ({count / len(chosen):.1%})".replace("%", " %") for count in counts)
        lines.append(f"| {' | '.join((*kind, str(len(chosen)), *shares))} |")
    return "\n".join(lines)


def failures_table() -> str:
    names = collections.defaultdict(list)
    for row in _conformance():
        if row["patched"] != "right":
            names[row["exporter"], row["dtype"], row["patched"]].append(f"`{row['operator']}`")
    lines = ["| Exporter | Type | Verdict | Operators |", "|---|---|---|---|"]
    lines += [f"| {' | '.join(kind)} | {', '.join(names[kind])} |" for kind in sorted(names)]
    return "\n".join(lines)


def unneeded_changes() -> str:
    ran, needed = set(), set()
    for row in _conformance():
        (ran if row["stock"] == "right" else needed).update(row["changes"].split())
    return ", ".join(f"`{name}`" for name in sorted(ran - needed)) + "."


def pages() -> dict[Path, str]:
    """Each page as it should be."""
    tables = {
        "model patches": patch_table(operators=False),
        "operator patches": patch_table(operators=True),
        "drop-ins": drop_in_table(),
        "rules": rule_table(),
        "ops": ops_table(),
        "conformance": conformance_table(),
        "failures": failures_table(),
        "unneeded": unneeded_changes(),
        **runpy.run_path(str(DOCS.parent / "benchmarks/sweep/tables.py"))["tables"](),
    }
    marked = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
    return {
        page: marked.sub(lambda m: f"{m[1]}{tables[m[2]]}\n{m[3]}", page.read_text("utf-8"))
        for page in (
            DOCS / "models.md",
            DOCS / "rules.md",
            DOCS / "ops.md",
            DOCS / "operators.md",
            DOCS / "libraries.md",
        )
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, "utf-8")
