"""Find the file that an import names."""

import collections
from collections.abc import Iterable
from pathlib import PurePath


class Paths:
    """The files of a project, by the dotted names that they may go by."""

    def __init__(self, paths: Iterable[str]) -> None:
        #: For each file, its folders and its module's name.
        self.parts = {path: _parts(path) for path in paths}
        self._by_name: dict[str, list[str]] = collections.defaultdict(list)
        for path, parts in self.parts.items():
            if parts:
                self._by_name[parts[-1]].append(path)

    def has_module(self, name: str) -> bool:
        return name in self._by_name

    def named(self, importer: str, module: str, level: int) -> tuple[str, ...]:
        """The parts of the name of `module`, which is imported with `level` dots before it."""
        package = PurePath(importer).parts[:-level] if level else ()
        return (*package, *filter(None, module.split(".")))

    def find(self, parts: tuple[str, ...], importer: str, exact: bool) -> str | None:
        """The module whose path ends in `parts`. Of several, the one nearest to `importer`."""
        here = self.parts[importer]
        matches = [
            (sum(a == b for a, b in zip(here, found, strict=False)), -len(found), path)
            for path in self._by_name.get(parts[-1] if parts else "", ())
            if (found := self.parts[path])[0 if exact else -len(parts) :] == parts
        ]
        return max(matches)[-1] if matches else None


def _parts(path: str) -> tuple[str, ...]:
    *folders, name = PurePath(path).parts or [""]
    stem = name.removesuffix(".py")
    return tuple(folders) if stem == "__init__" else (*folders, stem)
