"""The chart of docs/benchmarks.md: one panel a model, one bar a graph."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks import tables
from benchmarks.settings import EARLIER, OURS

_COLUMNS = 2


def draw(results: Sequence[tables.Result], path: Path) -> None:
    rows = math.ceil(len(results) / _COLUMNS)
    figure = Figure(figsize=(10, 2.4 * rows + 0.4), layout="constrained")
    for index, result in enumerate(results, 1):
        _panel(figure.add_subplot(rows, _COLUMNS, index), result)
    figure.supxlabel(
        "Median latency in ms, and its range. Shorter is better. The dashed line is the floor.",
        fontsize=9,
    )
    figure.savefig(path, dpi=110, metadata={"Software": None})


def _panel(axes: Axes, result: tables.Result) -> None:
    graphs = {name: graph for name, graph in result["graphs"].items() if name != EARLIER}
    for row, (name, graph) in enumerate(graphs.items()):
        label, end = graph["status"], 0.0
        if label == "right":
            samples = [1000 * seconds for seconds in graph["latency_seconds"]]
            middle, end = median(samples), max(samples)
            colour = "#1f77b4" if name in OURS else "#b8b8b8"
            spread = [[middle - min(samples)], [end - middle]]
            axes.barh(row, middle, xerr=spread, color=colour, error_kw={"linewidth": 0.8})
            label = f"{middle:,.{0 if middle >= 100 else 1}f}"
        axes.annotate(label, (end, row), (4, 0), textcoords="offset points", va="center", size=8)
    axes.axvline(1000 * tables.floor(result), color="black", linestyle="--", linewidth=0.8)
    axes.set_yticks(range(len(graphs)), list(graphs))
    axes.set_ylim(len(graphs) - 0.4, -0.6)
    axes.set_xlim(0, axes.get_xlim()[1] * 1.12)
    axes.set_title(tables.title(result), loc="left", fontsize=10, fontweight="bold")
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
