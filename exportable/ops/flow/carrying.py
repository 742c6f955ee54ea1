"""Record one turn of a loop for all, with what it changes carried from each turn to the next."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import torch

from exportable.capture.computed_sizes import size_from
from exportable.capture.export_call import ExportCall, during, sizes_now_vary
from exportable.capture.markers import mark, scalar
from exportable.capture.recording import by_tracer
from exportable.capture.sizes import Size, fixed, size_tensor
from exportable.capture.traced_float import is_traced
from exportable.ops.flow.forms import Contents, Form, common, form_of, is_same, marked, packed
from exportable.ops.flow.lists import Growth
from exportable.ops.flow.memory import UNSET, Box, Memory, Node, mapped, merged
from exportable.ops.flow.record import Refused, current_line
from exportable.ops.flow.regions import Region, sizes_of
from exportable.ops.flow.truth import as_flag
from exportable.ops.operators import views
from exportable.torch_internals import assume, untraced

#: Given the number of a turn, runs it, and says whether to go on.
Turn = Callable[[Size], Any]

_MOST_ROUNDS = 6
_MOST_EXAMPLE_TURNS = 100_000


@dataclasses.dataclass(eq=False)
class _Slot(Box):
    """A leaf of the picture that a turn starts from. With a `form`, it is carried."""

    form: Form | None = None
    #: What it is after the turn, and after the whole loop on the example.
    after: Any = UNSET
    example: Any = UNSET
    first: Any = None
    number: int = 0


def turn_number(region: Region, count: Size | None) -> Size:
    """The number of the turn that `region` records."""
    limit = size_tensor(0 if count is None else count)
    index = size_from(mark("Turn", [limit], scalar(torch.int64), region=region.number))
    if count is not None and not by_tracer():
        assume(index < count)
    return index


def capture_loop(memory: Memory, count: Size | None, going: Any, turn: Turn) -> None:
    """Run `turn` at most `count` times, if `going` holds, and for as long as it says to."""
    sizes_now_vary(ragged=False)
    _Loop(memory, count, going, turn).capture()


class _Loop:
    def __init__(self, memory: Memory, count: Size | None, going: Any, turn: Turn) -> None:
        self._memory, self._count, self._going, self._turn = memory, count, going, turn
        self._plan = mapped(memory.before, lambda leaf: _Slot(leaf, leaf))
        self._growth = Growth()
        #: By id: the tensors that a turn writes into.
        self._written: dict[int, _Slot] = {}
        self._carried: list[_Slot] = []
        self._settled = False

    def capture(self) -> None:
        # What has to be carried, and in what form, shows only when a turn has run.
        for _ in range(_MOST_ROUNDS):
            region, going_on = self._round()
            if self._settled:
                break
        else:
            raise Refused("what it carries changes its kind from turn to turn")
        if by_tracer():
            self._run_example()
        results = self._results(region, going_on)
        for slot in self._written.values():
            views.write(slot.outer, results[slot])
        self._memory.commit(mapped(self._plan, lambda slot: self._result(slot, results)))
        self._growth.finish()

    @staticmethod
    def _result(slot: Any, results: dict[_Slot, Any]) -> Any:
        return results.get(slot, slot.outer) if isinstance(slot, _Slot) else slot

    def _round(self) -> tuple[Region, Any]:
        region = Region(self._memory.resident)
        self._carried, self._settled = [], True
        index = turn_number(region, self._count)
        for key, slot in self._written.items():
            self._written[key] = self._start(slot, region)
            region.adopt(slot.outer, self._written[key].value)
        inside = mapped(self._plan, lambda slot: self._start(slot, region))
        after = self._memory.run(inside, lambda: self._turn(index))
        going_on = _without_result(after)
        self._plan = merged(inside, after, lambda a, b: self._widened(a, b, region), self._growth)
        for slot in self._written.values():
            slot.after = slot.value
        for key, (x, _) in region.written().items():
            if key not in self._written:
                self._written[key], self._settled = _Slot(x, x, form_of(x)), False
        return region, going_on

    def _start(self, slot: Any, region: Region) -> _Slot:
        slot = slot if isinstance(slot, _Slot) else _Slot(slot, slot)
        if (form := slot.form) is None:
            return _Slot(region.enter(slot.outer), slot.outer)
        first, number = packed(slot.outer, form), len(self._carried)
        if by_tracer() and form.kind == "tensor" and not form.listed:  # a 1 may be broadcast
            sizes = zip(form.shape, sizes_of(first), strict=True)
            form = dataclasses.replace(form, shape=tuple(None if n == 1 else m for m, n in sizes))
        form = dataclasses.replace(form, count=None)
        example = slot.outer if by_tracer() else UNSET
        value = marked("Carry", [first], form, example, [first], region=region.number, slot=number)
        self._carried.append(_Slot(value, slot.outer, slot.form, first=first, number=number))
        return self._carried[-1]

    def _widened(self, slot: Any, leaf: Any, region: Region) -> _Slot:
        """`slot`, in a form that also fits what a turn has left in it."""
        slot = slot if isinstance(slot, _Slot) else _Slot(slot, slot)
        if slot.form is None and is_same(slot.value, leaf):
            return slot
        if slot.form is None and slot.outer is UNSET:
            fixed_for_all = not is_traced(leaf) and not isinstance(leaf, Contents)
            if fixed_for_all or region.is_from_outside(leaf):
                return _Slot(leaf, region.original(leaf))
        form = common(slot.form or form_of(slot.outer), form_of(leaf, region))
        if slot.form is None or form is None or form.outline() != slot.form.outline():
            self._settled &= form is None
            return _Slot(slot.value, slot.outer, form)
        slot.after = leaf
        return slot

    def _results(self, region: Region, going_on: Any) -> dict[_Slot, Any]:
        slots, count = self._carried, self._count
        forms = [self._final_form(slot, going_on) for slot in slots]
        nexts = [packed(slot.after, form) for slot, form in zip(slots, forms, strict=True)]
        inputs = [size_tensor(0 if count is None else count), as_flag(self._going)]
        inputs.append(as_flag(going_on))
        for slot, after in zip(slots, nexts, strict=True):
            inputs += [slot.first, after]
        options: Any = {"regions": [region.number], "counted": int(count is not None)}
        handle = mark("Repeat", inputs, scalar(torch.float32), line=current_line(), **options)
        results = {}
        for slot, form, after in zip(slots, forms, nexts, strict=True):
            alike = [after, slot.first] if isinstance(slot.outer, torch.Tensor) else [after]
            results[slot] = marked("Exit", [handle], form, slot.example, alike, slot=slot.number)  # type: ignore[arg-type]
        return results

    def _final_form(self, slot: _Slot, going_on: Any) -> Form:
        """A list's length is known if every turn runs, and adds as many items as any other."""
        assert slot.form is not None
        count = None
        complete = self._count is not None and self._going is True and going_on is True
        if slot.form.listed and complete and not by_tracer():
            first = form_of(slot.outer)
            before = 0 if first is None else first.count
            if before is not None and slot.after.handle is slot.value.handle:
                count = before + len(slot.after.tail) * self._count  # type: ignore[operator]
        return dataclasses.replace(slot.form, count=count)

    def _run_example(self) -> None:
        """The trace goes on with real values, so run the real loop, unseen."""
        copies: dict[int, torch.Tensor] = {}

        def copied(leaf: Any) -> Any:
            if isinstance(leaf, Contents):
                return Contents((*leaf.examples, *leaf.tail))
            if not isinstance(leaf, torch.Tensor) or id(leaf) in self._memory.resident:
                return leaf
            if id(leaf) in self._written:
                return copies.setdefault(id(leaf), leaf.clone())
            return leaf.clone() if leaf.ndim == 0 else leaf

        def run() -> None:
            going = self._going
            for index in itertools.count() if self._count is None else range(fixed(self._count)):
                if not going:
                    return
                if index > _MOST_EXAMPLE_TURNS and self._count is None:
                    raise Refused("it does not end on the example")
                going = self._turn(index)

        def note(slot: Any, leaf: Any) -> None:
            if isinstance(slot, _Slot):
                slot.example = leaf

        with untraced(), during(ExportCall()):
            after = self._memory.run(mapped(self._memory.before, copied), run)
        _without_result(after)
        merged(self._plan, after, note, Growth())
        for key, slot in self._written.items():
            slot.example = copies[key]


def _without_result(picture: Node) -> Any:
    return picture.parts["result"].parts.pop(0)
