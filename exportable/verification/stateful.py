"""Whether a model remembers earlier calls, which a graph does not, and the line where it does."""

import contextlib
import copy
import functools
import inspect
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from exportable.arguments.example import to_array
from exportable.arguments.trees import Leaf
from exportable.capture.sites import is_users
from exportable.engine import found
from exportable.findings import Finding
from exportable.torch_internals import own_tensors, untraced, write_count
from exportable.verification import numbers
from exportable.verification.reference import Reference, flattened

#: How often the example is repeated: if the model keeps new tensors, and if it counts or collects.
_CALLS_IF_STORING, _CALLS_IF_COUNTING = 3, 12
_DEPTH = 3
#: A cached value may be rounded otherwise than a fresh one, but by no more than this.
_DRIFT = 1e-5
#: What every module has.
_TORCHS_OWN = frozenset(vars(nn.Module()))
_REMEDY = (
    "export with state=True, or --state, which makes inputs and outputs of the state; "
    "or, if each call should start afresh, reset it at the start of forward"
)


class _Slot(NamedTuple):
    """An attribute, a buffer or a parameter of a module, which may not exist yet."""

    module: nn.Module
    path: str
    name: str

    def value(self) -> Any:
        return getattr(self.module, self.name, None)

    def __str__(self) -> str:
        return f"{self.path or 'self'}.{self.name}"


class Recall:
    """Calls the model on `other` inputs and then on the example, with no reset in between.

    `first` is the output of the first call. `expected` is the example's, from the model as it was.
    """

    def __init__(
        self, reference: Reference, other: Sequence[Any], expected: Sequence[Leaf]
    ) -> None:
        self._reference, self._other, self._expected = reference, other, expected
        #: The number of the first call that gave another output, or 0.
        self._differing = 0
        #: Whether that output was further off than the usual tolerance.
        self._plainly = False
        with reference.running() as call:
            self.first = flattened(call(other))
            before = _marks(reference.model)
            if self._repeats(call, 2) and (
                again := _changed(before, now := _marks(reference.model))
            ):
                counts = any(_plain(before.get(slot)) != _plain(now[slot]) for slot in again)
                most = _CALLS_IF_COUNTING if counts else _CALLS_IF_STORING
                all(self._repeats(call, number) for number in range(3, most + 1))

    @property
    def found_nothing(self) -> bool:
        return not self._differing

    def _repeats(self, call: Callable[..., Any], number: int) -> bool:
        try:
            outputs = flattened(call(self._reference.example.values))
        except Exception:
            outputs = []
        if not _same(self._expected, outputs):
            self._differing = number
            self._plainly = not _same(self._expected, outputs, numbers.TOLERANCE)
        return not self._differing

    def finding(self) -> Finding | None:
        reference = self._reference
        if not self._differing:
            return None
        slots = self._changed_slots()
        if not slots and (reference.draws_globally or not self._plainly):
            return None
        # Kernels that add in any order differ from run to run, with or without a call before.
        afresh = reference.run(reference.example.values)
        if not _same(self._expected, afresh) and (
            reference.draws_globally or not mostly_differ(self._expected, afresh)
        ):
            return None
        slot, place = None, None
        with contextlib.suppress(Exception):  # the finding stands without its line
            if slot := self._culprit(slots):
                place = self._line_storing(slot)
        file, line = place or _forward_of(slot.module if slot else reference.model)
        message = (
            f"the model keeps {slot or 'state'} between calls: at call {self._differing}, the same "
            "input gives another output. The graph starts afresh at every call"
        )
        return Finding("stateful", message, file, line, _REMEDY, "warning")

    def _changed_slots(self) -> list[_Slot]:
        """What a call changes, with tensors first."""
        model = self._reference.model
        with self._reference.running() as call:
            before = _marks(model, by_content=True)
            call(self._other)
            after = _marks(model, by_content=True)
        return sorted(_changed(before, after), key=lambda slot: _plain(after[slot]) == after[slot])

    def _culprit(self, slots: list[_Slot]) -> _Slot | None:
        """The one that the output depends on: a counter beside it is not the state."""
        reference = self._reference
        if len(slots) < 2:
            return next(iter(slots), None)

        def last_output(reset: _Slot | None) -> list[Leaf]:
            with reference.running() as call, contextlib.suppress(Exception):
                start = reset and copy.deepcopy(reset.value())
                call(self._other)
                for _ in range(self._differing - 1):
                    if reset:
                        setattr(reset.module, reset.name, copy.deepcopy(start))
                    output = call(reference.example.values)
                return flattened(output)
            return []

        usual = last_output(None)
        return next((s for s in slots[:8] if not _same(usual, last_output(s))), slots[0])

    def _line_storing(self, slot: _Slot) -> tuple[str, int] | None:
        """The last line of the user's, in one call, after which `slot` holds something else."""
        lines: dict[FrameType, int] = {}
        places: list[tuple[str, int]] = []
        last = None

        def mark() -> Any:
            with untraced():
                return _mark(slot.value(), _DEPTH, by_content=True)

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal last
            if not is_users(frame.f_code.co_filename):
                return None
            if frame in lines and (now := mark()) != last:
                places.append((frame.f_code.co_filename, lines[frame]))
                last = now
            lines[frame] = frame.f_lineno
            return trace

        with self._reference.running() as call:
            last = mark()
            call(self._other, _tracing(trace))
        return places[-1] if places else None


