"""The result of a verification, as text and as JSON."""

import dataclasses
import json
import types
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from exportable.findings import Finding
from exportable.targets import TARGETS

FORMAT_VERSION = 2
#: Every trial's values follow from this, from its sizes and from the example.
SEED = 0
Status = Literal["ok", "wrong", "error", "rejected"]
_MOST_LINES = 3
_FOR_TENSORRT = {"built": "built by TensorRT, not run in it", "run": "built and run in TensorRT"}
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
    #: The largest error, in the units of the tolerance. None if there is no such number: nothing
    #: was compared, or the fault is a shape, a detection or a NaN.
    error: float | None = None
    #: The shape of each of the graph's outputs, if the trial passed. JSON does not keep them.
    output_shapes: tuple[tuple[int, ...], ...] = dataclasses.field(
        default=(), compare=False, repr=False, kw_only=True
    )

    @property
    def failed(self) -> bool:
        return self.status in ("wrong", "error")

    def without_inputs(self) -> "Trial":
        return dataclasses.replace(self, args=(), kwargs={})

    def to_dict(self) -> dict[str, Any]:
        data = dataclasses.asdict(self.without_inputs())
        del data["args"], data["kwargs"], data["output_shapes"]
        return data

    def __str__(self) -> str:
        verb = "fails" if self.status == "error" else self.status
        return f"{verb} at {self.label}: {self.detail}"


@dataclasses.dataclass(frozen=True)
class OutputCost:
    """What a lower precision costs one output."""

    #: The norm of the difference over the norm of the model's output, in the worst trial.
    relative_error: float
    cosine: float
    #: How often the largest value is in the same place, or an integer is the same.
    top1: float | None = None


