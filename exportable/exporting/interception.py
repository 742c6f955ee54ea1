"""What `torch.onnx.export` does when its model is patched, or holds a twin."""

import contextlib
import functools
import io
import os
import time
import warnings
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch import nn

from exportable import passes
from exportable.arguments.request import Request
from exportable.capture.export_call import ExportCall
from exportable.diagnosis.dynamo_watch import DynamoWatch
from exportable.diagnosis.failure import explain
from exportable.diagnosis.probe import Probe
from exportable.diagnosis.tracer_watch import TracerWatch
from exportable.engine import functions
from exportable.engine.applied import Ledger
from exportable.engine.routing import HANDLERS, assigned, original, replaced, thread
from exportable.engine.session import Options, Session
from exportable.engine.trampoline import hold, redirected
from exportable.exporting.twins import Twin, options_of
from exportable.findings import Finding
from exportable.passes import reading
from exportable.passes.optimiser import optimise


@contextlib.contextmanager
def export_intercepted() -> Iterator[None]:
    with redirected(_stock_export()) as key:
        HANDLERS[key] = _export
        yield


@functools.cache
def intercept_for_twins() -> None:
    """Intercept exports from now on. Those of models that hold no twin pass straight through."""
    HANDLERS[hold(_stock_export()).key] = _export


@functools.cache
def _stock_export() -> FunctionType:
    function = functions.redirectable(torch.onnx.export)
    assert function is not None
    return function


def _export(model: Any, args: Any, f: Any, **keywords: Any) -> Any:
    owner = _owner(model) if isinstance(model, nn.Module) else None
    if owner is None:
        if thread.sessions:
            _note_unpatched(model)
        return original(_stock_export())(model, args, f, **keywords)
    options, ledger = owner
    result = _Export(Request(model, args, f, keywords), options, ledger).run()
    ledger.tell()
    return result


def _owner(model: nn.Module) -> tuple[Options, Ledger] | None:
    """Who patches `model`: the innermost block around it, else around a part of it, else a twin."""
    ids = {id(module) for module in model.modules()}
    inner_first = thread.sessions[::-1]
    around = (session for session in inner_first if id(model) in session.members)
    inside = (session for session in inner_first if ids & session.members)
    if session := next(around, None) or next(inside, None):
        return session.options, session.ledger
    twin = next((module for module in model.modules() if isinstance(module, Twin)), None)
    return None if twin is None else (options_of(twin), Ledger(strict=False))


def _note_unpatched(model: Any) -> None:
    message = f"a {type(model).__name__} that is no part of the patched model was exported as it is"
    remedy = "To patch it, pass that very module to exportable.patched."
    thread.sessions[-1].ledger.add(Finding("other-model", message, remedy=remedy, severity="note"))


class _Export:
    def __init__(self, request: Request, options: Options, ledger: Ledger) -> None:
        self._request = request
        self._options = options
        self._ledger = ledger
        self._training = any(module.training for module in request.model.modules())
        example = (request.args, request.kwargs)
        self._watch = DynamoWatch() if request.dynamo else TracerWatch(example)
        # The exported model may be a part of the patched one, or a wrapper around it.
        self._session = Session(request.model, options, ledger)
        if not request.dynamo:
            self._session.defaulted = request.omitted()

    def run(self) -> Any:
        request = self._request
        if self._training and request.options["training"] == torch.onnx.TrainingMode.EVAL:
            self._ledger.add(_training_finding(request))
        self._ledger.tell()
        start = time.thread_time()
        # A graph in training mode has nothing to be compared with.
        comparable = not (self._training and request.dynamo)
        comparable &= request.options["training"] == torch.onnx.TrainingMode.EVAL

        # Dynamo treats an example's size 1 as special. Trace at 2 if that is right at 1 too.
        widened = request.widened() if request.dynamo else None
        faults: list[Finding] = []
        if widened is not None:
            try:
                result = self._attempt(*widened)
            except Exception:  # the model may not accept 2
                pass
            else:
                probe = Probe(request, self._options, self._watch, result)
                faults = probe.at_example() if comparable else []
                if not faults:
                    return self._diagnosed(result, probe, start, comparable, thorough=False)
        try:
            result = self._attempt(request.given, request.options["kwargs"])
        except Exception as error:
            finding = explain(error, request.model, self._watch)
            self._ledger.add(finding, told=True)
            error.add_note(f"\nexportable: {finding}")
            raise
        probe = Probe(request, self._options, self._watch, result)
        return self._diagnosed(result, probe, start, comparable, widened is not None, faults)

    def _diagnosed(
        self,
        result: Any,
        probe: Probe,
        start: float,
        comparable: bool,
        thorough: bool,
        causes: list[Finding] | None = None,
    ) -> Any:
        if self._options.diagnose and comparable:
            found = probe.findings(time.thread_time() - start, thorough=thorough)
            # At size 1 there was no guard to see, so the widened trace knows the line better.
            vague = any(finding.code == "wrong-graph" for finding in found)
            for finding in causes if causes and (vague or not probe.ran) else found:
                self._ledger.add(finding)
        return result

    def _attempt(self, args: Any, kwargs: Any) -> Any:
        try:
            with torch.no_grad():  # or the tracer keeps every activation
                return self._traced(args, kwargs)
        except Exception as error:
            if "require grad" not in str(error) or not torch.is_grad_enabled():
                raise
        return self._traced(args, kwargs)  # forward calls autograd itself

    def _traced(self, args: Any, kwargs: Any) -> Any:
        request, session = self._request, self._session
        keywords = request.options | {"kwargs": kwargs}
        call = request.call(self._options.target)
        with (
            assigned(sessions=()),
            session.open(),
            session.tracing(call, self._watch.start),
            _plain_convolutions(call),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings(
                "ignore", category=torch.jit.TracerWarning, module=r"exportable\."
            )
            if request.dynamo:

                def finish(program: Any) -> None:
                    passes.run(program.model, call)
                    if request.options["optimize"]:
                        optimise(program.model)

                with replaced(torch.onnx.ONNXProgram.optimize, finish):
                    keywords |= {"optimize": True}
                    return original(_stock_export())(request.model, args, request.file, **keywords)
            is_path = isinstance(request.file, (str, os.PathLike))
            file = request.file if is_path else io.BytesIO()
            original(_stock_export())(request.model, args, file, **keywords)
        graph = reading.read(file if is_path else onnx.load_from_string(file.getvalue()))
        if passes.run(graph, call) or not is_path:
            onnx.save(ir.to_proto(graph), request.file, format="protobuf")


@contextlib.contextmanager
def _plain_convolutions(call: ExportCall) -> Iterator[None]:
    """Torch 2.9 picks a convolution's kernel by its size, and fails if the graph computes that."""
    with contextlib.ExitStack() as stack:
        if call.exporter == "dynamo" and call.dynamic and torch.__version__ < "2.14":
            stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
            stack.enter_context(torch.backends.nnpack.flags(enabled=False))
        yield


def _training_finding(request: Request) -> Finding:
    name = next(name for name, module in request.model.named_modules() if module.training)
    effect = (
        "dynamo keeps Dropout, and normalises by each batch's own statistics"
        if request.dynamo
        else "the tracer exports it in eval mode, so the graph differs from the model as it is"
    )
    message = f"{f'the module {name}' if name else 'the model'} is in training mode: {effect}"
    return Finding("training-mode", message, remedy="Call model.eval() before exporting.")
