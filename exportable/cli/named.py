"""Exports that have a name in pyproject.toml. Their tables become the defaults of the options."""

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import typer

from exportable.cli.terminal import UsageError, listing, reporting_errors, suggestion
from exportable.cli.values import INPUT_SUFFIXES, LIBRARIES, split_name
from exportable.codemod.config import Config, ConfigError, Configs

#: The options that name a file, which is then relative to pyproject.toml.
_FILES = ("checkpoint", "engine", "keep-refused", "output", "report")
#: Those that take KEY=VALUE. A table may stand for them, and a flag overrides only its own key.
_KEYED = ("arg", "forward-arg", "metadata")


@reporting_errors
def expand(context: typer.Context, value: str) -> str:
    """The MODEL that `value` stands for. Runs before the options are read."""
    commands = getattr(context.find_root().command, "commands", {})
    if ":" in value or "export" not in commands:
        return value
    try:
        config = Configs().of(Path.cwd())
    except ConfigError as error:
        raise UsageError(str(error)) from error
    if config.path is None or value not in config.exports:
        if config.exports and not os.path.isdir(os.path.expanduser(value)):
            hint = suggestion(value, config.exports) or f" It has: {listing(config.exports)}."
            raise UsageError(f"{config.path} has no export named {value!r}.{hint}")
        return value
    try:
        defaults = dict(_defaults(config, value, commands["export"].params))
    except UsageError as error:
        raise UsageError(f"{config.path}: [tool.exportable.exports.{value}]: {error}") from error
    if context.command.name == "verify":  # The report that `export` wrote stays.
        defaults |= {"graph": defaults["output"], "file": None}
    context.default_map = {key: item for key, item in defaults.items() if item is not None}
    return defaults["model"]


def merge(
    context: typer.Context, option: typer.CallbackParam, value: list[str] | None
) -> list[str]:
    """The items of a keyed option, with those of the named export whose keys are not among them."""
    given = list(value or ())
    key = _metadata_key if option.name == "metadata" else _key
    keys = set(map(key, given))
    stored = (context.default_map or {}).get(option.name or "", ())
    return [text for text in stored if key(text) not in keys] + given


def _key(text: str) -> str:
    return (split_name(text)[0] or "").replace("-", "_")


def _metadata_key(text: str) -> str:
    return text.partition("=")[0]


def _defaults(config: Config, name: str, options: list[Any]) -> Iterator[tuple[str, Any]]:
    assert config.path is not None
    folder, table = config.path.parent, {"output": f"{name}.onnx", **config.exports[name]}
    known = {flag[2:]: o for o in options for flag in o.opts if flag.startswith("--")}
    model = table.pop("model", None)
    if not isinstance(model, str):
        raise UsageError('it needs a model, such as model = "nets.py:Net"')
    yield "model", _model_from(folder, model)
    for key, value in table.items():
        if key not in known:
            raise UsageError(f"unknown key {key!r}.{suggestion(key, ['model', *known])}")
        option = known[key]
        if option.is_flag:
            if not isinstance(value, bool):
                raise UsageError(f"{key} must be true or false, not {value!r}")
            yield option.name, value
            continue
        texts = [_from(folder, key, text) for text in _texts(key, value, option.multiple)]
        yield option.name, texts if option.multiple else texts[0]


def _texts(key: str, value: Any, is_repeatable: bool) -> list[str]:
    """`value` as it would be typed."""
    if key in _KEYED and isinstance(value, Mapping):
        return list(_pairs(value, str if key == "metadata" else repr))
    items = value if is_repeatable and isinstance(value, list) else [value]
    if not all(type(item) in (str, int, float) for item in items):
        lists = ", or a list of those" * is_repeatable
        raise UsageError(f"{key} must be text or a number{lists}, not {value!r}")
    return [str(item) for item in items]


def _pairs(table: Mapping[str, Any], spell: Any) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, Mapping):  # which is what TOML makes of a key with a dot
            yield from (f"{key}.{pair}" for pair in _pairs(value, spell))
        else:
            yield f"{key}={spell(value)}"


def _from(folder: Path, key: str, text: str) -> str:
    """`text`, with a file's name in it made to hold from the current folder."""
    name, rest = split_name(text)
    if key in ("input", "example") and rest.lower().endswith(INPUT_SUFFIXES):
        return f"{name}=" * bool(name) + _path(folder, rest)
    return _path(folder, text) if key in _FILES else text


def _path(folder: Path, text: str) -> str:
    path = Path(text).expanduser()
    return str(path if folder == Path.cwd() else folder / path)


def _model_from(folder: Path, model: str) -> str:
    saved = model.removeprefix("hf:")
    if saved and os.path.isdir(_path(folder, saved)):
        return f"hf:{_path(folder, saved)}"
    source, _, name = model.rpartition(":")
    if model.partition(":")[0] in LIBRARIES or not source:
        return model
    if source.endswith(".py") or "/" in source or os.sep in source:
        return f"{_path(folder, source)}:{name}"
    sys.path.insert(0, str(folder))
    return model
