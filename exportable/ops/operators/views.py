"""Carry a write to a view over to the tensor that it is a view of.

The tracer records each tensor as a value of its own, so after `y[:, :2].relu_()` its `y` is still
the old one. Here each view remembers how it was made, and a write gives new values to its family.
"""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from exportable.capture.recording import by_tracer
from exportable.ops.operators.assignment import assigned, parse_key
from exportable.torch_internals import paused, rebind, shares_memory


@dataclasses.dataclass
class Origin:
    """How a view was made."""

    parent: torch.Tensor
    #: The same view of another tensor of the parent's shape.
    replay: Callable[[torch.Tensor], torch.Tensor]
    #: The key, if it was made by indexing, in a tuple since `None` is a key too.
    key: tuple[Any] | None = None
    #: Whether it is all of the parent's elements, in their order.
    reshaped: bool = False

    def written(self, value: torch.Tensor) -> torch.Tensor:
        """The parent, with `value` in place of the view."""
        x = self.parent
        if self.reshaped:
            return value.reshape_as(x)
        if self.key and (items := parse_key(x, self.key[0])) is not None:
            return assigned(x, items, value)
        places = self.replay(torch.arange(x.numel(), device=x.device).reshape_as(x))
        return x.reshape(-1).scatter(0, places.reshape(-1), value.reshape(-1)).reshape_as(x)


_origins = WeakIdKeyDictionary()
_views = WeakIdKeyDictionary()


def remember(view: torch.Tensor, origin: Origin) -> None:
    """Note where `view` came from, unless it turned out to be a copy or the parent itself."""
    if view is not origin.parent and shares_memory(view, origin.parent):
        _origins[view] = origin
        _views[origin.parent] = [*map(weakref.ref, _views_of(origin.parent)), weakref.ref(view)]


def standing_for(
    x: torch.Tensor,
    make: Callable[[torch.Tensor], torch.Tensor],
    replay: Callable[[torch.Tensor], torch.Tensor],
) -> torch.Tensor:
    """The view `make(x)`, which the tracer records as the copy `replay(x)`."""
    with paused():
        view = make(x)
    rebind(view, replay(x))
    remember(view, Origin(x, replay))
    return view


def _views_of(x: torch.Tensor) -> list[torch.Tensor]:
    return [view for reference in _views.get(x, ()) if (view := reference()) is not None]


def has_relatives(x: torch.Tensor) -> bool:
    """Whether a write to `x` has consequences that need recording."""
    return x in _origins or (by_tracer() and bool(_views_of(x)))


def is_view(value: Any, x: torch.Tensor, key: Any) -> bool:
    """Whether `value` is `x[key]`, as it is in the last step of `x[key] += ...`."""
    origin = _origins.get(value) if isinstance(value, torch.Tensor) else None
    return bool(origin and origin.parent is x and origin.key and origin.key[0] is key)


def write(x: torch.Tensor, value: torch.Tensor) -> None:
    """`x.copy_(value)`, with each tensor that shares its memory brought up to date in the graph."""
    chain = [(x, value)]
    while origin := _origins.get(chain[-1][0]):
        chain.append((origin.parent, origin.written(chain[-1][1])))
    root, value = chain[-1]
    if not by_tracer():  # dynamo follows views from the root down by itself
        root.copy_(value)
        return
    # Clones, since the tracer takes a later write to one value for a write to all that share it.
    chain = [(tensor, value.clone()) for tensor, value in chain]
    with paused():
        root.copy_(chain[-1][1])
    for tensor, value in chain:
        rebind(tensor, value)
    _refresh(root, {id(tensor) for tensor, _ in chain})


def _refresh(x: torch.Tensor, current: set[int]) -> None:
    for view in _views_of(x):
        if id(view) not in current:
            rebind(view, _origins[view].replay(x).clone())
        _refresh(view, current)


def is_whole_view(value: torch.Tensor, x: torch.Tensor) -> bool:
    """Whether `value` is `x.data`, as it is in the last step of `x.data += ...`."""
    origin = _origins.get(value)
    return bool(origin and origin.parent is x and origin.replay is torch.Tensor.detach)


def move(x: torch.Tensor, value: torch.Tensor) -> None:
    """`x.data = value` under the tracer: `x` leaves its family, and joins that of `value`."""
    if origin := _origins.pop(x, None):
        _views[origin.parent] = [weakref.ref(v) for v in _views_of(origin.parent) if v is not x]
    for view in _views_of(x):
        del _origins[view]
    _views.pop(x, None)
    with paused():
        x.data = value
    rebind(x, value.clone())
    remember(x, Origin(value, torch.Tensor.detach, reshaped=True))
