"""Find the Python files under the paths that a user names, and the files around them."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from exportable.codemod.config import ConfigError, Configs, read_settings_text
from exportable.codemod.patterns import Patterns

#: The most that is read only to learn what calls the named files.
MAX_CONTEXT_BYTES = 12 * 2**20
MAX_CONTEXT_FOLDERS = 5000

_INSTALLED = ("site-packages", "dist-packages")
_NEVER_SOURCE = ("__pycache__", "node_modules", *_INSTALLED)
_ROOT_MARKS = ("pyproject.toml", "setup.py", "requirements.txt")


@dataclasses.dataclass
class Finder:
    """Walks folders as git would see them. All paths are absolute."""

    configs: Configs
    exclude: Patterns | None = None
    respect_gitignore: bool = True
    #: Whether `exclude` patterns also apply to paths that are named outright.
    force_exclude: bool = False
    #: Folders that could not be listed, with the reason.
    unreadable: dict[Path, str] = dataclasses.field(default_factory=dict)

    def files(self, paths: Iterable[Path]) -> list[Path]:
        """The files that `paths` name or hold, each once, by its own name rather than a link's."""
        found: list[Path] = []
        for path in paths:
            if self.force_exclude and self._excluded(path, path.is_dir()):
                continue
            found += self._files_in(path) if path.is_dir() else [path]
        unique: dict[str, Path] = {}
        for path in sorted(found, key=os.path.islink):
            unique.setdefault(os.path.realpath(path), path)
        return sorted(unique.values())

    def _files_in(self, top: Path) -> list[Path]:
        """A folder that was asked for is read even if the rules above it ignore all in it."""
        ignores = _inherited_ignores(top)
        found = [file for files in self._walk(top, ignores) for file in files]
        if found or not ignores:
            return found
        return [file for files in self._walk(top, []) for file in files]

    def context(self, paths: Sequence[Path]) -> list[Path]:
        """The files of the repositories around `paths`, or if too many, of their packages."""
        quiet = dataclasses.replace(self, unreadable={})
        folders = {path if path.is_dir() else path.parent for path in paths}
        listed: dict[Path, list[Path] | None] = {}
        found: set[Path] = set()
        for folder in folders:
            for root in filter(None, (project_root(folder), top_package(folder))):
                if root not in listed:
                    listed[root] = [] if root in paths else quiet._affordable(root)
                if listed[root] is not None:
                    found.update(listed[root] or ())
                    break
            else:
                found.update(quiet._affordable(folder, recursive=False) or ())
        return sorted(found)

    def _affordable(self, root: Path, recursive: bool = True) -> list[Path] | None:
        found: list[Path] = []
        size = 0
        with contextlib.suppress(ConfigError):
            for count, files in enumerate(self._walk(root, _inherited_ignores(root))):
                found += files
                size += sum(os.path.getsize(path) for path in files if os.path.isfile(path))
                if size > MAX_CONTEXT_BYTES or count > MAX_CONTEXT_FOLDERS:
                    return None
                if not recursive:
                    break
        return found

    def _excluded(self, path: Path, is_folder: bool, top: Path | None = None) -> bool:
        """A pattern that covers all of `top`, a folder that was asked for, does not count."""
        return any(
            patterns and patterns.covers(path, is_folder) and not (top and _all_of(top, patterns))
            for patterns in (self.exclude, self.configs.of(path.parent).exclude)
        )

    def _walk(self, top: Path, inherited: list[Patterns]) -> Iterator[list[Path]]:
        """The Python files of each folder under `top`."""
        pending = [(top, inherited)]
        while pending:
            folder, ignores = pending.pop()
            ignores = [*ignores, *_gitignore(folder, ".gitignore")]
            obey = self.respect_gitignore and self.configs.of(folder).respect_gitignore
            try:
                entries = list(os.scandir(folder))
            except OSError as error:
                self.unreadable[folder] = f"cannot be listed: {error.strerror}"
                continue
            files = []
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if entry.name.startswith(".") or not (is_folder or entry.name.endswith(".py")):
                    continue
                path = folder / entry.name
                if obey and _ignored(ignores, path, is_folder):
                    continue
                if self._excluded(path, is_folder, top):
                    continue
                if not is_folder:
                    files.append(path)
                elif not _is_environment(path):
                    pending.append((path, ignores))
            yield files


def _all_of(folder: Path, patterns: Patterns) -> bool:
    return patterns.covers(folder / "\1.py")  # a name that only a wildcard matches


def _holds(folder: Path, *names: str) -> bool:
    return any(os.path.exists(folder / name) for name in names)


def _is_environment(folder: Path) -> bool:
    return folder.name in _NEVER_SOURCE or _holds(folder, "pyvenv.cfg", "conda-meta")


def git_root(folder: Path) -> Path | None:
    """The git checkout that holds `folder`."""
    return next((above for above in (folder, *folder.parents) if _holds(above, ".git")), None)


def project_root(folder: Path) -> Path | None:
    """The git checkout that holds `folder`, or else the nearest folder with project files."""
    nearest = None
    for candidate in (folder, *folder.parents):
        if candidate.name in _INSTALLED:
            break
        if _holds(candidate, ".git"):
            return candidate
        if nearest is None and _holds(candidate, *_ROOT_MARKS):
            nearest = candidate
    return nearest


def top_package(folder: Path) -> Path | None:
    """The outermost package of which `folder` is a part."""
    top = None
    for candidate in (folder, *folder.parents):
        if not _holds(candidate, "__init__.py"):
            break
        top = candidate
    return top


def _gitignore(folder: Path, name: str) -> list[Patterns]:
    valid = []
    for line in read_settings_text(folder / name).splitlines():
        with contextlib.suppress(ValueError):  # Git passes over a malformed pattern too.
            Patterns.parse(folder, [line])
            valid.append(line)
    return [Patterns.parse(folder, valid)] if valid else []


def _ignored(ignores: Sequence[Patterns], path: Path, is_folder: bool) -> bool:
    verdicts = (patterns.verdict(path, is_folder) for patterns in reversed(ignores))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _inherited_ignores(top: Path) -> list[Patterns]:
    """The rules of the folders above `top`, unless they ignore `top`, which was asked for."""
    root = project_root(top)
    if root is None:
        return []
    ignores = _gitignore(root, ".git/info/exclude")
    for folder in reversed(top.parents):
        if folder.is_relative_to(root):
            ignores += _gitignore(folder, ".gitignore")
    places = [(folder, True) for folder in (top, *top.parents)]
    return [] if any(_ignored(ignores, *place) for place in places) else ignores