@dataclasses.dataclass(repr=False)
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
    #: The version of Python and of each package that took part.
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    #: "tracer", "dynamo", or else whatever the graph says made it.
    exporter: str = ""
    #: Why that one, if `export` chose it.
    exporter_reason: str = ""
    tolerance: float | None = None
    seed: int | None = None
    #: The SHA-256 of the graph's file, and of each of its files of external data.
    sha256: str = ""
    data_sha256: dict[str, str] = dataclasses.field(default_factory=dict)
    #: How far a graph for TensorRT got: `checked` against documented limits, `built`, or built and
    #: `run`, so that the trials are the engine's. Empty for other targets.
    tensorrt: Literal["", "checked", "built", "run"] = ""
    #: What built the engine, with its version, and the range that it was built for on each axis.
    builder: str = ""
    engine_sizes: dict[str, str] = dataclasses.field(default_factory=dict)
    #: The coarsest type that the graph computes in and the model does not, or else "float32".
    precision: str = "float32"
    precision_cost: dict[str, OutputCost] = dataclasses.field(default_factory=dict)
    #: From `export(precision="float16")`: the share of multiply-adds, and each module's reasons.
    float16_share: float | None = None
    kept_in_float32: dict[str, list[str]] = dataclasses.field(default_factory=dict)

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
        return json.dumps(self.to_dict(), indent=indent, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Report":
        """Open a report that this release, or any earlier one, wrote."""
        data = json.loads(text)
        version = data.get("format_version") if isinstance(data, dict) else None
        if type(version) is not int or version < 1:
            raise ValueError("not a report of exportable: it has no format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"the report has format_version {version}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade exportable"
            )
        try:
            if lost := [key for key in ("ok", "trials", "findings") if key not in data]:
                raise ValueError(f"it has no {lost[0]}")
            report = _build(cls, data, "the report")
            if data["ok"] is not report.ok:
                raise ValueError(f"ok is {data['ok']!r}, which its trials and findings contradict")
        except ValueError as error:
            raise ValueError(f"the report is damaged: {error}") from error
        return report

    def __repr__(self) -> str:
        """The verdict and its first reason. pytest shows this for a failed `assert report.ok`."""
        reasons = [str(trial) for trial in self.trials if trial.failed][:1]
        graver = sorted(self.findings, key=lambda f: (f.severity != "error", f.file is None))
        first = next((f for f in graver if f.severity != "note"), None)
        if first and not reasons:
            reasons.append(first.message)
        if first and first.file:
            reasons.append(f"see {PurePath(first.location or '').name} [{first.code}]")
        verdict, score = self._verdict(), self._score()
        return f"<Report: {'; '.join([f'{verdict} ({score})', *reasons])}>"

    def __str__(self) -> str:
        lines = [self._headline()]
        if self.exporter_reason:
            lines.append(f"exporter: {self.exporter}, as {self.exporter_reason}")
        if self.patches:
            lines.append(f"patches: {', '.join(self.patches)}")
        lines += [f"  {line}" for line in self._folded_trials()]
        lines += [f"  {self._cost()}"] if self.precision_cost else []
        for severity in ("error", "warning", "note"):
            lines += [f"{severity}: {f}" for f in self.findings if f.severity == severity]
        return "\n".join(lines)

    def _cost(self) -> str:
        name, worst = max(self.precision_cost.items(), key=lambda item: item[1].relative_error)
        line = f"{self.precision} costs a relative error of {worst.relative_error:.2g}"
        line += f" in {name}" if len(self.precision_cost) > 1 else ""
        line += f", cosine {min(cost.cosine for cost in self.precision_cost.values()):.6f}"
        shares = [cost.top1 for cost in self.precision_cost.values() if cost.top1 is not None]
        return line + (f", top-1 agrees in {int(min(shares) * 1000) / 10:g} %" if shares else "")

    def _folded_trials(self) -> Iterator[str]:
        """One line for the plain matches, and a few for each other outcome."""
        passed = [trial for trial in self.trials if trial.status == "ok"]
        remarkable = [trial for trial in passed if "," in trial.detail]
        if len(remarkable) > _MOST_LINES:
            remarkable = [max(remarkable, key=lambda trial: trial.flipped)]
        if plain := [trial for trial in passed if trial not in remarkable]:
            errors = [trial.error for trial in plain if trial.error is not None]
            line = f"ok at {_listed(plain)}"
            if errors:
                line += f": error up to {max(errors):.2g}"
            if errors and self.tolerance is not None:
                line += f" (tolerance {self.tolerance:g})"
            yield line
        yield from map(str, remarkable)
        for status, verb in (("wrong", "wrong"), ("error", "fails")):
            failed = [trial for trial in self.trials if trial.status == status]
            shown = failed if len(failed) <= _MOST_LINES else failed[: _MOST_LINES - 1]
            yield from map(str, shown)
            if rest := failed[len(shown) :]:
                yield f"{verb} also at {_listed(rest)}"
        if rejected := [trial for trial in self.trials if trial.status == "rejected"]:
            yield f"skipped, as the model rejects them: {_listed(rejected)}"

    def _verdict(self) -> str:
        if not self.ok:
            return "FAILED"
        if self.target in TARGETS and TARGETS[self.target].builds_engine:
            return _FOR_TENSORRT.get(self.tensorrt, "no known blocker for TensorRT")
        if any(finding.severity == "warning" for finding in self.findings):
            return "verified, with warnings"
        return "verified"

    def _score(self) -> str:
        passed = sum(trial.status == "ok" for trial in self.trials)
        run = sum(trial.status != "rejected" for trial in self.trials)
        return f"{passed} of {run} trials match" if run else "it could not be run"

    def _headline(self) -> str:
        ran = any(trial.status != "rejected" for trial in self.trials)
        score = f"{self._score()} in {self.runtime}" if ran else self._score()
        claim = ", ".join(
            f"any {axis}" if sizes == "any" else f"{axis}={sizes}"
            for axis, sizes in self.claim.items()
        )
        return f"{self.path}: {self._verdict()} ({score}){claim and f' for {claim}'}"


def _listed(trials: Sequence[Trial]) -> str:
    """The trials' labels, with those that change one axis together: `height=1, 5, 18`."""
    groups: dict[str, list[str]] = {}
    for trial in trials:
        if trial.label.count("=") == 1:
            axis, _, size = trial.label.partition("=")
            groups.setdefault(f"{axis}=", []).append(size)
        else:
            groups.setdefault("several" if "=" in trial.label else "", []).append(trial.label)
    several, others = groups.pop("several", []), groups.pop("", [])
    if len(others) > 2:
        others = [others[0], f"{len(others) - 1} other sets of values"]
    if len(several) > 1:
        several = [f"{len(several)} combinations of sizes"]
    for sizes in groups.values():
        sizes.sort(key=lambda size: (len(size), size))
        if len(sizes) > 6:
            sizes[3:-2] = ["..."]
    return "; ".join([*others, *(a + ", ".join(sizes) for a, sizes in groups.items()), *several])


def _build(kind: type[T], data: Any, name: str) -> T:
    """The dataclass `kind` from its JSON. Keys that it lacks are left out: commands add some."""
    if not isinstance(data, dict):
        raise ValueError(f"{name} is {data!r}")
    hints = get_type_hints(kind)
    known = {key: _checked(hints[key], value, key) for key, value in data.items() if key in hints}
    try:
        return kind(**known)
    except TypeError as error:
        raise ValueError(f"{name} is incomplete: {error}") from error


def _checked(kind: Any, value: Any, name: str) -> Any:
    """`value`, if it is what the annotation `kind` says."""
    origin, parts = get_origin(kind), get_args(kind)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _build(kind, value, f"one of {name}")
    if origin is list and isinstance(value, list):
        return [_checked(parts[0], item, name) for item in value]
    if origin is dict and isinstance(value, dict):
        return {key: _checked(parts[1], item, name) for key, item in value.items()}
    allowed = parts if origin is types.UnionType else (kind,)
    if origin is Literal and value in parts:
        return value
    if type(value) in allowed or (type(value) is int and float in allowed):
        return value
    raise ValueError(f"{name} is {value!r}")
