"""Call a model several times in a row, and see what it keeps from one call to the next."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from exportable.arguments import trees
from exportable.arguments.example import Example, parameters
from exportable.arguments.space import Sizes, Space
from exportable.engine.routing import suspended
from exportable.engine.state import preserved
from exportable.torch_internals import own_buffers

#: The name of an axis along which state grows. A label such as "past+new" may use it.
PAST = "past"
_PLUMBING = frozenset(vars(nn.Module()))


class Home(NamedTuple):
    """Where state lives: an attribute of the module of this name, or with none, an argument."""

    module: str | None
    name: str


State = dict[Home, Any]
#: A tensor or a number of the state: its home, and its path in what lives there.
Slot = tuple[Home, trees.Path]


@dataclasses.dataclass
class Step:
    """One call: its input values, what it returned, and the state before and after it."""

    values: list[Any]
    output: Any
    before: State
    after: State
    #: The leaves of `before`. An object with no tensor in it is not copied, and may have changed.
    start: dict[Slot, Any]


def leaves(state: State) -> dict[Slot, Any]:
    return {(home, path): x for home, value in state.items() for path, x in trees.leaves(value)}


def held(module: nn.Module) -> dict[str, Any]:
    """A module's buffers and attributes."""
    own = {name: value for name, value in vars(module).items() if name not in _PLUMBING}
    return own | own_buffers(module)


def called(
    model: nn.Module, example: Example, values: list[Any], given: State
) -> tuple[Any, State]:
    """The model's output without any state in it, and the arguments for its next call."""
    args, kwargs = example.call(values)
    positional = dict(zip(example.arguments, args, strict=False))
    for home, value in given.items():
        if home.module is None:
            (positional if home.name in positional else kwargs)[home.name] = value
    output = model(*positional.values(), *args[len(positional) :], **kwargs)
    objects = {k: v for k, v in (positional | kwargs).items() if _is_object(v)}
    parts = trees.children(output) or {}
    names = {parameter.name for parameter in parameters(model)}
    objects |= {key: part for key, part in parts.items() if key in names and _is_object(part)}
    kept = {k: part for k, part in parts.items() if not any(part is v for v in objects.values())}
    if len(kept) < len(parts):
        output = tuple(kept.values()) if isinstance(output, (tuple, list)) else kept
    return output, {Home(None, name): value for name, value in objects.items()}


def unshared(value: Any) -> Any:
    """A copy that the model may change, also of a cache that has no attribute yet."""
    is_blank = not callable(value) and getattr(value, "__dict__", None) == {}
    return copy.copy(value) if is_blank and not torch.is_tensor(value) else trees.copied(value)


def _is_object(value: Any) -> bool:
    return not isinstance(value, torch.Tensor) and bool(trees.tensor_leaves(value))


def in_a_row(model: nn.Module, example: Example, space: Space, plan: Iterable[Sizes]) -> list[Step]:
    """One call at each of the sizes in `plan`. The model and the example stay as they are."""
    steps: list[Step] = []
    changed: set[Home] = set()
    past = {PAST: space.sizes[PAST]} if PAST in space.sizes else {}
    carried: State = {}
    with suspended(), preserved(model), torch.no_grad(), torch.random.fork_rng([]):
        for number, sizes in enumerate(plan):
            shapes = space.shapes(sizes | past)
            values = [_varied(x, number) for x in example.resized(shapes)]
            fresh = list(map(unshared, values))
            args, kwargs = example.call(fresh)
            arguments = dict(zip(example.arguments, args, strict=False)) | kwargs
            given = {Home(None, k): v for k, v in arguments.items() if not torch.is_tensor(v)}
            given |= carried
            before = _Snapshot(given | _in_modules(model))
            start = leaves(before.state)
            output, objects = called(model, example, fresh, given)
            after = _Snapshot(objects | _in_modules(model))
            changed |= {home for home in after.state if after.differs(before, home)}
            carried = {home: value for home, value in objects.items() if home in changed}
            steps.append(
                Step(values, trees.mapped(trees.copied, output), before.state, after.state, start)
            )
            if past:  # an axis such as "past+new" has all that has been seen
                leaf, dim = space.places(PAST)[0]
                past[PAST] = shapes[leaf][dim]
    for step in steps:
        step.before, step.after = (
            {home: value for home, value in state.items() if home in changed}
            for state in (step.before, step.after)
        )
    return steps


def _varied(value: Any, number: int) -> Any:
    """Other values for each call. Masks and indices keep theirs, in another order or the same."""
    if not isinstance(value, torch.Tensor) or not value.ndim or not number:
        return value
    if value.is_floating_point():
        return value.roll(number, -1) * (1 - number / 20)
    return value if value.dtype == torch.bool or (value <= 1).all() else value.roll(number, -1)


def _in_modules(model: nn.Module) -> State:
    found = ((path, held(module)) for path, module in model.named_modules())
    return {Home(path, name): value for path, own in found for name, value in own.items()}


class _Snapshot:
    def __init__(self, state: State) -> None:
        self._leaves = {home: dict(trees.leaves(value)) for home, value in state.items()}
        self.state = {home: trees.mapped(_copy, value) for home, value in state.items()}

    def differs(self, other: "_Snapshot", home: Home) -> bool:
        new, old = self._leaves[home], other._leaves.get(home, {})
        if new.keys() != old.keys():
            return True
        copies = [dict(trees.leaves(snapshot.state[home])) for snapshot in (self, other)]
        return any(_has_changed(new[p], old[p], copies[0][p], copies[1][p]) for p in new)


def _copy(leaf: Any) -> Any:
    return leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf


def _has_changed(new: Any, old: Any, now: Any, then: Any) -> bool:
    if not isinstance(new, torch.Tensor):
        return new is not old and not (isinstance(new, (int, float, str)) and new == old)
    same = new is old and now.shape == then.shape
    return not (same and bool(((now == then) | ((now != now) & (then != then))).all()))


@contextlib.contextmanager
def installed(model: nn.Module, state: Mapping[Home, Any]) -> Iterator[None]:
    """Let the model's modules hold `state` for a while."""
    with contextlib.ExitStack() as stack:
        for home, value in state.items():
            if home.module is not None:
                module = model.get_submodule(home.module)
                table = own_buffers(module) if home.name in own_buffers(module) else vars(module)
                if home.name in table:
                    stack.callback(table.__setitem__, home.name, table[home.name])
                else:
                    stack.callback(table.pop, home.name, None)
                table[home.name] = value
        yield
