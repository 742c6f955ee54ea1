"""The `[tool.exportable]` table of pyproject.toml."""

import codecs
import dataclasses
import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from exportable.codemod.patterns import Patterns

_KEYS = (
    "select",
    "extend-select",
    "ignore",
    "per-file-ignores",
    "exclude",
    "respect-gitignore",
    "unsafe",
    "exports",
)


class ConfigError(ValueError):
    """A pyproject.toml that cannot be used. The message names the file."""


@dataclasses.dataclass(frozen=True)
class Config:
    """The settings for one folder. `path` is the pyproject.toml that they came from, if any."""

    path: Path | None = None
    select: tuple[str, ...] = ("DEFAULT",)
    ignore: tuple[str, ...] = ()
    per_file_ignores: tuple[tuple[Patterns, tuple[str, ...]], ...] = ()
    exclude: Patterns | None = None
    respect_gitignore: bool = True
    unsafe: bool = False
    #: The options of each named export. The commands that use them check them.
    exports: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)

    def ignores_for(self, path: Path) -> tuple[str, ...]:
        """The rules that `per-file-ignores` switches off in `path`."""
        matching = (rules for patterns, rules in self.per_file_ignores if patterns.covers(path))
        return tuple(rule for rules in matching for rule in rules)


class Configs:
    """Finds the nearest pyproject.toml with a `[tool.exportable]` table, reading each once."""

    def __init__(self) -> None:
        self._known: dict[Path, Config] = {}

    def of(self, folder: Path) -> Config:
        """The settings for the files in `folder`, an absolute path."""
        if folder not in self._known:
            config = read_config(folder / "pyproject.toml")
            if config is None:
                config = Config() if folder.parent == folder else self.of(folder.parent)
            self._known[folder] = config
        return self._known[folder]


def read_settings_text(path: Path) -> str:
    """A settings file as text, with the byte order marks that Windows tools add. "" if absent."""
    try:
        data = path.read_bytes() if path.is_file() else b""
    except PermissionError:
        return ""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def read_config(path: Path) -> Config | None:
    """The settings in the file at `path`, or None if it has none."""
    text = read_settings_text(path)
    if "exportable" not in text:  # Other tools' mistakes need not stop this one.
        return None
    try:
        tools = tomllib.loads(text).get("tool")
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    if not isinstance(tools, dict) or "exportable" not in tools:
        return None
    try:
        return _from_table(path, tools["exportable"])
    except ValueError as error:
        raise ConfigError(f"{path}: [tool.exportable]: {error}") from None


def _from_table(path: Path, table: Any) -> Config:
    if not isinstance(table, dict):
        raise ValueError("must be a table")
    for key in table:
        if key not in _KEYS:
            close = difflib.get_close_matches(key, _KEYS, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The keys: {', '.join(_KEYS)}."
            raise ValueError(f"unknown key {key!r}. {hint}")
    per_file = table.get("per-file-ignores", {})
    if not isinstance(per_file, dict):
        raise ValueError('per-file-ignores must be a table, such as { "legacy/*" = ["CODE"] }')
    exports = table.get("exports", {})
    if not isinstance(exports, dict) or not all(isinstance(e, dict) for e in exports.values()):
        raise ValueError("each export needs a table of its own: [tool.exportable.exports.NAME]")
    select = _strings(table, "select") if "select" in table else Config.select
    return Config(
        path=path,
        select=select + _strings(table, "extend-select"),
        ignore=_strings(table, "ignore"),
        per_file_ignores=tuple(
            (Patterns.parse(path.parent, [pattern]), _strings(per_file, pattern))
            for pattern in per_file
        ),
        exclude=Patterns.parse(path.parent, _strings(table, "exclude")),
        respect_gitignore=_boolean(table, "respect-gitignore", Config.respect_gitignore),
        unsafe=_boolean(table, "unsafe", Config.unsafe),
        exports=exports,
    )


def _strings(table: dict[str, Any], key: str) -> tuple[str, ...]:
    value = table.get(key, [])
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"{key} must be a list of strings, not {value!r}")
    return tuple(value)


def _boolean(table: dict[str, Any], key: str, default: bool) -> bool:
    value = table.get(key, default)
    if not isinstance(value, bool):
        raise ValueError(f"{key} must be true or false, not {value!r}")
    return value
