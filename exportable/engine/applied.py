"""What happened inside a `patched` block, and telling the user."""

import warnings

from exportable.capture.sites import users_site
from exportable.findings import ExportError, ExportWarning, Finding


class Applied:
    """The names of the `patches` that ran, and the `findings`, each in order. Printable."""

    def __init__(self) -> None:
        self.patches: list[str] = []
        self.findings: list[Finding] = []

    def __str__(self) -> str:
        lines = [f"patch {name}" for name in self.patches] or ["no patch ran"]
        return "\n".join([*lines, *(f"{f.severity}: {f}" for f in self.findings)])

    def __repr__(self) -> str:
        return f"Applied(patches={self.patches!r}, findings={self.findings!r})"


class Ledger:
    """Fills an `Applied`, and turns its new findings into warnings or an error."""

    def __init__(self, strict: bool) -> None:
        self.applied = Applied()
        self._strict = strict
        self._told: set[Finding] = set()

    def add(self, finding: Finding, *, told: bool = False) -> None:
        if told:
            self._told.add(finding)
        if finding not in self.applied.findings:
            self.applied.findings.append(finding)

    def tell(self) -> None:
        new = [f for f in self.applied.findings if f.severity != "note" and f not in self._told]
        self._told.update(new)
        if new and self._strict:
            raise ExportError("\n".join(map(str, new)), new)
        file, line, _ = users_site() or ("exportable", 0, "")
        for finding in new:
            warnings.warn_explicit(
                ExportWarning(str(finding), [finding]), ExportWarning, file, line
            )
