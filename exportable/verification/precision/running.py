"""Running a graph so that its rounding shows, and measuring the tensors inside a graph."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx_ir as ir
import torch

from exportable.passes import reading
from exportable.passes.precision.emulation import Emulation
from exportable.passes.precision.probes import Probes, Readings
from exportable.targets import TARGETS
from exportable.verification import runtimes
from exportable.verification.graphs import UnusableGraph
from exportable.verification.precision.kinds import narrow_type
from exportable.verification.runtimes import Feed, Runtime


def load(graph: reading.Source, model: ir.Model, target: str, provider: str | None) -> Runtime:
    """`runtimes.load`, but where a CPU would hide the rounding of `model`, it is emulated."""
    if (narrow := narrow_type(model)) is None:
        return runtimes.load(graph, target, provider)
    how = f"{narrow.numpy().name} rounding emulated"
    try:
        native = runtimes.load(graph, target, provider)
    except UnusableGraph as error:
        if not _only_lacks_kernels(error, target, provider):
            raise
        runtime = emulated(model)
        return runtime._replace(name=f"{runtime.name}, {how}", refusal=str(error))
    if native.on_gpu:
        return native
    runtime = emulated(model)
    is_same = TARGETS[target].runtime == "onnxruntime" and runtimes.CPU in native.name
    name = f"{native.name}, {how}" if is_same else f"{native.name}, and {runtime.name}, {how}"
    if is_same:  # there the graph itself computes the same, but for the rounding
        return native._replace(name=name, run=runtime.run, stop=runtime.stop, at_example=native)
    return native._replace(name=name, beside=runtime)


def _only_lacks_kernels(error: UnusableGraph, target: str, provider: str | None) -> bool:
    """The CPU provider has hardly any for bfloat16. That is no fault of a graph meant for a GPU."""
    has_gpu = torch.cuda.is_available() and not TARGETS[target].builds_engine
    is_final = TARGETS[target].cpu_only or provider is not None or has_gpu
    return "NOT_IMPLEMENTED" in str(error) and not is_final


def emulated(model: ir.Model, roundings: int | None = None) -> Runtime:
    """With `roundings`, only so many results are rounded, from the first on."""
    with stored(Emulation(model, roundings).model) as path:
        return runtimes.load_onnxruntime(path)


def measure(model: ir.Model, feeds: Iterable[Feed], model_seconds: float) -> list[Readings]:
    probes = Probes(model)
    with stored(probes.model) as path:
        runtime = runtimes.load_onnxruntime(path, optimize=False, in_order=True)
    return [probes.read(runtime.bounded(feed, model_seconds)[0]) for feed in feeds]


@contextlib.contextmanager
def stored(model: ir.Model) -> Iterator[Path]:
    """`model` in a temporary file, which unlike a message in memory may be of any size."""
    with tempfile.TemporaryDirectory(prefix="exportable-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "graph.onnx")
        ir.save(model, path, external_data="weights", size_threshold_bytes=2**16)
        yield path
