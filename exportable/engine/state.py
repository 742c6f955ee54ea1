"""Undo what a run leaves in a model: its mode, weights, statistics, and tensors in caches."""

import contextlib
import functools
import operator
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from exportable.engine import caches, found
from exportable.engine.reach import Reach, is_users_object
from exportable.torch_internals import is_fake, on_real_tensors

_DEPTH = 4
#: How much of the parameters is copied, the smallest first. Few models write to any of them.
_MOST_PARAMETER_BYTES = 2**30
#: By the id of a tensor, the copy that some snapshot holds. Others share it while it is equal.
_COPIES: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
#: Puts one thing back, and says whether it had changed.
Undo = Callable[[], bool | None]


def preserved(
    model: nn.Module, reach: Reach | None = None
) -> contextlib.AbstractContextManager[None]:
    """Put back the attributes and tensors of `model`, and the global caches that its code uses."""
    return Snapshot(model, reach).restored()


@contextlib.contextmanager
def in_eval_mode(model: nn.Module) -> Iterator[None]:
    """`model.eval()` for a while. An override of `train` may do more than set a flag."""
    if not any(module.training for module in model.modules()):
        yield
        return
    with Snapshot(model).restored(bypass=False):
        model.eval()
        yield


def is_lazy(module: nn.Module) -> bool:
    """Whether the first call of `module` will make its weights."""
    own = (*module.parameters(recurse=False), *module.buffers(recurse=False))
    return any(map(nn.parameter.is_lazy, own))


class Snapshot:
    """A model as it is now. Lazy modules are left out, as making their weights is for good."""

    def __init__(self, model: nn.Module, reach: Reach | None = None) -> None:
        self._places = (reach or Reach(model)).places
        self._modes = [(module, module.training) for module in model.modules()]
        #: Whether a block has ended with more than a mode changed.
        self.has_differed = False
        self._undo: list[Undo] = []
        self._seen: set[int] = set()
        self._parameters: list[torch.Tensor] = []
        with on_real_tensors():
            for module in model.modules():
                if not is_lazy(module):
                    self._take(vars(module), _DEPTH)
            room = _MOST_PARAMETER_BYTES
            for parameter in sorted(self._parameters, key=torch.numel):
                room -= parameter.numel() * parameter.element_size()
                self._take_tensor(parameter, with_values=room >= 0)

    @contextlib.contextmanager
    def restored(self, bypass: bool = True) -> Iterator[None]:
        """Go back to the snapshot when the block ends. With `bypass`, `lru_cache` is off in it."""
        shared = [undo for place in self._places for undo in _take_shared(*place)]
        with caches.bypassed(self._places if bypass else ()):
            try:
                yield
            finally:
                with on_real_tensors(), torch.no_grad():
                    self._restore_modes()
                    changes = [undo() for undo in (*self._undo, *shared)]
                    self.has_differed |= any(changes)

    def _restore_modes(self) -> None:
        for module, training in self._modes:  # outermost first, as `train` goes down the tree
            if module.training != training:
                module.train(training)
                module.training = training

    def _take(self, value: Any, depth: int) -> None:
        if depth >= 0 and type(value) in (dict, OrderedDict, set) and not value:
            self._undo.append(functools.partial(_empty, value))  # a module has a dozen, for hooks
            return
        if depth < 0 or id(value) in self._seen or found.is_a(value, int, float, str, type):
            return
        self._seen.add(id(value))
        if found.is_a(value, nn.Parameter):
            self._parameters.append(value)
        elif found.is_a(value, torch.Tensor):
            self._take_tensor(value, with_values=True)
        elif not found.is_a(value, nn.Module):
            items = found.items(value)
            if found.is_a(value, dict):
                self._undo.append(functools.partial(_restore_dict, value, found.entries(value)))
            elif found.built_in(value) not in (None, tuple):
                self._undo.append(functools.partial(_restore_sequence, value, items))
            if found.is_a(value, SimpleNamespace) or is_users_object(value):
                items = [*items, *filter(None, [found.attributes(value)])]
            for item in items:
                self._take(item, depth - 1)

    def _take_tensor(self, tensor: torch.Tensor, with_values: bool) -> None:
        if tensor.layout == torch.strided and not tensor.is_meta and not is_fake(tensor):
            memory = tensor.detach()
            values = _copy(id(tensor), memory) if with_values else None
            self._undo.append(
                functools.partial(_refill, tensor, memory, values, tensor.requires_grad)
            )
            if tensor.is_leaf and tensor.requires_grad and tensor.grad is None:
                self._undo.append(functools.partial(setattr, tensor, "grad", None))


