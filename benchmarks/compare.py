"""Compare exportable with the stock exporters and the simplifiers, on any model.

python -m benchmarks.compare torchvision:mvit_v2_s --input 1x3x16x224x224
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks import tables
from benchmarks.settings import Settings
from exportable.cli import terminal
from exportable.cli.options import with_option_groups
from exportable.cli.spec import ModelSpec
from exportable.codemod.files import write_atomically


def compare(name: str, spec: ModelSpec, settings: Settings) -> dict[str, Any]:
    """Every measurement of one model. `name` is its folder under `settings.work`."""
    from benchmarks.jobs import preload
    from benchmarks.making import Workshop
    from benchmarks.timing import Race

    start = time.monotonic()

    def say(step: str) -> None:
        terminal.console(stderr=True).print(f"{time.monotonic() - start:5.0f} s  {name}: {step}")

    preload(spec)
    with tempfile.TemporaryDirectory() as scratch:
        workshop = Workshop(spec, settings, (settings.work or Path(scratch)) / name, say)
        machine = workshop.machine()
        reference = workshop.reference()
        graphs = workshop.graphs()
        rate = Race(workshop, graphs, reference["dynamic"]).run()
    say("done")
    return {
        "name": name,
        **reference,
        "matmul_multiply_adds_per_second": rate,
        "threads": settings.threads,
        "target": settings.target,
        "device": settings.device,
        "precision": settings.precision,
        "machine": machine,
        "graphs": graphs,
    }


def save(path: Path, result: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, f"{terminal.to_json(**result)}\n".encode())


def as_app(command: Callable[..., None]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
    )
    app.command()(terminal.reporting_errors(with_option_groups(command)))
    return app


def main(
    spec: ModelSpec,
    settings: Settings,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Also save every sample, as JSON.")
    ] = None,
) -> None:
    """Compare exportable with the stock exporters, alone and followed by onnxslim and onnxsim."""
    result = compare(Path(spec.source_and_name()[1]).name, spec, settings)
    if output:
        save(output, result)
    print(tables.details(result), tables.conditions([result]), sep="\n\n")
    raise typer.Exit(0 if tables.all_ours_right(result) else 1)


app = as_app(main)

if __name__ == "__main__":
    app()
