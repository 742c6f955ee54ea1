"""The saved waiting times as Markdown."""

from collections.abc import Callable, Iterator, Mapping
from statistics import geometric_mean

from benchmarks.markdown import duration, ratio, table
from benchmarks.tables import Result


def _seconds(record: Result) -> str:
    if "seconds" not in record:
        return str(record["status"])
    return duration([record["seconds"]]) + (", refused" * (record.get("status") == "refused"))


def _export(rows: list[Result]) -> Iterator[str]:
    """A refusal takes time too, but only two verified files are compared."""
    lines, gains = [], []
    for row in rows:
        ours, earlier = row["ours"], row.get("earlier", {"status": "n/a"})
        lines.append([row["model"], _seconds(earlier), _seconds(ours)])
        if ours["status"] == earlier["status"] == "verified":
            gains.append(earlier["seconds"] / ours["seconds"])
            lines[-1][-1] += f", **{ratio(gains[-1], 1)}**"
    yield table(["Model", "The first release", "Now"], lines)
    if gains:
        mean = ratio(geometric_mean(gains), 1)
        yield f"The geometric mean of the {len(gains)} that both verify is **{mean}**."
    for row in rows:
        if "stock" in row and row["ours"]["status"] == "verified":
            times = ratio(row["stock"]["seconds"], row["ours"]["seconds"])
            yield (
                f"For {row['model']}, stock dynamo's export alone takes {_seconds(row['stock'])},"
                f" which is **{times}** as long."
            )


def _patched(rows: list[Result]) -> Iterator[str]:
    cells: dict[str, dict[str, str]] = {}
    for row in rows:
        column = f"{row['sizes'].capitalize()}, {row['exporter']}"
        cell = f"{row['stock']['seconds']:.1f} s, {row['patched']['seconds']:.1f} s"
        cells.setdefault(row["model"], {})[column] = cell
    columns = list(next(iter(cells.values())))
    yield "Each cell has the stock export's time, then that inside `patched`."
    yield table(["Model", *columns], ([model, *row.values()] for model, row in cells.items()))
    more = [row["patched"]["first"] - row["stock"]["first"] for row in rows]
    yield f"The first export in a process takes {min(more):.1f} to {max(more):.1f} s more again."


def _verify(rows: list[Result]) -> Iterator[str]:
    header = [
        "Size",
        "Seed",
        "Model",
        "Graph",
        "`verify`",
        "Against their sum",
        "Trials with flips",
    ]
    lines = (
        [
            *(row["size"], str(row["seed"]), duration([row["eager"]]), duration([row["graph"]])),
            *(_seconds(row), ratio(row["seconds"], row["eager"] + row["graph"])),
            f"{row['with_flips']} of {row['trials']}",
        ]
        for row in rows
    )
    yield table(header, lines)


_SECTIONS: dict[str, tuple[str, Callable[[list[Result]], Iterator[str]]]] = {
    "waiting_export": ("From a model to a verified file", _export),
    "waiting_patched": ("`patched` around a model that needs no patch", _patched),
    "waiting_verify": ("Verifying HITNet", _verify),
}


def sections(saved: Mapping[str, Result]) -> Iterator[str]:
    """The paragraphs for those of the result files that are there."""
    for name, (title, paragraphs) in _SECTIONS.items():
        if name in saved:
            yield f"### {title}"
            yield f"CPU seconds on one thread. {saved[name]['machine']['cpu']}."
            yield from paragraphs(saved[name]["rows"])
