"""The six commands, assembled."""

from typing import Annotated

import typer

import exportable
from exportable.cli import catalog, graphs, sources
from exportable.cli.options import with_option_groups
from exportable.cli.terminal import reporting_errors

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status 0: fine. 1: findings, or a wrong graph. 2: bad usage or input.",
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"exportable {exportable.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """ONNX exports of PyTorch models that are right at every shape they claim."""


for _name, _command in (
    ("export", graphs.export),
    ("verify", graphs.verify),
    ("check", sources.check),
    ("fix", sources.fix),
    ("list", catalog.list_),
    ("explain", catalog.explain),
):
    app.command(_name)(reporting_errors(with_option_groups(_command)))
