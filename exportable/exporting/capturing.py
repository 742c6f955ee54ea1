"""Run torch's exporter on a patched model, under a watch, and the graph passes on what it makes."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

import onnx_ir as ir
import torch

from exportable import passes
from exportable.arguments import trees
from exportable.arguments.call import Call
from exportable.arguments.flat import flattened
from exportable.capture.export_call import ExportCall
from exportable.capture.translations import with_translations
from exportable.diagnosis.dynamo_watch import DynamoWatch
from exportable.diagnosis.tracer_watch import TracerWatch
from exportable.diagnosis.watch import Watch
from exportable.engine import functions
from exportable.engine.applied import Ledger
from exportable.engine.routing import assigned, original, replaced
from exportable.engine.session import Options, Session
from exportable.exporting import staging
from exportable.exporting.fixed_outputs import state_sizes
from exportable.passes import reading, volumes
from exportable.passes.optimiser import optimise
from exportable.torch_internals import tracers_graph_builder


@functools.cache
def stock_export() -> FunctionType:
    function = functions.redirectable(torch.onnx.export)
    assert function is not None
    return function


class Capture:
    """One run of an exporter, with `values` for the example. Making it matches the patches."""

    def __init__(self, call: Call, dynamo: bool, options: Options, values: Sequence[Any]) -> None:
        self._dynamo, self._given = dynamo, call
        self.passes_ran = False
        #: The file's graph, if it was read and has not changed since.
        self._graph: ir.Model | None = None
        self._call = call.export_call(dynamo, options.target)
        self._spelling = call.spelled(dynamo, values)
        model, args, keywords = self._spelling
        tensors = flattened((args, keywords.get("kwargs")))
        self.watch: Watch = DynamoWatch() if dynamo else TracerWatch(tensors)
        self.session = Session(model, options, Ledger(strict=False))
        self.session.handed_over = self._handed_over
        self.session.defaulted = frozenset() if dynamo else call.omitted()

    def run(self, path: Path | None) -> Any:
        """Write the graph to `path`, and return what `torch.onnx.export` does."""
        try:
            with torch.no_grad():  # or the tracer keeps every activation
                return self._export(path)
        except Exception:
            if not (self.watch.saw_autograd and torch.is_grad_enabled()):
                raise
        return self._export(path)

    def _export(self, path: Path | None) -> Any:
        model, args, keywords = self._spelling
        with contextlib.ExitStack() as stack:
            stack.enter_context(assigned(sessions=()))
            stack.enter_context(self.session.open())
            # While this is kept, the verdict's snapshots share its copies of the weights.
            self._snapshot = stack.enter_context(self.session.tracing(self._call, self.watch.start))
            stack.enter_context(_plain_convolutions(self._call))
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "", torch.jit.TracerWarning, r"exportable\.")
            if self._dynamo:
                # Where the optimiser would run, the axes are still named by their symbols.
                stack.enter_context(replaced(torch.onnx.ONNXProgram.optimize, self._finish_program))
                keywords = with_translations(keywords) | {"optimize": True}
            else:
                stack.enter_context(replaced(tracers_graph_builder(), self._build_graph))
            result = original(stock_export())(model, args, path and str(path), **keywords)
            if path is not None and not self._dynamo:
                graph = reading.read(path)
                if self._run_passes(graph) | self._run_last_pass(graph) or self._given.padding:
                    ir.save(graph, path, format="protobuf")
                else:
                    self._graph = graph
        return result

    def pack(self, path: Path, external_data: bool) -> None:
        if staging.pack(path, external_data, self._graph):
            self._graph = None

    def read(self, source: reading.Source) -> ir.Model:
        """The graph that `run` wrote. It holds the weights, so it is not kept any longer."""
        graph, self._graph = self._graph, None
        return graph or reading.read(source)

    def _handed_over(self, output: Any) -> Any:
        trees.introduce_dataclasses(output)
        return output if trees.is_understood(output, self._dynamo) else flattened(output)

    def _run_passes(self, graph: ir.Model) -> bool:
        if self.session.options.passes:
            self.passes_ran = True  # in case one raises
            self.passes_ran = passes.run(graph, self._call)
        state_sizes(graph, self._given)
        return self.passes_ran

    def _run_last_pass(self, graph: ir.Model) -> bool:
        """It follows dynamo's optimiser, which would take long over its many nodes."""
        is_asked_for = volumes.PATCH in self.session.ledger.applied.patches
        if not (is_asked_for and self.session.options.passes):
            return False
        self.passes_ran = True
        return volumes.in_slabs(graph)

    def _finish_program(self, program: Any) -> None:
        self.watch.look_at(program.exported_program.graph)
        self._run_passes(program.model)
        if self._spelling.keywords.get("optimize", True):
            optimise(program.model)
        self._run_last_pass(program.model)

    def _build_graph(self, *args: Any, **kwargs: Any) -> Any:
        result = original(tracers_graph_builder())(*args, **kwargs)
        self.watch.look_at(result[0])
        return result


@contextlib.contextmanager
def _plain_convolutions(call: ExportCall) -> Iterator[None]:
    """Torch 2.9 picks a convolution's kernel by its size, and fails if the graph computes that."""
    with contextlib.ExitStack() as stack:
        if call.exporter == "dynamo" and call.dynamic and torch.__version__ < "2.14":
            stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
            stack.enter_context(torch.backends.nnpack.flags(enabled=False))
        yield