def _same(expected: Sequence[Leaf], got: Sequence[Leaf], tolerance: float = _DRIFT) -> bool:
    return len(expected) == len(got) and all(
        numbers.close(np.asarray(a.value), np.asarray(b.value), tolerance)
        for a, b in zip(expected, got, strict=True)
    )


def mostly_differ(expected: Sequence[Leaf], got: Sequence[Leaf]) -> bool:
    """Whether two runs are further apart than a few near-ties could take them."""
    pairs = [
        (np.asarray(a.value), np.asarray(b.value)) for a, b in zip(expected, got, strict=False)
    ]
    return any(
        a.size and a.shape == b.shape and numbers.differs(a, b, numbers.TOLERANCE).mean() > 0.1
        for a, b in pairs
    )


@contextlib.contextmanager
def _tracing(trace: Callable[..., Any]) -> Iterator[None]:
    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


def _marks(model: nn.Module, by_content: bool = False) -> dict[_Slot, Any]:
    marks: dict[_Slot, Any] = {}
    for path, module in model.named_modules():
        held = [(name, x) for name, x in vars(module).items() if name not in _TORCHS_OWN]
        held += own_tensors(module).items()
        marks |= {_Slot(module, path, name): _mark(x, _DEPTH, by_content) for name, x in held}
    return marks


class _Tensor(NamedTuple):
    identity: int
    content: int


def _mark(value: Any, depth: int, by_content: bool) -> Any:
    """Something that compares unequal once `value` has changed."""
    if value is None or found.is_a(value, int, float, str):
        return value if value == value else "nan"
    if type(value) is tuple and all(type(item) is int for item in value):
        return value
    if found.is_a(value, torch.Tensor) and not nn.parameter.is_lazy(value):
        readable = value.layout == torch.strided and not (value.is_quantized or value.is_meta)
        if readable and value.numel() == 1:  # a counter, perhaps
            return repr(value.item())
        if readable and by_content:
            return _Tensor(value.numel(), zlib.crc32(to_array(value).tobytes()))
        return _Tensor(id(value), write_count(value))
    if depth < 0 or found.is_a(value, nn.Module, type) or callable(value):
        return None
    inner = functools.partial(_mark, depth=depth - 1, by_content=by_content)
    return [*map(inner, (*found.items(value), *found.attributes(value).values()))]


def _plain(mark: Any) -> Any:
    """A mark without what tells one stored tensor from the next: its numbers and its lengths."""
    if isinstance(mark, list):
        return [_plain(item) for item in mark]
    return None if isinstance(mark, _Tensor) else mark


def _changed(before: dict[_Slot, Any], after: dict[_Slot, Any]) -> list[_Slot]:
    return [slot for slot, mark in after.items() if before.get(slot) != mark]


def _forward_of(module: nn.Module) -> tuple[str | None, int | None]:
    """Where the outermost forward of the user's starts."""
    codes = (getattr(inspect.unwrap(m.forward), "__code__", None) for m in module.modules())
    code = next((code for code in codes if code and is_users(code.co_filename)), None)
    return (code.co_filename, code.co_firstlineno) if code else (None, None)
