"""Results as Markdown."""

import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import Any

from benchmarks.settings import EARLIER, EXPORTERS, OURS, PEERS, TORCH
from exportable.cli.terminal import counted

Result = dict[str, Any]
_NONE = "n/a"


def title(result: Result) -> str:
    return str(result.get("title", result["name"]))


def right(result: Result, ours: bool) -> dict[str, Result]:
    """The graphs that count, ours or the stock ones."""
    graphs, names = result["graphs"].items(), OURS if ours else PEERS
    return {name: graph for name, graph in graphs if graph["status"] == "right" and name in names}


def all_ours_right(result: Result) -> bool:
    return all(g["status"] == "right" for name, g in result["graphs"].items() if name in OURS)


def with_peers(results: Iterable[Result]) -> list[Result]:
    return [result for result in results if set(result["graphs"]) & set(PEERS)]


def floor(result: Result) -> float:
    return result["multiply_adds"] / result["matmul_multiply_adds_per_second"]


def _value(graph: Result, key: str) -> float:
    return median(graph[key]) if isinstance(graph[key], list) else graph[key]


def best_peer(result: Result, key: str) -> tuple[str, float] | None:
    """The right peer with the least `key`, and that value."""
    values = {name: _value(graph, key) for name, graph in right(result, ours=False).items()}
    return min(values.items(), key=lambda item: item[1], default=None)


def _number(value: float) -> str:
    """Three significant digits, and no exponent."""
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0)}f}" if value > 0 else "0"


def _time(samples: Sequence[float]) -> str:
    """The median, and the range if there is one."""
    scale, unit = (1000, "ms") if median(samples) < 1 else (1, "s")
    middle, low, high = (_number(f(samples) * scale) for f in (median, min, max))
    return f"{middle} {unit}" + (f" ({low} to {high})" if len(samples) > 1 else "")


def _size(count: float) -> str:
    return f"{_number(count / 1e6)} MB"


def _ratio(a: float, b: float) -> str:
    return f"{a / b:.2f}x" if b > 0 else _NONE


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', '/') for c in line)} |" for line in lines)


def details(result: Result) -> str:
    """Every graph of one model, and the floor."""
    columns = (
        ("Export", "export_seconds", _time),
        ("Export memory", "export_bytes", _size),
        ("File", "file_bytes", _size),
        ("Nodes", "nodes", "{:,}".format),
        ("Load", "load_seconds", _time),
        ("Latency", "latency_seconds", _time),
        ("Inference memory", "inference_bytes", _size),
    )
    rows = []
    for name, graph in result["graphs"].items():
        verdict = graph["status"] + (f": {graph['detail']}" if "detail" in graph else "")
        verdict += " (by `verify`)" * (graph.get("judge") == "verify")
        cells = (show(graph[key]) if graph.get(key) else "" for _, key, show in columns)  # type: ignore[operator]
        rows.append([name, verdict, *cells])
    return (
        f"{_table(['Graph', 'Verdict', *(column[0] for column in columns)], rows)}\n\n"
        f"Floor: {_time([floor(result)])}, for {_number(result['multiply_adds'] / 1e9)} G"
        f" multiply-adds at {_number(result['matmul_multiply_adds_per_second'] / 1e9)} G a second."
        f"{_speedups(result)}"
    )


def _speedups(result: Result) -> str:
    """Our fastest graph against the best stock one, torch itself and the floor."""
    key, graphs = "latency_seconds", result["graphs"]
    ours = min((_value(graph, key) for graph in right(result, ours=True).values()), default=None)
    if ours is None:
        return ""
    others = {f"the best stock graph, {p[0]}": p[1] for p in [best_peer(result, key)] if p}
    others |= {
        n: _value(graphs[n], key)
        for n in (*TORCH, EARLIER)
        if graphs.get(n, {}).get("status") == "right"
    }
    others["the floor"] = floor(result)
    ratios = (f"{_ratio(seconds, ours)} that of {name}" for name, seconds in others.items())
    return f" The speed of our fastest graph is {'; '.join(ratios)}."


def _against_peers(results: Sequence[Result], key: str) -> Iterator[list[str]]:
    for result in results:
        ours, peer = right(result, ours=True), best_peer(result, key)

        def show(value: float) -> str:
            return _size(value) if key.endswith("bytes") else _time([value])

        row = [title(result), f"{show(peer[1])}, {peer[0]}" if peer else "none is right"]
        for name in OURS:
            if name not in ours:
                row.append(result["graphs"].get(name, {"status": _NONE})["status"])
                continue
            value = _value(ours[name], key)
            row.append(show(value) + (f", **{_ratio(peer[1], value)}**" if peer else ""))
        yield row


