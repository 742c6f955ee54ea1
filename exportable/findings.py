"""What exportable tells its user: findings, and the warning and error that carry them."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any, Literal

Severity = Literal["error", "warning", "note"]
#: What a terminal would obey, and what reverses the direction of text.
_CONTROLS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str, *, lines: bool = False) -> str:
    """`text` with its control characters spelled out, but for line breaks if it has `lines`."""
    parts = text.split("\n") if lines else [text]
    return "\n".join(_CONTROLS.sub(lambda found: ascii(found[0])[1:-1], part) for part in parts)


@dataclasses.dataclass(frozen=True)
class Finding:
    """One thing that is wrong with an export, or worth knowing about it.

    An `error` is a fault that was seen to happen, a `warning` is one that may happen, and a `note`
    needs no action.
    """

    code: str
    message: str
    file: str | None = None
    line: int | None = None
    remedy: str | None = None
    severity: Severity = "warning"

    @property
    def location(self) -> str | None:
        """`file.py:line`, or as much of it as is known."""
        if self.file is None or self.line is None:
            return self.file
        return f"{self.file}:{self.line}"

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        text = f"{printable(self.location)}: {self.message}" if self.location else self.message
        text = f"{text} [{self.code}]"
        return printable(f"{text}\n  {self.remedy}" if self.remedy else text, lines=True)


class ExportWarning(UserWarning):
    """The graph may differ from the model. `findings` says where and why."""

    def __init__(self, message: str, findings: Iterable[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = tuple(findings)


class ExportError(RuntimeError):
    """An export or its verification cannot go ahead. `findings` says where and why, if known."""

    def __init__(self, message: str, findings: Iterable[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = tuple(findings)
