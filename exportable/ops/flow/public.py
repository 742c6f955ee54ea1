"""What code may call by itself, and `exportable fix --select EX603` writes."""

from collections.abc import Callable
from typing import Any

from exportable.ops.flow import branches, calls, loops


def cond(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`if_true() if condition else if_false()`, as an If inside `patched` or `export`.

    Only one function runs in the graph too, so their results may differ in shape.
    """
    return branches.branch(condition, if_true, if_false)


def for_each(items: Any, turn: Callable[[Any], Any]) -> None:
    """`for item in items: turn(item)`, as a Loop inside `patched` or `export`.

    `items` is a tensor, or comes from `steps`. The loop ends early if `turn` returns true.
    """
    loops.for_each(items, turn)


def steps(*bounds: Any) -> Any:
    """`range(*bounds)` for `for_each`, where a bound may be a size."""
    return calls.lazily(range, *bounds)
