"""Take the measurements, each in a new process, and save them for docs/benchmarks.md."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.compare import save
from benchmarks.settings import EXPORTERS, machine
from benchmarks.waiting.models import HARD, PLAIN

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "benchmarks" / "results"
_MOST_SECONDS = 1800

Names = Annotated[list[str] | None, typer.Argument(help="Only these models.")]
Results = Annotated[Path, typer.Option(help="The folder of the result files.")]
app = typer.Typer(no_args_is_help=True, add_completion=False)


def measure(*arguments: str, release: Path | None = None) -> dict[str, Any]:
    folders = os.pathsep.join(map(str, filter(None, (release, ROOT))))
    command = [sys.executable, "-P", "-m", "benchmarks.waiting.worker", *arguments]
    done = subprocess.run(
        command,
        env=os.environ | {"PYTHONPATH": folders},
        capture_output=True,
        text=True,
        timeout=_MOST_SECONDS,
    )
    if done.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{done.stderr[-2000:]}")
    record: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    print(*arguments, *filter(None, [release]), record, flush=True)
    return record


def _chosen(names: list[str] | None, known: dict[str, Any]) -> list[str]:
    if unknown := [name for name in names or () if name not in known]:
        raise typer.BadParameter(f"no model is named {unknown[0]}. The models: {', '.join(known)}")
    return names or list(known)


@app.command()
def export(
    names: Names = None,
    earlier: Annotated[
        Path | None, typer.Option(help="A folder that `pip install --target` put a release in.")
    ] = None,
    results: Results = RESULTS,
) -> None:
    """From a model to a verified file, with dynamic sizes."""
    if earlier and not (earlier / "exportable" / "__init__.py").is_file():
        raise typer.BadParameter(f"{earlier} holds no release of exportable")
    rows = []
    for name in _chosen(names, HARD):
        row = {"model": name, "ours": measure("export", name)}
        if earlier:
            row["earlier"] = measure("export", name, release=earlier.resolve())
        if name == "swin":
            row["stock"] = measure("stock", name)
        rows.append(row)
        save(results / "waiting_export.json", {"machine": machine(), "rows": rows})


@app.command()
def patched(names: Names = None, results: Results = RESULTS) -> None:
    """What `patched` adds to the export of a model that needs no patch."""
    rows = []
    for case in itertools.product(_chosen(names, PLAIN), EXPORTERS, ("static", "dynamic")):
        row = dict(zip(("model", "exporter", "sizes"), case, strict=True))
        rows.append(row | {side: measure("patched", *case, side) for side in ("stock", "patched")})
        save(results / "waiting_patched.json", {"machine": machine(), "rows": rows})


@app.command()
def verify(
    hitnet: Annotated[Path, typer.Argument(help="A checkout of zjjMaiMai/TinyHITNet.")],
    size: str = "720x1280",
    seeds: Annotated[int, typer.Option(help="How many sets of weights and images.")] = 2,
    results: Results = RESULTS,
) -> None:
    """Verifying HITNet, against one run of the model and one of its graph."""
    rows = [
        {"size": size, "seed": seed} | measure("verify", str(hitnet), size, str(seed))
        for seed in range(seeds)
    ]
    save(results / "waiting_verify.json", {"machine": machine(), "rows": rows})


if __name__ == "__main__":
    app()
