"""Python's loops, as a Loop node if the number of turns may vary."""

import functools
import itertools
from collections.abc import Callable, Collection
from types import SimpleNamespace
from typing import Any

from exportable.capture.sizes import example_value
from exportable.ops.flow.branches import decided
from exportable.ops.flow.carrying import capture_loop
from exportable.ops.flow.memory import Memory
from exportable.ops.flow.record import Abandoned, Place
from exportable.ops.flow.sequences import Turns, turns_of
from exportable.ops.flow.truth import is_false, truth

#: A loop of fixed length that may stop early is one If a turn, unless it has more turns than this.
_FEW_TURNS = 16
_MOST_TURNS = 256


def for_each(items: Any, body: Callable[[Any], Any], dead: Collection[str] = ()) -> None:
    """`for item in items: body(item)`, until `body` returns true."""
    place, done = Place(), 0
    stopped: Any = False

    def rest(turns: Turns) -> bool:
        def turn(index: Any) -> Any:
            return is_false(body(turns.at(index + done if done else index)))

        memory, count = Memory([body, turn], dead), turns.count - done if done else turns.count
        return place.attempt("Loop", lambda: capture_loop(memory, count, is_false(stopped), turn))[
            0
        ]

    if (turns := turns_of(items, place)) is not None:
        if rest(turns):
            return
        # The first turn may be unlike the others, as when it finds `state is None`.
        if example_value(turns.count):
            stopped, done = truth(body(turns.at(0))), 1
            if stopped is True or rest(turns):
                return
        place.give_up(turns.count)
    guarded = 0
    for item in itertools.islice(place.python(iter, items), done, None):
        if stopped is False:
            stopped = truth(body(item))
        else:
            many = isinstance(items, range) and len(items) > _FEW_TURNS and not guarded
            if many and place.wants(stopped) and rest(_as_turns(items)):
                return
            if (guarded := guarded + 1) > _MOST_TURNS:
                raise Abandoned("it may stop at any of very many turns")
            turn = functools.partial(_turn, body, item)
            stopped = decided(place, stopped, lambda: True, turn, dead, [body])
        done += 1
        if stopped is True:
            return


def _turn(body: Callable[[Any], Any], item: Any) -> Any:
    return truth(body(item))


def _as_turns(items: range) -> Turns:
    return Turns(len(items), lambda i: items.start + i * items.step, lambda: items)


def repeat(test: Callable[[], Any], body: Callable[[], Any], dead: Collection[str] = ()) -> None:
    """`while test(): body()`, until `body` returns true."""
    place = Place()

    def turn(index: Any = None) -> Any:
        return decided(place, truth(body()), lambda: False, lambda: truth(test()), dead)

    going, tries = truth(test()), 0
    while True:
        if tries < 2 and place.wants(going):
            memory, tries = Memory([body, test], dead), tries + 1
            if place.attempt("Loop", functools.partial(capture_loop, memory, None, going, turn))[0]:
                return
        if tries:
            place.give_up(going)
        outcome = place.python(bool, going)
        place.note(outcome)
        if not outcome:
            return
        going = turn()


def collect(items: Any, add: Callable[[Any, Any], Any]) -> Any:
    """A list, to which `add(holder, item)` appends as `holder.items` for each of `items`."""
    holder = SimpleNamespace(items=[])

    def body(item: Any) -> None:
        add(holder, item)

    for_each(items, body)
    return holder.items
