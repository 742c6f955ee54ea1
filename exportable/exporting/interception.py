"""What `torch.onnx.export` does when its model is patched, or holds a twin."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from exportable.arguments.call import Call, read_torchs
from exportable.engine.applied import Ledger
from exportable.engine.routing import HANDLERS, original, thread
from exportable.engine.session import Options
from exportable.engine.trampoline import hold, redirected
from exportable.exporting import fixed_outputs, pipeline, staging
from exportable.exporting.capturing import stock_export
from exportable.findings import Finding
from exportable.verification.audit import Checks


class Twin:
    """Marks the subclasses that `twins.twin_class` makes."""


#: Pickles hold this attribute's name.
TWIN_OPTIONS = "_exportable_options"


def options_of(twin: nn.Module) -> Options:
    return Options.checked(**vars(twin).get(TWIN_OPTIONS, {}))


@contextlib.contextmanager
def export_intercepted() -> Iterator[None]:
    with redirected(stock_export()) as key:
        HANDLERS[key] = _export
        yield


@functools.cache
def intercept_for_twins() -> None:
    """Intercept exports from now on. Those of models that hold no twin pass straight through."""
    HANDLERS[hold(stock_export()).key] = _export


def _export(model: Any, args: Any, f: Any, **keywords: Any) -> Any:
    owner = _owner(model) if isinstance(model, nn.Module) else None
    if owner is None:
        if thread.sessions:
            _note_unpatched(model)
        return original(stock_export())(model, args, f, **keywords)
    options, ledger = owner
    call, dynamo = read_torchs(model, args, keywords), keywords["dynamo"] is True
    checks = _checks(call, dynamo, ledger)
    for finding in pipeline.make_lazy_weights(call.model, call.example):
        ledger.add(finding)
    if options.candidates is not None:
        own = keywords | {"kwargs": None}
        call = fixed_outputs.read_call(call.model, call.example, (), own, options.candidates)
    ledger.tell()
    is_stream = not staging.is_replaceable(f)
    with staging.staged(f) as new_path:
        job = pipeline.Job(call, dynamo, checks, new_path, False if is_stream else None)
        outcome = pipeline.run(job, options)
        ledger.applied.patches += [n for n in outcome.patches if n not in ledger.applied.patches]
        for finding in outcome.all_findings if options.diagnose else outcome.findings:
            ledger.add(finding, told=outcome.error is not None)
        if outcome.error is not None:
            raise outcome.error
        if outcome.path is not None:
            staging.publish(outcome.path, f)
    ledger.tell()
    return outcome.result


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


def _checks(call: Call, dynamo: bool, ledger: Ledger) -> Checks | None:
    """None for a graph in training mode or with no weights: there is nothing to compare it with."""
    if call.keywords["training"] != torch.onnx.TrainingMode.EVAL:
        return None
    name = next((name for name, module in call.model.named_modules() if module.training), None)
    if name is not None:
        effect = (
            "dynamo keeps Dropout, and normalises by each batch's own statistics"
            if dynamo
            else "the tracer exports it in eval mode, so the graph differs from the model as it is"
        )
        message = f"{f'the module {name}' if name else 'the model'} is in training mode: {effect}"
        ledger.add(Finding("training-mode", message, remedy="Call model.eval() before exporting."))
    return None if name is not None and dynamo else Checks(provider="cpu", quick=True)
