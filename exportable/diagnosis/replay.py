"""Trace a model again on other inputs, and find the first line that decides differently."""

import contextlib
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from exportable.arguments.call import Call
from exportable.arguments.example import copied
from exportable.arguments.flat import Flat
from exportable.diagnosis.suspects import Suspect
from exportable.diagnosis.tracer_watch import TracerWatch
from exportable.diagnosis.watch import Watch
from exportable.engine.applied import Ledger
from exportable.engine.routing import assigned
from exportable.engine.session import Options, Session


def retrace(call: Call, options: Options, values: Sequence[Any]) -> Watch:
    """What the tracer sees of the model on `values`. It can't run every model to its end."""
    tensors = copied([values[leaf] for leaf in call.example.tensors])
    watch = TracerWatch(tensors)
    session = Session(call.model, options, Ledger(strict=False))
    with (
        contextlib.suppress(Exception),
        warnings.catch_warnings(action="ignore"),
        torch.random.fork_rng([]),
        torch.no_grad(),
        assigned(sessions=()),
        session.open(),
        session.tracing(call.export_call(False, options.target), watch.start),
    ):
        torch.jit.trace(Flat(call.model, call.example), (tensors,), check_trace=False)
    return watch


def first_difference(before: Watch, after: Watch) -> Suspect | None:
    pairs = zip(before.suspects, after.suspects, strict=False)
    return next((old for old, new in pairs if old != new), None)
