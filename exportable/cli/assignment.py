"""Give each input its place in the call of `forward`, and its name in the graph."""

import inspect
import itertools
from collections.abc import Collection, Sequence

import torch
from torch import nn

from exportable.cli.adapter import Slot, arrange
from exportable.cli.terminal import UsageError, suggestion

_Kind = inspect.Parameter


def assign(
    model: nn.Module, given: Sequence[str | None], constants: Collection[str]
) -> tuple[list[Slot], list[str]]:
    """For each input, its place in the call of `forward` and its name in the graph.

    An input that is named after a parameter goes there. The others fill the free places in order.
    """
    signature = inspect.signature(model.forward)
    parameters = signature.parameters
    positional = [
        name
        for name, p in parameters.items()
        if p.kind in (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)
    ]
    keywords = [*positional, *(n for n, p in parameters.items() if p.kind == _Kind.KEYWORD_ONLY)]
    kinds = {p.kind for p in parameters.values()}
    paths = [name.split(".") if name else [""] for name in given]
    taken = {*constants, *(path[0] for path in paths)}
    free = itertools.chain(
        (i for i, name in enumerate(positional) if name not in taken),
        itertools.count(len(positional)),
    )
    places: dict[str | int, str | int] = {}
    for index, (first, *_) in enumerate(paths):
        if first in keywords:
            places[first] = positional.index(first) if first in positional else first
        elif (first or index) not in places:
            place = next(free)
            overflows = place >= len(positional) and _Kind.VAR_POSITIONAL not in kinds
            to_kwargs = first and overflows and _Kind.VAR_KEYWORD in kinds
            places[first or index] = first if to_kwargs else place

    slots: list[Slot] = []
    names = []
    for index, (first, *inside) in enumerate(paths):
        where = places[first or index]
        name = first
        if isinstance(where, int):
            name = first or (positional[where] if where < len(positional) else f"input{where}")
            if where < len(positional) and not set(range(where)) <= set(places.values()):
                where = positional[where]  # An earlier parameter is a constant, or left out.
        slots += [(where, *(int(key) if key.isdecimal() else key for key in inside))]
        names += ["_".join([name, *inside])]
    refuse_repeats(names)
    for short, long in itertools.permutations(slots, 2):
        if long[: len(short)] == short:
            raise UsageError(f"--input {names[slots.index(short)]} is given whole and in parts")

    args, kwargs = arrange(slots, [torch.empty(0)] * len(slots))
    try:
        signature.bind(*args, **kwargs, **dict.fromkeys(constants))
    except TypeError as error:
        hints = "".join(suggestion(key, keywords) for key in constants if key not in keywords)
        raise UsageError(
            f"{type(model).__name__}.forward({', '.join(parameters)}): {error}. Tensors are given"
            f" with --input, and other values with --forward-arg.{hints}"
        ) from error
    return slots, names


def refuse_repeats(names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"two inputs are named {name!r}")
