"""The tables of docs/libraries.md, from the result files. This imports none of the libraries."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parents[1] / "results/sweep"
#: Under this many tolerances, other values hardly move the output, and a match proves little.
_WEAK_SIGNAL = 10

Row = dict[str, Any]


def tables(folder: Path = RESULTS) -> dict[str, str]:
    """By the name of their marker in the page."""
    files = {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}
    rows = {(lib, name): row for lib, file in files.items() for name, row in file["models"].items()}
    ran = {key: row for key, row in rows.items() if "ours" in row}
    counts = [
        _counts(f"{library} {file['versions'][library]}", file["models"].values())
        for library, file in files.items()
    ]
    header = ["Library", "Models", "Sizes vary", "Right with torch's tracer", "Right with `export`"]
    header += ["Refused with a line", "Refused with no line", "Wrong", "Gave no answer"]
    failures = [
        [f"{library} `{name}`", _status(row, "tracer"), _status(row, "dynamo"), *_outcome(row)]
        for (library, name), row in ran.items()
        if _status(row, "ours") != "right"
    ]
    right = {key: row for key, row in ran.items() if _status(row, "ours") == "right"}
    remarks = {
        "Not run": [key for key in rows if key not in ran],
        "Right with torch alone, and not with `export`": [
            key
            for key, row in ran.items()
            if key not in right and "right" in (_status(row, "tracer"), _status(row, "dynamo"))
        ],
        "Right, with a warning": [key for key, row in right.items() if row["ours"]["warnings"]],
        "Right under dynamo, after the tracer failed": [
            key for key, row in right.items() if row["axes"] and row["ours"]["exporter"] == "dynamo"
        ],
        "Right, but the output hardly follows the input": [
            key for key, row in right.items() if row["signal"] < _WEAK_SIGNAL
        ],
    }
    columns = ["Model", "Torch's tracer", "Torch's dynamo", "`export`", "Where and why"]
    return {
        "library counts": _table(header, [*counts, _counts("All", rows.values())]),
        "library failures": _table(columns, failures) if failures else "None.",
        "library remarks": _table(
            ["Remark", "Models"], [[remark, _names(keys)] for remark, keys in remarks.items()]
        ),
    }


def _status(row: Row, export: str) -> str:
    return str(row.get(export, {}).get("status", "not run"))


def _counts(title: str, rows: Iterable[Row]) -> list[Any]:
    ran = [row for row in rows if "ours" in row]
    varying = sum(bool(set(row["axes"]) - {"batch"}) for row in ran)
    stock = sum(_status(row, "tracer") == "right" for row in ran)
    statuses = ("right", "refused with a line", "refused with no line", "wrong", "gave no answer")
    ours = (sum(_status(row, "ours") == status for row in ran) for status in statuses)
    return [title, len(ran), varying, stock, *ours]


def _outcome(row: Row) -> list[str]:
    ours = row["ours"]
    warned = f", with the warning `{'`, `'.join(ours['warnings'])}`" if ours.get("warnings") else ""
    place = f"`{ours['line']}`: " if "line" in ours else ""
    return [ours["status"] + warned, place + ours["detail"].replace("|", r"\|")]


def _names(keys: Iterable[tuple[str, str]]) -> str:
    return ", ".join(f"{library} `{name}`" for library, name in keys) or "None"


def _table(header: list[str], rows: Iterable[list[Any]]) -> str:
    lines = [f"| {' | '.join(map(str, cells))} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
