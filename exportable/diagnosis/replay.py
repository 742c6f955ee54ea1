"""Trace a model on two inputs, and find the first line that decides differently."""

import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from exportable.arguments.request import unwrapped
from exportable.capture.export_call import ExportCall
from exportable.diagnosis.suspects import Suspect
from exportable.diagnosis.tracer_watch import TracerWatch
from exportable.engine.applied import Ledger
from exportable.engine.registry import select
from exportable.engine.session import Options, Session
from exportable.findings import Finding
from exportable.torch_internals import tree_flatten, tree_unflatten

#: A model's positional and keyword arguments.
Inputs = tuple[tuple[Any, ...], dict[str, Any] | None]


def blame(
    model: nn.Module, example: Inputs, failing: Inputs, options: Options | None = None
) -> list[Finding]:
    """The line that froze something about `example` which is not true of `failing`, if any.

    The default options are those of the stock exporter, which freezes the most.
    """
    options = options or Options(select([], None), source_fixes=False)
    found = culprit(model, example, failing, options)
    return [found.finding("that is not so for this input", "error")] if found else []


def culprit(model: nn.Module, example: Inputs, failing: Inputs, options: Options) -> Suspect | None:
    before = _suspects(unwrapped(model), example, options)
    if not before:
        return None
    after = _suspects(unwrapped(model), failing, options)
    return next(_differing(before, after), None)


def _differing(before: list[Suspect], after: list[Suspect]) -> Iterator[Suspect]:
    return (old for old, new in zip(before, after, strict=False) if old != new)


def _suspects(model: nn.Module, inputs: Inputs, options: Options) -> list[Suspect]:
    leaves, structure = tree_flatten((inputs[0], inputs[1] or {}))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    class Flat(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
            given = dict(zip(places, tensors, strict=True))
            args, kwargs = tree_unflatten(
                [given.get(i, x) for i, x in enumerate(leaves)], structure
            )
            self.model(*args, **kwargs)
            return tensors[0]

    tensors = tuple(leaves[i].detach().clone() for i in places)
    watch = TracerWatch(tensors)
    session = Session(model, options, Ledger(strict=False))
    call = ExportCall("tracer", opset=20, target=options.target)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            torch.random.fork_rng([]),
            torch.no_grad(),
            session.open(),
            session.tracing(call, watch.start),
        ):
            torch.jit.trace(Flat(), tensors, check_trace=False)
    except Exception:  # the tracer can't run every model: what it saw until then still counts
        return watch.suspects
    return watch.suspects
