"""A read-only view of the export call in progress, for patches and `ops`."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator
from typing import Literal

from exportable.targets import TARGETS, Target

Exporter = Literal["dynamo", "tracer"]


@dataclasses.dataclass(frozen=True)
class ExportCall:
    """What is known about the `torch.onnx.export` call that is running the model.

    The defaults describe a model that runs outside any such call: eagerly, or under
    `torch.jit.trace` or `torch.export.export`. Then any size may vary, and a patch must compute its
    result with real torch operators.
    """

    exporter: Exporter | None = None
    #: The opset asked for, or the exporter's default.
    opset: int | None = None
    target: str = "onnxruntime"
    #: Whether any size may vary: an input axis is dynamic, or an operator whose output size
    #: depends on values, such as `nonzero`, has run earlier in this trace.
    dynamic: bool = True
    #: Whether axis 0 of the inputs is the only source of varying sizes.
    batch_only: bool = False
    #: Whether a size has come to depend on values, earlier in this trace. Then it may be 0.
    ragged: bool = False
    #: Whether the exporter gets only the tensors among the model's outputs.
    tensors_only: bool = False


@dataclasses.dataclass(frozen=True)
class ForTargets:
    """A patch's `when` that asks only about the target. For other targets it is not even matched,
    so nobody is warned that the code differs from what it was written for.
    """

    suits: Callable[[Target], bool]

    def __call__(self, call: ExportCall) -> bool:
        return self.suits(TARGETS[call.target])


_NO_CALL = ExportCall()


class _State(threading.local):
    def __init__(self) -> None:
        self.call = _NO_CALL


_state = _State()


def current_export() -> ExportCall:
    """The export call that this thread is in."""
    return _state.call


def current_target() -> Target:
    """What the runtime can do for which this thread is exporting."""
    return TARGETS[_state.call.target]


def sizes_now_vary(ragged: bool = True) -> None:
    """Record that a size has come to depend on an input's values, or else on a branch or a turn."""
    if _state.call is not _NO_CALL:  # where nothing would undo it
        ragged |= _state.call.ragged
        _state.call = dataclasses.replace(
            _state.call, dynamic=True, batch_only=False, ragged=ragged
        )


@contextlib.contextmanager
def during(call: ExportCall) -> Iterator[None]:
    """Make `call` this thread's current export."""
    before = _state.call
    try:
        _state.call = call
        yield
    finally:
        _state.call = before
