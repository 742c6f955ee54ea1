"""Places where a trace turned a size or a value into a constant, and how to word them."""

import dataclasses
import linecache
import os
from pathlib import Path
from typing import Any, Literal

from exportable.capture.sites import Site
from exportable.findings import Finding, Severity

_REMEDIES = {
    "branch": "Compute both cases and choose with torch.where, or make this axis static.",
    "loop": "Use one batched operation in place of the loop, or make this axis static.",
    "size": "Use only + - * // % on the size that `x.shape` gives, or make the axis static.",
    "value": "Keep the value in a tensor, not a Python or numpy number; choose with torch.where.",
    "operator": "Write this step with other operators, or make the axis static.",
}


@dataclasses.dataclass(frozen=True)
class Suspect:
    """Harmless unless the outcome would be another for other inputs, and matters."""

    site: Site
    source: Literal["size", "value"]
    kind: Literal["branch", "loop", "size", "value", "operator"]
    #: What happened, in words: "int(...) fixed a size at 2".
    assumption: str
    #: Under dynamo, the sympy condition on the input sizes.
    guard: Any = None

    def finding(self, consequence: str, severity: Severity = "warning") -> Finding:
        message = f"in {self.site.function}, {self.assumption}; {consequence}"
        advice = remedy(self.site, _REMEDIES["value" if self.source == "value" else self.kind])
        return Finding(
            f"frozen-{self.source}", message, self.site.file, self.site.line, advice, severity
        )


def remedy(site: Site, fallback: str) -> str:
    """The command that fixes the line, if a rule can, and otherwise what to do by hand."""
    from exportable import codemod

    if "-packages" + os.sep in site.file:
        return f"{fallback} To change a library's code for the export alone, use exportable.patch."
    source = "".join(linecache.getlines(site.file))
    for result in codemod.run({Path(site.file): source}, jobs=1):
        for found in result.findings:
            if found.fix and (found.line or 0) <= site.line <= found.end_line:
                flag = " --unsafe" if found.fix == "unsafe" else ""
                return f"run: exportable fix{flag} {site.file}"
    return fallback
