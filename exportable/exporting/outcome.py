"""What one attempt at an export came to."""

import dataclasses
from pathlib import Path
from typing import Any

from exportable.diagnosis.verdict import Verdict
from exportable.engine.session import Change
from exportable.findings import Finding


@dataclasses.dataclass
class Outcome:
    #: Where the graph waits to be written. None if the caller wants no file.
    path: Path | None
    #: What `torch.onnx.export` returned, or raised.
    result: Any = None
    error: Exception | None = None
    #: None if the graph was not judged.
    verdict: Verdict | None = None
    #: The patches and fixes that ran, and the names by which the user knows those patches.
    changes: list[Change] = dataclasses.field(default_factory=list)
    patches: list[str] = dataclasses.field(default_factory=list)
    #: Those that proved harmful, and so did not run.
    left_out: list[Change] = dataclasses.field(default_factory=list)
    #: Whether a graph pass changed the graph.
    passes_ran: bool = False
    #: All but the verdict's.
    findings: list[Finding] = dataclasses.field(default_factory=list)

    @property
    def all_findings(self) -> list[Finding]:
        judged = self.verdict.report.findings if self.verdict else []
        return list(dict.fromkeys([*judged, *self.findings]))

    @property
    def fault(self) -> Finding | None:
        return next((f for f in self.all_findings if f.severity == "error"), None)

    @property
    def is_broken(self) -> bool:
        """Whether there is no graph that is right even at the example."""
        return self.error is not None or (self.verdict is not None and self.verdict.is_broken)

    @property
    def is_wrong(self) -> bool:
        trials = self.verdict.report.trials if self.verdict else []
        return self.is_broken or any(trial.failed for trial in trials)
