"""Undo what a traced run leaves in a model: flags, statistics, and tensors in caches."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from exportable.engine.reach import LRU_CACHE, Reach, is_users_object
from exportable.engine.routing import thread
from exportable.torch_internals import is_fake, on_real_tensors, tree_leaves

_DEPTH = 3
_SEQUENCES = (list, set, collections.deque)


@contextlib.contextmanager
def preserved(model: nn.Module, reach: Reach | None = None) -> Iterator[None]:
    """Put back the attributes and buffers of `model`, and the global caches that its code uses."""
    reach = reach or Reach(model)
    snapshot = _Snapshot()
    with on_real_tensors():
        for module in model.modules():
            snapshot.take(vars(module), _DEPTH)
    for owner, name in reach.places:
        snapshot.take_shared(owner, name)
    try:
        with _caches_bypassed(reach):
            yield
    finally:
        with on_real_tensors(), torch.no_grad():
            for undo in snapshot.undo:
                undo()


class _Snapshot:
    def __init__(self) -> None:
        self.undo: list[Callable[[], None]] = []
        self._seen: set[int] = set()

    def take(self, value: Any, depth: int) -> None:
        if depth < 0 or isinstance(value, (nn.Module, nn.Parameter)) or id(value) in self._seen:
            return
        items: Any = ()
        if isinstance(value, torch.Tensor):
            if value.layout == torch.strided and not value.is_meta and not is_fake(value):
                self.undo.append(functools.partial(_refill, value, value.detach().clone()))
        elif isinstance(value, dict):
            self.undo.append(functools.partial(_restore_dict, value, dict(value)))
            items = value.values()
        elif isinstance(value, _SEQUENCES):
            self.undo.append(functools.partial(_restore_sequence, value, list(value)))
            items = value
        elif isinstance(value, SimpleNamespace) or _holds_state(value):
            items = [vars(value)]
        else:
            return
        self._seen.add(id(value))
        for item in items:
            self.take(item, depth - 1)

    def take_shared(self, owner: Any, name: str) -> None:
        """Other code may use a global or a class attribute too, so only tensors are taken out."""
        value = _read(owner, name)
        if isinstance(value, (dict, list)):
            self.undo.append(functools.partial(_drop_new_tensors, value, value.copy()))
        if not callable(value):
            self.undo.append(functools.partial(_rebind, owner, name, value))


def _holds_state(value: object) -> bool:
    return not isinstance(value, (type, int, float, str, tuple)) and is_users_object(value)


def _refill(tensor: torch.Tensor, before: torch.Tensor) -> None:
    if tensor.shape == before.shape and not torch.equal(tensor, before):
        # An inference tensor takes writes only in inference mode, and NaN is never equal.
        with torch.inference_mode(tensor.is_inference()), contextlib.suppress(RuntimeError):
            tensor.detach().copy_(before)


def _restore_dict(current: dict[Any, Any], before: dict[Any, Any]) -> None:
    for key in [key for key in current if key not in before]:
        del current[key]
    for key, value in before.items():
        if key not in current or current[key] is not value:
            current[key] = value


def _restore_sequence(current: Any, before: list[Any]) -> None:
    if list(map(id, current)) != list(map(id, before)):
        current.clear()
        (current.update if isinstance(current, set) else current.extend)(before)


def _is_traceable(value: object) -> bool:
    return any(isinstance(leaf, (torch.Tensor, torch.SymInt)) for leaf in tree_leaves(value))


def _drop_new_tensors(current: Any, before: Any) -> None:
    if isinstance(current, list):
        known = set(map(id, before))
        if any(id(item) not in known and _is_traceable(item) for item in current):
            current[:] = before
        return
    for key, value in list(current.items()):
        if before.get(key) is not value and _is_traceable((key, value)):
            if key in before:
                current[key] = before[key]
            else:
                del current[key]


def _read(owner: Any, name: str) -> Any:
    return (owner if isinstance(owner, dict) else vars(owner)).get(name)


def _write(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, dict):
        owner[name] = value
    else:
        setattr(owner, name, value)


def _rebind(owner: Any, name: str, before: Any) -> None:
    value = _read(owner, name)
    if value is not before and _is_traceable(value):
        _write(owner, name, before)


@contextlib.contextmanager
def _caches_bypassed(reach: Reach) -> Iterator[None]:
    """Make `lru_cache` functions neither read nor fill their caches in this thread.

    A hit would freeze a size into the graph, and a miss would leave a traced tensor behind.
    """
    with contextlib.ExitStack() as stack:
        for owner, name in reach.places:
            value = _read(owner, name)
            binder = type(value) if isinstance(value, (staticmethod, classmethod)) else None
            cached = value.__func__ if binder else value
            if isinstance(cached, LRU_CACHE):
                stack.callback(_write, owner, name, value)
                _write(owner, name, binder(_bypass(cached)) if binder else _bypass(cached))
        yield


def _bypass(cached: Any) -> Callable[..., Any]:
    @functools.wraps(cached, assigned=(*functools.WRAPPER_ASSIGNMENTS, "cache_clear", "cache_info"))
    def bypass(*args: Any, **kwargs: Any) -> Any:
        ours = thread.running is not None or thread.suspended
        return (cached.__wrapped__ if ours else cached)(*args, **kwargs)

    return bypass
