"""The `exportable` command. Only `export`, `verify` and what concerns patches import torch."""


def main() -> None:
    """Run a command, and exit: 0 if fine, 1 for findings or a wrong graph, 2 for bad input."""
    from exportable.cli.app import app

    app(prog_name="exportable")
