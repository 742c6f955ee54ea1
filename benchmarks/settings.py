"""The graphs that are compared, and the options of a run."""

import contextlib
import dataclasses
import importlib.metadata
import os
import platform
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.processes import Caps
from exportable.cli.terminal import UsageError, suggestion
from exportable.cli.values import split_commas

EXPORTERS = ("tracer", "dynamo")
PEERS = tuple(e + tool for tool in ("", "+onnxslim", "+onnxsim") for e in EXPORTERS)
#: The model in torch itself, as it is and after `torch.compile`.
TORCH = ("eager", "compile")
#: Our graph from another version of exportable.
EARLIER = "earlier"
OURS = tuple(f"exportable-{exporter}" for exporter in EXPORTERS)
PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
#: Of the largest magnitude in each output.
TOLERANCES = {"float32": 1e-3, "float16": 0.02}
_LIBRARIES = "torch torchvision monai onnxruntime onnxruntime-gpu onnxscript onnxslim onnxsim"


@dataclasses.dataclass(frozen=True)
class Settings:
    device: Annotated[str, typer.Option(help="`cpu` or `cuda`.")] = "cpu"
    precision: Annotated[str, typer.Option(help="`float32` or `float16`.")] = "float32"
    peers: Annotated[
        str, typer.Option(help=f"`all`, `none`, or some of {', '.join(PEERS + TORCH)}.")
    ] = "all"
    exporters: Annotated[str, typer.Option(help="The exporters for our graphs.")] = "tracer,dynamo"
    target: Annotated[str, typer.Option(help="That of our graphs. By default, the device.")] = ""
    opset: Annotated[int | None, typer.Option(help="By default, each exporter's own.")] = None
    threads: Annotated[int, typer.Option(min=1, help="For torch and onnxruntime.")] = 1
    repeats: Annotated[int, typer.Option(min=1, help="The fewest timed runs of a graph.")] = 3
    min_seconds: Annotated[
        float, typer.Option(min=0, help="Keep timing a model's graphs for this long.")
    ] = 8
    warmups: Annotated[int, typer.Option(min=1, help="Runs before a graph is timed.")] = 2
    export_repeats: Annotated[
        int, typer.Option(min=1, help="How often each graph is exported, and loaded.")
    ] = 1
    seconds: Annotated[float, typer.Option(min=0, help="The time cap of one step.")] = 300
    gigabytes: Annotated[float, typer.Option(min=0, help="The memory cap of one process.")] = 8
    resident_gigabytes: Annotated[
        float, typer.Option(min=0, help="Graphs beyond this are loaded anew for each timed run.")
    ] = 12
    work: Annotated[
        Path | None, typer.Option(help="A folder in which graphs and logs are kept.")
    ] = None
    earlier: Annotated[
        Path | None,
        typer.Option(
            help="The `--work` of another version. Its graph from the tracer is timed too."
        ),
    ] = None
    reuse_peers: Annotated[
        bool, typer.Option(help="Take the peers' graphs from `--work`. All are timed again.")
    ] = False

    def __post_init__(self) -> None:
        if platform.system() != "Linux":
            raise UsageError("the benchmark reads memory from /proc, so it needs Linux")
        if self.reuse_peers and self.work is None:
            raise UsageError("--reuse-peers needs --work")
        _require("device", [self.device], list(PROVIDERS))
        _require("precision", [self.precision], list(TOLERANCES))
        _require("graph", self.graphs, [*PEERS, *TORCH, *OURS, *[EARLIER] * bool(self.earlier)])
        object.__setattr__(self, "target", self.target or self.device)

    @property
    def graphs(self) -> list[str]:
        every = PEERS if self.device == "cpu" else PEERS + TORCH
        peers = {"all": every, "none": ()}.get(self.peers, split_commas([self.peers]))
        ours = (f"exportable-{name}" for name in split_commas([self.exporters]))
        return [*peers, *[EARLIER] * bool(self.earlier), *ours]

    @property
    def caps(self) -> Caps:
        return Caps(self.seconds, self.gigabytes)


def _require(kind: str, names: list[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise UsageError(f"no {kind} is named {name!r}.{suggestion(name, known)}")


def machine() -> dict[str, Any]:
    """The hardware and the versions that a result depends on."""
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES.split():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return {
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "versions": versions,
    }