def _export_times(result: Result) -> list[str]:
    row = [title(result)]
    for exporter, name in zip(EXPORTERS, OURS, strict=True):
        pair = [result["graphs"].get(key, {"status": _NONE}) for key in (exporter, name)]
        times = [graph.get("export_seconds") for graph in pair]
        row += [_time(t) if t else g["status"] for t, g in zip(times, pair, strict=True)]
        if all(times):
            row[-1] += f", **{_ratio(*map(median, times))}**"
    return row


def _scaling(results: Sequence[Result]) -> Iterator[list[str]]:
    """Each point of each series, with its growth over the smallest."""
    keys = ("latency_seconds", "inference_bytes", "export_seconds", "export_bytes")
    for series in dict.fromkeys(result["series"] for result in results if result.get("series")):
        first: list[float] = []
        points = [result for result in results if result.get("series") == series]
        shared = (name for name in OURS if all(name in point["graphs"] for point in points))
        name = next(shared, OURS[0])
        if len(points) < 2:
            continue
        for result in sorted(points, key=lambda result: result["multiply_adds"]):
            graph = result["graphs"].get(name, {"status": _NONE})
            if graph["status"] != "right":
                yield [title(result), graph["status"], *[""] * len(keys)]
                continue
            values = [result["multiply_adds"], *(_value(graph, key) for key in keys)]
            first = first or values
            cells = [f"{_number(values[0] / 1e9)} G"]
            for key, value in zip(keys, values[1:], strict=True):
                cells.append(_size(value) if key.endswith("bytes") else _time([value]))
            growth = (_ratio(value, base) for value, base in zip(values, first, strict=True))
            yield [title(result), *(f"{c}, {g}" for c, g in zip(cells, growth, strict=True))]


def _hardware(machine: Result) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    gpu = f"{machine['gpu']}; " if "gpu" in machine else ""
    return f"{gpu}{machine['cpu']}, {machine['cores']} cores; {versions}"


def conditions(results: Sequence[Result]) -> str:
    """What the results were measured on. Models that were run differently are named."""
    groups: dict[str, list[str]] = {}
    for result in results:
        text = (
            f"onnxruntime's {result.get('device', 'cpu').upper()} provider,"
            f" {result.get('precision', 'float32')}, threads: {result['threads']}."
            " exportable's graphs use"
            f' `target="{result["target"]}"`. {_hardware(result["machine"])}.'
        )
        groups.setdefault(text, []).append(title(result))
    usual, *others = sorted(groups, key=lambda text: -len(groups[text]))
    exceptions = (f"Except {'; '.join(groups[text])}: measured on {text}" for text in others)
    return "\n\n".join([f"Measured on {usual}", *exceptions])


def codemod(result: Result) -> str:
    times, peaks = result["seconds"], result.get("peak_bytes")
    base = median(times["ast.parse"])
    header = ["Command", "Time", "Against `ast.parse`", *["Peak memory"] * bool(peaks)]
    rows = (
        [name, _time(samples), _ratio(median(samples), base)]
        + ([_size(max(peaks[name]))] if peaks else [])
        for name, samples in times.items()
    )
    return (
        f"{result['package']}: {counted(result['files'], 'file')}, {result['lines']:,} lines."
        f" {result['machine']['cpu']}, {result['machine']['cores']} cores.\n\n"
        + _table(header, rows)
        + (f"\n\n{codemod(result['large'])}" if "large" in result else "")
    )


def page(results: Sequence[Result], codemod_result: Result | None, chart: str) -> str:
    """The generated part of docs/benchmarks.md."""
    parts = [conditions(results)] if results else []
    if compared := with_peers(results):
        header = ["Model", "Best right peer", *(f"exportable, {name}" for name in EXPORTERS)]
        latency = zip(_against_peers(compared, "latency_seconds"), compared, strict=True)
        exports = [f"{who}, {name}" for name in EXPORTERS for who in ("Stock", "exportable")]
        parts += [
            f"![The latency of each graph of each model]({chart})",
            "### Latency",
            _table([*header, "Floor"], ([*row, _time([floor(r)])] for row, r in latency)),
            "### Inference memory",
            _table(header, _against_peers(compared, "inference_bytes")),
            "### Export time",
            _table(["Model", *exports], map(_export_times, compared)),
        ]
    if rows := list(_scaling(results)):
        header = [
            "Model",
            "Multiply-adds",
            "Latency",
            "Inference memory",
            "Export",
            "Export memory",
        ]
        parts += ["### Growth with size", _table(header, rows)]
    if codemod_result:
        parts += ["### The codemod", codemod(codemod_result)]
    return "\n\n".join(parts) or "No results are saved."
