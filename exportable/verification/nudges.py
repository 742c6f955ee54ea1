"""Runs of the eager model in which every rounded result is off by a few more last bits.

Rounding can turn an argmin, a threshold, a cast or a nearest sample, and change the output by any
amount. The size of a mismatch therefore cannot tell a near-tie from a fault. Its place can: these
runs show which outputs hang on rounding, whatever the operator, and the graph may differ only
there. They come in mirrored pairs, so that a value near a step crosses it in one of the two.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from exportable.arguments.trees import Leaf
from exportable.torch_internals import shares_memory, tree_leaves
from exportable.verification.reference import Reference

#: The least nudge, relative to the value nudged: some 8 last bits of a float32.
ROUNDING = 1e-6
#: These promise no order among equal values. Others, like argmax, take the first.
_UNORDERED = {"topk", "sort", "argsort", "kthvalue", "median", "nanmedian", "nms"}
#: Runtimes get these right to a few last bits of 1, however small the result is.
_SATURATING = re.compile(r"sigmoid|special_(expit|erfc|ndtr)|[sgc]?elu|silu|mish|softplus|erfc")
#: These round their result even where it looks exact, as 1.0 does.
_INEXACT = {"tanh", "erf", "special_erf"}
#: These take only a shape or a type from their first argument, or from all the others.
_NOT_FROM_FIRST = re.compile(r"new_\w+|\w+_like|fill|zero")
_ONLY_FROM_FIRST = re.compile(r"\w+_as|to")
_IN_PLACE = re.compile(r"\w*[^_]_|__i(add|sub|mul|truediv|floordiv|mod|pow)__|__setitem__")
#: A larger tensor, such as a cost volume, is moved only through what it is made from.
_MOST_ELEMENTS = 2**26
_PERIOD = 65_537
_PART = 2 * _PERIOD
_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class Nudged(TorchFunctionMode):
    """Moves each rounded result by up to `size` times itself. A negative size is the mirror image.

    Only what depends on the inputs' values moves: a rounded size or index is the same for every
    input, and the graph must get it right. What an operator merely copies stays as it is, so that
    `max_pool(x) == x` still holds. For that, a nudged value has a last bit of 0.
    """

    def __init__(self, size: float, seed: int) -> None:
        super().__init__()
        self.size = size
        self.seed = seed
        #: Whether a NaN arose on the way.
        self.met_nan = False
        self._count = 0
        #: The tensors that depend on the inputs' values, and whether a nudge has reached them.
        self._reached: Any = WeakTensorKeyDictionary()

    def run(self, reference: Reference, values: Sequence[Any]) -> list[Leaf]:
        return reference.run(values, self, prepare=self._start_from)

    def _start_from(self, x: torch.Tensor) -> None:
        """Nudge an input. Both sides get the same one, so equal values stay equal."""
        self._reached[x] = False
        if (reals := _reals(x)) is not None and (fractions := reals != reals.round()).any():
            key = (reals.float().view(torch.int32) + 7919 * (self.seed + 1)) * 1103515245
            noise = ((key ^ (key >> 15)) * 214013007).float() / 2**32
            self._move(reals, (noise + noise.sign() / 2) * fractions, 0)
            self._reached[x] = True

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        called = getattr(func, "__name__", "").removesuffix(".default")
        name = called.strip("_")
        result = func(*args, **kwargs)
        if not (results := _tensors(args[0] if name == "setitem" else result)):
            return result
        given = _tensors((args, kwargs))
        read = given[:1] if _ONLY_FROM_FIRST.fullmatch(name) else given
        reached = [self._reached[x] for x in read if x in self._reached]
        if not reached or _NOT_FROM_FIRST.fullmatch(name):
            return result
        if name in _UNORDERED and args and not kwargs.get("stable"):
            result = self._in_any_order(name, func, args, kwargs, result)
            results = _tensors(result)
        in_place = _IN_PLACE.fullmatch(called) or kwargs.get("inplace")
        for y in results:
            self._count += 1
            nudged = False
            if (reals := _reals(y)) is not None and reals.numel() <= _MOST_ELEMENTS:
                dense = (x for x in given if x.layout == torch.strided)
                if in_place or not any(shares_memory(y, x) for x in dense):
                    nudged = self._nudge(name, reals, from_exact=not any(reached))
            self._reached[y] = nudged or any(reached)
        return result

    def _nudge(self, name: str, y: torch.Tensor, from_exact: bool) -> bool:
        # Parts stay in the cache. Each is whole periods of the noise long, so they share theirs.
        is_long = y.numel() > _PART and y.is_contiguous() and y.is_cpu
        parts = y.view(-1).split(_PART) if is_long else (y,)
        self.met_nan = self.met_nan or any(part.isnan().any() for part in parts)
        floor = 2.0 if _SATURATING.fullmatch(name) else 0.0
        bits = (part.view(_BITS[y.element_size()]) for part in parts)
        if not (floor or name in _INEXACT or any((part & 1).any() for part in bits)):
            return False
        noise, spares_zeros = self._noise(parts[0]), from_exact and not floor
        if spares_zeros:  # terms that cancel in a sum were not nudged themselves
            floor = _lower_quartile(y)
        with contextlib.suppress(RuntimeError):  # an expanded tensor takes no writes
            for part in parts:
                own = noise[: len(part)] if is_long else noise
                self._move(part, own * (part != 0) if spares_zeros else own, floor)
        return True

    def _move(self, y: torch.Tensor, noise: torch.Tensor, floor: float) -> None:
        size = self.size
        if y.element_size() == 2 and abs(size) < (step := 2 * torch.finfo(y.dtype).eps):
            size = step if size > 0 else -step
        moved = torch.addcmul(y, y.abs().add_(floor), noise.to(y.dtype), value=size)
        if not moved.sum().isfinite():
            moved = torch.where(moved.isfinite(), moved, y)
        y.copy_(moved.view(_BITS[y.element_size()]).bitwise_and_(-2).view(y.dtype))

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        """The same for one operator in both runs of a pair, whatever happened before it."""
        table = _table(self.seed)
        start = self._count * 7919 % len(table)
        stop = start + like.numel()
        noise = table if stop <= len(table) else table.repeat(stop // len(table) + 1)
        return noise[start:stop].reshape(like.shape).to(like.device)

    def _in_any_order(
        self, name: str, func: Callable[..., Any], args: Any, kwargs: Any, result: Any
    ) -> Any:
        """The result with equal values taken in another order."""
        index = int(name == "nms")
        if len(args) <= index or not (keys := args[index]).numel() or keys.is_complex():
            return result
        noise = self._noise(keys) * self.size
        keys = keys.detach().to(torch.float32 if name == "nms" else torch.float64)
        parted = keys + noise * (keys.abs().nan_to_num(0, 0) / 4 + 1e-20)
        if name == "nms":
            return func(args[0], parted.to(args[1].dtype), *args[2:], **kwargs)
        other = func(parted, *args[1:], **kwargs)
        if isinstance(result, tuple):
            return type(result)((result[0], other[1]))
        return other if name == "argsort" else result


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _reals(x: torch.Tensor) -> torch.Tensor | None:
    """The floats in `x`, to be written to behind autograd's back."""
    if x.layout != torch.strided or x.is_nested or not x.numel() or x.is_conj() or x.is_neg():
        return None
    reals = torch.view_as_real(x.data) if x.is_complex() else x.data
    return reals if reals.is_floating_point() and reals.element_size() in _BITS else None


def _lower_quartile(x: torch.Tensor) -> float:
    """Not the median, since masks fill much of a tensor with huge values."""
    sample = x.flatten()[:: x.numel() // 4096 + 1].abs().nan_to_num(0, 0)
    return float(sample.float().quantile(0.25))


@functools.cache
def _table(seed: int) -> torch.Tensor:
    """Noise of either sign between 0.5 and 1. Its length is prime, so it lines up with no axis."""
    noise = torch.rand(_PERIOD, generator=torch.Generator().manual_seed(seed), device="cpu") - 0.5
    return noise + noise.sign() / 2
