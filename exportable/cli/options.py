"""Options that several commands share are declared once, as the fields of a dataclass."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import typer


def option(panel: str, *names: str, help: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel, **more)


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each parameter of `command` that is a dataclass into one option for each field."""
    groups = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        kind = parameter.annotation
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            groups[name] = kind
            parameters += inspect.signature(kind).parameters.values()
        else:
            parameters += [parameter]

    @functools.wraps(command)
    def run(**options: Any) -> None:
        for name, kind in groups.items():
            fields = {field.name: options.pop(field.name) for field in dataclasses.fields(kind)}
            options[name] = kind(**fields)
        command(**options)

    run.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [p.replace(kind=p.KEYWORD_ONLY) for p in parameters]
    )
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
