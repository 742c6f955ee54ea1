"""Which lines to put into the graph, and what became of them."""

import contextlib
import dataclasses
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType
from typing import Any

import torch

from exportable.capture.export_call import current_export
from exportable.capture.markers import OPSET
from exportable.capture.onnx_nodes import can_emit
from exportable.capture.recording import by_tracer
from exportable.capture.sites import is_ours
from exportable.capture.trace import from_sizes
from exportable.capture.traced_float import is_traced, is_traced_size
from exportable.torch_internals import symbolic_parts, trace_kept

#: A file and a line in it.
Line = tuple[str, int]
#: How often a line may be met inside its own region, as in blocks that hold blocks of their class.
_DEEPEST = 12


class Refused(Exception):
    """A branch or a loop has no form in the graph. Python then runs it as it was written."""


class Abandoned(Exception):
    """As `Refused`, but what it has done can't be undone, so the trace is of no use."""


@dataclasses.dataclass(eq=False)
class Record:
    #: Lines that did the same at every size that was tried, and so are left to Python.
    steady: frozenset[Line] = frozenset()
    #: Lines that the user has asked to have left alone.
    ignored: frozenset[Line] = frozenset()
    #: Branches whose arms can't be joined where they end, and so take the rest of their block.
    parted: frozenset[Line] = frozenset()
    #: For each line that Python decided: each outcome of its test, or each count of turns.
    outcomes: dict[Line, list[float]] = dataclasses.field(default_factory=dict)
    #: The operator that a line has become.
    captured: dict[Line, str] = dataclasses.field(default_factory=dict)
    #: The operator that a line could not become, and why.
    refusals: dict[Line, tuple[str, str]] = dataclasses.field(default_factory=dict)


class _State(threading.local):
    def __init__(self) -> None:
        self.record: Record | None = None
        #: The places whose regions are being recorded, outermost first.
        self.open: tuple[Place, ...] = ()


_state = _State()


@contextlib.contextmanager
def recorded(record: Record | None) -> Iterator[None]:
    before = _state.record
    try:
        _state.record = record
        yield
    finally:
        _state.record = before


def is_second_try() -> bool:
    """Whether every branch and loop that may vary is being put into the graph."""
    return _state.record is not None


def in_region() -> bool:
    return bool(_state.open)


def current_line() -> str:
    """The line whose region is being recorded, as a marker's attribute."""
    return "{}:{}".format(*_state.open[-1].line)


class Place:
    """The line of the user's that has called into this package."""

    def __init__(self) -> None:
        frame: FrameType = sys._getframe(1)
        while is_ours(frame.f_code.co_filename) and frame.f_back:
            frame = frame.f_back
        self._code, self._globals = frame.f_code, frame.f_globals
        self.line: Line = frame.f_code.co_filename, frame.f_lineno

    def python(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, called from this line, so that diagnosis sees what it freezes."""
        file, line = self.line
        code = _CALL.replace(co_filename=file, co_firstlineno=line, co_name=self._code.co_name)
        return FunctionType(code, self._globals)(function, args)

    def note(self, outcome: float) -> None:
        if _state.record is not None:
            _state.record.outcomes.setdefault(self.line, []).append(outcome)

    def wants(self, *deciders: Any) -> bool:
        """Whether to capture what these conditions or counts decide."""
        traced = [value for value in deciders if is_traced(value)]
        if not traced or not can_emit(OPSET):
            return False
        if _state.record is not None and self.line in _state.record.ignored:
            return False
        if not all(map(_follows_input_sizes, traced)):
            return True
        steady = _state.record is not None and self.line in _state.record.steady
        # Few runs may have reached a condition inside a region, and diagnosis can't follow it.
        steady &= not (in_region() and any(map(_is_condition, traced)))
        return current_export().dynamic and not steady

    def give_up(self, *deciders: Any) -> None:
        """Before Python decides: inside a region, that would freeze what the region computes."""
        if in_region() and not all(_follows_input_sizes(d) for d in deciders if is_traced(d)):
            raise Refused(f"line {self.line[1]} inside it can't be captured")

    def attempt(self, operator: str, capture: Callable[[], Any]) -> tuple[bool, Any]:
        """Whether `capture` succeeded, and its result."""
        record, before = _state.record or Record(), _state.open
        try:
            if sum(place.line == self.line for place in before) > _DEEPEST:
                raise Abandoned("it calls itself")
            _state.open = (*before, self)
            with trace_kept():
                result = capture()
        except Exception as error:
            first = str(error).strip().partition("\n")[0][:200]
            ours = isinstance(error, (Refused, Abandoned))
            reason = first if ours else f"tracing it raised {type(error).__name__}: {first}"
            record.refusals.setdefault(self.line, (operator, reason))
            if isinstance(error, Abandoned):
                raise
            return False, None
        finally:
            _state.open = before
        if record.captured.get(self.line) != "Loop":
            record.captured[self.line] = operator
        return True, result


_CALL = (lambda function, args: function(*args)).__code__


def _is_condition(value: Any) -> bool:
    return isinstance(value, torch.SymBool) or getattr(value, "dtype", None) == torch.bool


def _follows_input_sizes(value: Any) -> bool:
    if isinstance(value, (torch.SymInt, torch.SymBool)):
        expression, _, given = symbolic_parts(value)  # type: ignore[arg-type]
        return bool(expression.free_symbols <= given.keys())
    if not isinstance(value, torch.Tensor) or not by_tracer():
        return False
    return from_sizes(value) and (is_traced_size(value) or not current_export().ragged)
