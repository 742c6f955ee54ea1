"""Source text, and edits to it that leave every other character alone."""

import array
import ast
import bisect
import functools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Located = ast.expr | ast.stmt | ast.keyword | ast.alias

# Not str.splitlines, which also splits at form feeds and other characters that Python does not.
_NEWLINE = re.compile(r"\r\n|\r|\n")


class Edit(NamedTuple):
    """Put `text` in place of the characters from `start` up to `end`."""

    start: int
    end: int
    text: str

    def touches(self, other: "Edit") -> bool:
        return self.start <= other.end and other.start <= self.end


class Source:
    """A file's text. `origins` gives, for each line, its number before any edit was made."""

    def __init__(self, text: str, origins: list[int] | None = None) -> None:
        self.text = text
        self.origins = origins

    @functools.cached_property
    def starts(self) -> Sequence[int]:
        return array.array("i", [0, *map(re.Match.end, _NEWLINE.finditer(self.text))])

    @functools.cached_property
    def newline(self) -> str:
        first = _NEWLINE.search(self.text)
        return first.group() if first else "\n"

    def line(self, number: int) -> str:
        """The line without its ending."""
        end = self.starts[number] if number < len(self.starts) else None
        return self.text[self.starts[number - 1] : end].rstrip("\r\n")

    def line_at(self, offset: int) -> int:
        return bisect.bisect_right(self.starts, offset)

    def origin(self, line: int) -> int:
        return line if self.origins is None else self.origins[line - 1]

    def column(self, line: int, utf8_offset: int) -> int:
        return len(self.line(line).encode()[:utf8_offset].decode())

    def start(self, node: Located) -> int:
        return self.starts[node.lineno - 1] + self.column(node.lineno, node.col_offset)

    def end(self, node: Located) -> int:
        line = node.end_lineno or node.lineno
        return self.starts[line - 1] + self.column(line, node.end_col_offset or 0)

    def line_end(self, node: Located) -> int:
        """The end of the node's last line, past any comment."""
        line = node.end_lineno or node.lineno
        return self.starts[line - 1] + len(self.line(line))

    def of(self, node: Located) -> str:
        return self.text[self.start(node) : self.end(node)]

    def indent(self, node: ast.stmt) -> str | None:
        """The statement's indentation, or None if it shares a line with another."""
        head = self.text[self.starts[node.lineno - 1] : self.start(node)]
        tail = self.text[self.end(node) : self.line_end(node)].strip()
        return None if head.strip() or tail[:1] not in ("", "#") else head

    def edited(self, edits: Iterable[Edit]) -> "Source":
        """The text after `edits`, which must not overlap. Insertions at one point keep order."""
        pieces, origins, done = [], [self.origin(1)], 0
        for edit in [*sorted(edits, key=lambda e: e[:2]), Edit(len(self.text), len(self.text), "")]:
            first, last = self.line_at(edit.start), self.line_at(edit.end)
            origins += map(self.origin, range(self.line_at(done) + 1, first + 1))
            lines = _NEWLINE.split(edit.text)
            if len(lines) > 1 or last > first:
                old = {self.line(n).strip(): n for n in range(first, last + 1)}
                same_count = len(lines) == last - first + 1
                guesses = [first + i if same_count else first for i in range(len(lines))]
                found = [old.get(s.strip(), n) for s, n in zip(lines, guesses, strict=True)]
                origins[-1:] = map(self.origin, found)
            pieces += [self.text[done : edit.start], edit.text]
            done = edit.end
        return Source("".join(pieces), origins)
