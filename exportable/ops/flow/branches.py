"""An `if` as an If node."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from exportable.capture.export_call import sizes_now_vary
from exportable.capture.markers import mark, scalar
from exportable.capture.recording import by_tracer
from exportable.capture.traced_float import is_traced
from exportable.ops.flow import stand_ins
from exportable.ops.flow.forms import Contents, Form, common, form_of, is_same, marked, packed
from exportable.ops.flow.lists import Growth
from exportable.ops.flow.memory import UNSET, Memory, Node, mapped, merged
from exportable.ops.flow.record import Abandoned, Place, Refused, current_line
from exportable.ops.flow.regions import Region
from exportable.ops.flow.truth import as_flag, truth
from exportable.ops.operators import views
from exportable.torch_internals import symbolic_parts, trace_kept, untraced

Arm = Callable[[], Any]


def branch(test: Any, then: Arm, otherwise: Arm | None = None, dead: Collection[str] = ()) -> Any:
    """`then() if test else otherwise()`. The arms may set variables, except for those in `dead`."""
    return decided(Place(), truth(test), then, otherwise or _nothing, dead)


def _nothing() -> None:
    pass


def decided(
    place: Place,
    test: Any,
    then: Arm,
    otherwise: Arm,
    dead: Collection[str] = (),
    called: Sequence[Any] = (),
) -> Any:
    """`branch`. `dead` may also name variables of the functions that the arms have `called`."""
    if place.wants(test):
        memory = Memory([then, otherwise, *called], dead)
        done, result = place.attempt("If", lambda: _Branch(test, memory).capture(then, otherwise))
        if done:
            return result
        place.give_up(test)
    outcome = place.python(bool, test)
    place.note(outcome)
    return then() if outcome else otherwise()


class _Side(NamedTuple):
    region: Region
    after: Node
    written: dict[int, tuple[torch.Tensor, torch.Tensor]]


@dataclasses.dataclass(eq=False)
class _Slot:
    """A value that the arms give."""

    values: tuple[Any, Any]
    form: Form


class _Branch:
    def __init__(self, test: Any, memory: Memory) -> None:
        self._test = test
        self._memory = memory
        #: The symbols that the condition is about, and whether it holds on the example.
        self._symbols: frozenset[Any] = frozenset()
        self._outcome: bool | None = None
        if isinstance(test, torch.SymBool):
            expression, computed, given = symbolic_parts(test)  # type: ignore[arg-type]
            self._symbols = frozenset(expression.free_symbols)
            if self._symbols <= {*computed, *given}:
                self._outcome = bool(expression.subs({**computed, **given}))
        elif by_tracer():
            with untraced():
                self._outcome = bool(test)

    def capture(self, then: Arm, otherwise: Arm) -> Any:
        flag = as_flag(self._test)
        sides = self._side(then, True), self._side(otherwise, False)
        slots: dict[tuple[int, int], _Slot] = {}
        growth = Growth()

        def slot(a: Any, b: Any) -> _Slot:
            if (id(a), id(b)) not in slots:
                form = common(form_of(a, sides[0].region), form_of(b, sides[1].region))
                assert form is not None
                slots[id(a), id(b)] = _Slot((a, b), form)
            return slots[id(a), id(b)]

        def join(a: Any, b: Any) -> Any:
            outer = [side.region.original(leaf) for side, leaf in zip(sides, (a, b), strict=True)]
            if is_same(*outer):
                return outer[0]
            if a is UNSET or b is UNSET:
                index = int(a is UNSET)
                leaf = (a, b)[index]
                varies = is_traced(leaf) or (isinstance(leaf, Contents) and form_of(leaf))
                if not varies or sides[index].region.is_from_outside(leaf):
                    return outer[index]
            return slot(a, b)

        picture = merged(sides[0].after, sides[1].after, join, growth)
        targets = {key: x for side in sides for key, (x, _) in side.written.items()}
        writes = [
            (x, slot(*(side.written.get(key, (x, x))[1] for side in sides)))
            for key, x in targets.items()
        ]
        results = self._results(flag, sides, list(slots.values()))
        for x, written in writes:
            views.write(x, results[id(written)])
        result = self._memory.commit(mapped(picture, lambda leaf: results.get(id(leaf), leaf)))
        growth.finish()
        return result

    def _results(
        self, flag: torch.Tensor, sides: Sequence[_Side], slots: Sequence[_Slot]
    ) -> dict[int, Any]:
        pairs = [[packed(value, slot.form) for value in slot.values] for slot in slots]
        inputs = [flag, *(tensor for pair in pairs for tensor in pair)]
        regions = [side.region.number for side in sides]
        handle = mark("Branch", inputs, scalar(torch.float32), regions=regions, line=current_line())
        results = {}
        for number, (slot, pair) in enumerate(zip(slots, pairs, strict=True)):
            example = UNSET if self._outcome is None else slot.values[not self._outcome]
            if example is UNSET and by_tracer():
                example = slot.values[bool(self._outcome)]
            alike = [x for x, value in zip(pair, slot.values, strict=True) if value is not UNSET]
            results[id(slot)] = marked("Exit", [handle], slot.form, example, alike, slot=number)
        # Under the tracer, sizes that are equal on the example may not be so elsewhere.
        if any(by_tracer() or s.form.kind == "size" or _is_open(s.form) for s in slots):
            sizes_now_vary(ragged=False)
        return results

    def _side(self, arm: Arm, outcome: bool) -> _Side:
        errors = []
        for make in self._regions(outcome):
            try:
                with trace_kept():
                    region = make()
                    after = self._memory.run(mapped(self._memory.before, region.enter), arm)
            except (Abandoned, Refused):
                raise
            except Exception as error:
                errors.append(error)
            else:
                return _Side(region, after, region.written())
        raise errors[0]

    def _regions(self, outcome: bool) -> Iterator[Callable[[], Region]]:
        """Ways to record one side. The example may be one at which it can't run."""
        make = functools.partial(Region, self._memory.resident, self._symbols)
        yield functools.partial(make, hinted=outcome is self._outcome)
        if outcome is not self._outcome and by_tracer():
            for stand_in in stand_ins.for_outcome(self._test, outcome):
                yield functools.partial(make, stand_in=stand_in)


def _is_open(form: Form) -> bool:
    return form.listed or any(size is None for size in form.shape)
