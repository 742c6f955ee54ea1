"""The results of the graphs and of the codemod, as Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import Any

from benchmarks.markdown import NONE, duration, figure, megabytes, ratio, table
from benchmarks.settings import EARLIER, EXPORTERS, OURS, PEERS, TORCH
from exportable.cli.terminal import counted

Result = dict[str, Any]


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


def details(result: Result) -> str:
    """Every graph of one model, and the floor."""
    columns = (
        ("Export", "export_seconds", duration),
        ("Export memory", "export_bytes", megabytes),
        ("File", "file_bytes", megabytes),
        ("Nodes", "nodes", "{:,}".format),
        ("Load", "load_seconds", duration),
        ("Latency", "latency_seconds", duration),
        ("Inference memory", "inference_bytes", megabytes),
    )
    rows = []
    for name, graph in result["graphs"].items():
        verdict = graph["status"] + (f": {graph['detail']}" if "detail" in graph else "")
        verdict += " (by `verify`)" * (graph.get("judge") == "verify")
        cells = (show(graph[key]) if graph.get(key) else "" for _, key, show in columns)  # type: ignore[operator]
        rows.append([name, verdict, *cells])
    return (
        f"{table(['Graph', 'Verdict', *(column[0] for column in columns)], rows)}\n\n"
        f"Floor: {duration([floor(result)])}, for {figure(result['multiply_adds'] / 1e9)} G"
        f" multiply-adds at {figure(result['matmul_multiply_adds_per_second'] / 1e9)} G a second."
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
    ratios = (f"{ratio(seconds, ours)} that of {name}" for name, seconds in others.items())
    return f" The speed of our fastest graph is {'; '.join(ratios)}."


def _against_peers(results: Sequence[Result], key: str) -> Iterator[list[str]]:
    for result in results:
        ours, peer = right(result, ours=True), best_peer(result, key)

        def show(value: float) -> str:
            return megabytes(value) if key.endswith("bytes") else duration([value])

        row = [title(result), f"{show(peer[1])}, {peer[0]}" if peer else "none is right"]
        for name in OURS:
            if name not in ours:
                row.append(result["graphs"].get(name, {"status": NONE})["status"])
                continue
            value = _value(ours[name], key)
            row.append(show(value) + (f", **{ratio(peer[1], value)}**" if peer else ""))
        yield row


def _export_times(result: Result) -> list[str]:
    row = [title(result)]
    for exporter, name in zip(EXPORTERS, OURS, strict=True):
        pair = [result["graphs"].get(key, {"status": NONE}) for key in (exporter, name)]
        times = [graph.get("export_seconds") for graph in pair]
        row += [duration(t) if t else g["status"] for t, g in zip(times, pair, strict=True)]
        if all(times):
            row[-1] += f", **{ratio(*map(median, times))}**"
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
            graph = result["graphs"].get(name, {"status": NONE})
            if graph["status"] != "right":
                yield [title(result), graph["status"], *[""] * len(keys)]
                continue
            values = [result["multiply_adds"], *(_value(graph, key) for key in keys)]
            first = first or values
            cells = [f"{figure(values[0] / 1e9)} G"]
            for key, value in zip(keys, values[1:], strict=True):
                cells.append(megabytes(value) if key.endswith("bytes") else duration([value]))
            growth = (ratio(value, base) for value, base in zip(values, first, strict=True))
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
        [name, duration(samples), ratio(median(samples), base)]
        + ([megabytes(max(peaks[name]))] if peaks else [])
        for name, samples in times.items()
    )
    return (
        f"{result['package']}: {counted(result['files'], 'file')}, {result['lines']:,} lines."
        f" {result['machine']['cpu']}, {result['machine']['cores']} cores.\n\n"
        + table(header, rows)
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
            table([*header, "Floor"], ([*row, duration([floor(r)])] for row, r in latency)),
            "### Inference memory",
            table(header, _against_peers(compared, "inference_bytes")),
            "### Export time",
            table(["Model", *exports], map(_export_times, compared)),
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
        parts += ["### Growth with size", table(header, rows)]
    if codemod_result:
        parts += ["### The codemod", codemod(codemod_result)]
    return "\n\n".join(parts) or "No results are saved."
