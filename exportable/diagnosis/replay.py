"""Trace a model again on other inputs, and find the first line that decides differently."""

import contextlib
import math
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
from exportable.torch_internals import trace_only
from exportable.verification.chance import OwnGenerators, globals_watched


def retrace(call: Call, options: Options, values: Sequence[Any]) -> Watch:
    """What the tracer sees of the model on `values`. It can't run every model to its end."""
    tensors = copied([values[leaf] for leaf in call.example.tensors])
    watch = TracerWatch(tensors)
    session = Session(call.model, options, Ledger(strict=False))
    with (
        contextlib.suppress(Exception),
        warnings.catch_warnings(action="ignore"),
        globals_watched(lambda: None),
        OwnGenerators(0, math.inf),
        torch.no_grad(),
        assigned(sessions=()),
        session.open(),
        session.tracing(call.export_call(False, options.target), watch.start),
    ):
        trace_only(Flat(call.model, call.example, call.padding), (tensors,))
    return watch


def first_difference(before: Watch, after: Watch) -> Suspect | None:
    pairs = zip(before.suspects, after.suspects, strict=False)
    return next((old for old, new in pairs if old != new), None)