def _copy(key: int, memory: torch.Tensor) -> torch.Tensor:
    known = _COPIES.get(key)
    with contextlib.suppress(RuntimeError):
        kinds = {(x.dtype, x.device, type(x)) for x in (known, memory) if x is not None}
        if known is not None and len(kinds) == 1 and torch.equal(known, memory):
            return known
    _COPIES[key] = values = memory.clone()
    return values


def _refill(
    tensor: torch.Tensor, memory: torch.Tensor, values: torch.Tensor | None, requires_grad: bool
) -> bool:
    changed = False
    # An inference tensor takes writes only in inference mode, and some subclasses take none.
    with torch.inference_mode(memory.is_inference()), contextlib.suppress(RuntimeError):
        if tensor.dtype != memory.dtype or not (tensor.is_set_to(memory) or not memory.numel()):
            tensor.data, changed = memory, True
        if values is not None and not torch.equal(memory, values):
            changed = True
            memory.data.copy_(values)  # through `.data`, so that a pending backward pass still runs
        if tensor.requires_grad != requires_grad:
            tensor.requires_grad_(requires_grad)
    return changed


def _empty(current: Any) -> bool:
    changed = bool(current)
    current.clear()
    return changed


def _are_same(now: dict[Any, Any], before: dict[Any, Any]) -> bool:
    return now.keys() == before.keys() and all(
        map(operator.is_, map(now.get, before), before.values())
    )


def _restore_dict(current: Any, before: dict[Any, Any]) -> bool:
    now = found.entries(current)
    if _are_same(now, before):
        return False
    kind, changed = found.built_in(current), now.keys() != before.keys()
    for key in now.keys() - before.keys():
        kind.__delitem__(current, key)
    for key, value in before.items():
        if key not in now or (now[key] is not value and not caches.is_bypass(value, now[key])):
            kind.__setitem__(current, key, value)
            changed = True
    return changed


def _restore_sequence(current: Any, before: list[Any]) -> bool:
    if changed := list(map(id, found.items(current))) != list(map(id, before)):
        kind = found.built_in(current)
        kind.clear(current)
        (kind.update if kind is set else kind.extend)(current, before)
    return changed


def _take_shared(owner: Any, name: str) -> Iterator[Undo]:
    """Other code may use a global or a class attribute too, so only tensors are taken out."""
    value = found.read(owner, name)
    if found.is_a(value, dict):
        yield functools.partial(_drop_new_entries, value, found.entries(value))
    elif found.is_a(value, list):
        yield functools.partial(_drop_new_items, value, found.items(value))
    if not callable(value):
        yield functools.partial(_rebind, owner, name, value)


def _is_traceable(value: object, depth: int = _DEPTH) -> bool:
    if found.is_a(value, torch.Tensor, torch.SymInt):
        return True
    return depth > 0 and any(_is_traceable(item, depth - 1) for item in found.items(value))


def _drop_new_items(current: Any, before: list[Any]) -> bool:
    known, now = set(map(id, before)), found.items(current)
    if any(id(item) not in known and _is_traceable(item) for item in now):
        _restore_sequence(current, before)
    return list(map(id, now)) != list(map(id, before))


def _drop_new_entries(current: Any, before: dict[Any, Any]) -> bool:
    kind, now = found.built_in(current), found.entries(current)
    for key, value in now.items():
        if before.get(key) is not value and _is_traceable((key, value)):
            if key in before:
                kind.__setitem__(current, key, before[key])
            else:
                kind.__delitem__(current, key)
    return not _are_same(now, before)


def _rebind(owner: Any, name: str, before: Any) -> bool:
    value = found.read(owner, name)
    if value is not before and _is_traceable(value):
        found.write(owner, name, before)
    return value is not before
