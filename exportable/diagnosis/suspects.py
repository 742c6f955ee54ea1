"""Places where a trace turned a size or a value into a constant, and how to word them."""

import dataclasses
import linecache
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from exportable.capture.sites import Site, is_installed
from exportable.diagnosis.statements import chooses_between_alike
from exportable.diagnosis.terms import Term
from exportable.findings import Finding, Severity

_RANGE = "declare a range of sizes over which it does not change, such as height=1..512"
_REMEDIES = {
    "loop": "Use one batched operation in place of the loop, or make this axis static.",
    "size": "Use only + - * // % on the size that `x.shape` gives, or make the axis static.",
    "value": "Keep the value in a tensor, and not in a Python or numpy number.",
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
    #: What was frozen, in terms of sizes. None if that could not be followed.
    term: Term = dataclasses.field(default=None, compare=False)

    @property
    def is_equality(self) -> bool:
        """Whether it is a guard of dynamo's that two things are equal."""
        return isinstance(self.term, tuple) and self.term[0] == "equality"

    def finding(self, consequence: str, severity: Severity = "warning") -> Finding:
        message = f"in {self.site.function}, {self.assumption}; {consequence}"
        if self.kind != "branch":
            advice = _REMEDIES["value" if self.source == "value" else self.kind]
        else:
            advice = advice_on_branch(self.site) + (
                f", or {_RANGE}." if self.source == "size" else "."
            )
        file, line, _ = self.site
        return Finding(
            f"frozen-{self.source}", message, file, line, remedy(self.site, advice), severity
        )


def one_a_line(suspects: Iterable[Suspect]) -> list[Suspect]:
    firsts: dict[Site, Suspect] = {}
    for suspect in suspects:
        firsts.setdefault(suspect.site, suspect)
    return list(firsts.values())


def advice_on_branch(site: Site) -> str:
    if chooses_between_alike(site):
        return "Compute both cases and choose with torch.where"
    return "Make one path right for every input"


def remedy(site: Site, fallback: str) -> str:
    """The command that fixes the line, if a rule can, and otherwise what to do by hand."""
    from exportable import codemod

    if is_installed(site.file):
        return f"{fallback} To change a library's code for the export alone, use exportable.patch."
    source = "".join(linecache.getlines(site.file))
    for result in codemod.run({Path(site.file): source}, jobs=1):
        for found in result.findings:
            if found.fix and (found.line or 0) <= site.line <= found.end_line:
                flag = " --unsafe" if found.fix == "unsafe" else ""
                return f"run: exportable fix{flag} {site.file}"
    return fallback
