"""Patterns in .gitignore syntax."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

#: A last part for both patterns and paths. Git matches each path on its own, but pathspec lets a
#: pattern that matches a folder match all inside it, so that `!*/` would take back every file.
_END = "/\0"


class _Pattern(NamedTuple):
    spec: GitIgnoreSpec
    takes_back: bool
    folders_only: bool


@dataclasses.dataclass(frozen=True)
class Patterns:
    """Patterns that are relative to `folder`."""

    folder: Path
    patterns: Sequence[_Pattern]

    @classmethod
    def parse(cls, folder: Path, lines: Iterable[str]) -> "Patterns":
        """Raises ValueError for a malformed pattern."""
        valid = GitIgnoreSpec.from_lines(lines).patterns
        return cls(folder, [_compiled(str(p.pattern)) for p in valid if p.include is not None])

    def verdict(self, path: Path, is_folder: bool = False) -> bool | None:
        """True if `path` itself matches, False if a `!pattern` takes it back, None if neither."""
        if not self.patterns or path == self.folder or not path.is_relative_to(self.folder):
            return None
        name = path.relative_to(self.folder).as_posix() + _END
        for pattern in reversed(self.patterns):
            if (is_folder or not pattern.folders_only) and pattern.spec.match_file(name):
                return not pattern.takes_back
        return None

    def covers(self, path: Path, is_folder: bool = False) -> bool:
        """Whether `path` matches, or a folder around it does."""
        if not self.patterns:
            return False
        return self.verdict(path, is_folder) or any(self.verdict(p, True) for p in path.parents)


def _compiled(line: str) -> _Pattern:
    text = re.sub(r"(?<!\\)\s+$", "", line).removeprefix("!")
    body = text.removesuffix("/")
    if "/" not in body:
        body = f"**/{body}"
    if body.endswith("/**"):  # all that is inside, and not the folder itself
        body += "/*"
    spec = GitIgnoreSpec.from_lines([f"/{body.removeprefix('/')}{_END}"])
    return _Pattern(spec, line.startswith("!"), text.endswith("/"))
