"""The result of a verification, as text and as JSON."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from exportable.findings import Finding
from exportable.targets import TARGETS

FORMAT_VERSION = 1
Status = Literal["ok", "wrong", "error", "rejected"]
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Trial:
    """One comparison of the graph with the model.

    `status` is `ok`, `wrong` (the outputs differ), `error` (the runtime failed) or `rejected` (the
    model itself refuses these inputs, so nothing was compared).
    """

    status: Status
    label: str
    detail: str = ""
    #: The size of every dynamic axis.
    sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    #: How many output values and detections differ only because a near-tie went the other way.
    flipped: int = 0
    #: Why a pass proves little, as finding code: message.
    doubts: dict[str, str] = dataclasses.field(default_factory=dict)
    #: The inputs. A report does not keep them.
    args: tuple[Any, ...] = dataclasses.field(default=(), compare=False, repr=False)
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    @property
    def failed(self) -> bool:
        return self.status in ("wrong", "error")

    def without_inputs(self) -> "Trial":
        return dataclasses.replace(self, args=(), kwargs={})

    def to_dict(self) -> dict[str, Any]:
        data = dataclasses.asdict(self.without_inputs())
        del data["args"], data["kwargs"]
        return data

    def __str__(self) -> str:
        verb = "fails" if self.status == "error" else self.status
        return f"{verb} at {self.label}: {self.detail}"


@dataclasses.dataclass
class Report:
    """What `verify` or `export` found. `ok` is the verdict, and `str()` is the account of it."""

    path: str = ""
    target: str = "onnxruntime"
    #: What ran the graph, with its version and provider. Empty if the graph did not load.
    runtime: str = ""
    opset: int | None = None
    #: The number of nodes, not counting constants.
    nodes: int = 0
    #: The graph's inputs and outputs, each with its declared shape.
    inputs: dict[str, list[int | str]] = dataclasses.field(default_factory=dict)
    outputs: dict[str, list[int | str]] = dataclasses.field(default_factory=dict)
    trials: list[Trial] = dataclasses.field(default_factory=list)
    findings: list[Finding] = dataclasses.field(default_factory=list)
    #: The names of the patches that ran. Only `export` knows them.
    patches: list[str] = dataclasses.field(default_factory=list)
    #: The sizes that the verdict is about: for each dynamic axis, "224..1024/14" or "any".
    claim: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def ok(self) -> bool:
        """Whether the graph ran, matched in every trial, and has no finding that is an error."""
        return (
            any(trial.status == "ok" for trial in self.trials)
            and not any(trial.failed for trial in self.trials)
            and not any(finding.severity == "error" for finding in self.findings)
        )

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "ok": self.ok,
            **dataclasses.asdict(dataclasses.replace(self, trials=[])),
            "trials": [trial.to_dict() for trial in self.trials],
        }

    def to_json(self, indent: int | None = 2) -> str:
        return json.dumps(self.to_dict(), indent=indent)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Report":
        """Open a report that this release, or any earlier one, wrote."""
        data = json.loads(text)
        version = data.get("format_version") if isinstance(data, dict) else None
        if not isinstance(version, int):
            raise ValueError("not a report of exportable: it has no format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"the report has format_version {version}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade exportable"
            )
        try:
            data["trials"] = [_build(Trial, trial) for trial in data["trials"]]
            data["findings"] = [_build(Finding, finding) for finding in data["findings"]]
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"the report is damaged: {error!r}") from error
        return _build(cls, data)

    def __str__(self) -> str:
        lines = [self._headline()]
        if self.patches:
            lines.append(f"patches: {', '.join(self.patches)}")
        lines += [f"  {trial}" for trial in self.trials if trial.status != "rejected"]
        if rejected := [trial.label for trial in self.trials if trial.status == "rejected"]:
            lines.append(f"  skipped, as the model rejects them: {'; '.join(rejected)}")
        for severity in ("error", "warning", "note"):
            lines += [f"{severity}: {f}" for f in self.findings if f.severity == severity]
        return "\n".join(lines)

    def _headline(self) -> str:
        passed = sum(trial.status == "ok" for trial in self.trials)
        run = sum(trial.status != "rejected" for trial in self.trials)
        score = (
            f"{passed} of {run} trials match in {self.runtime}" if run else "it could not be run"
        )
        if not self.ok:
            verdict = "FAILED"
        elif self.target in TARGETS and TARGETS[self.target].builds_engine:
            verdict = "no known blocker for TensorRT"
        elif any(finding.severity == "warning" for finding in self.findings):
            verdict = "verified, with warnings"
        else:
            verdict = "verified"
        claim = ", ".join(
            f"any {axis}" if sizes == "any" else f"{axis}={sizes}"
            for axis, sizes in self.claim.items()
        )
        return f"{self.path}: {verdict} ({score}){claim and f' for {claim}'}"


def _build(kind: type[T], data: Mapping[str, Any]) -> T:
    known = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{key: value for key, value in data.items() if key in known})
