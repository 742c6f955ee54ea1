"""Whether a trial at some far larger size can be run without taking all memory."""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import psutil
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from exportable.torch_internals import tree_leaves
from exportable.verification.judge import Judge

#: How much the inputs grow from one measurement to the next.
_RUNG = 4


class Cost:
    """The inputs say little: 100,000 tokens are few elements, and their attention is 40 GB.

    So the model is run at sizes on the way, and the growth of its largest tensor is extrapolated.
    That may have `inside` times the `most_elements` that the inputs are allowed.
    """

    def __init__(self, judge: Judge, most_elements: int, inside: int = 16) -> None:
        self._judge = judge
        self._most, self._inside = most_elements, inside
        self._largest: dict[tuple[int, ...], int | None] = {}

    def allows(self, sizes: Mapping[str, int]) -> bool:
        space = self._judge.binding.space
        growth = space.elements(sizes) / max(space.elements({}), 1)
        if growth <= 2:
            return True
        if space.elements(sizes) > self._most:
            return False
        grown, largest, power = 1.0, self._measure({}) or 1, 1.0
        room = max(self._inside * self._most, 2 * largest)
        rungs = math.ceil(math.log(growth, _RUNG))
        for rung in range(1, rungs):
            if largest * (growth / grown) ** 2 <= room:
                return True
            if largest * (growth / grown) ** power > room:
                return False
            # Multiples of the example's sizes are the likeliest to be accepted.
            between = {
                name: usual * round((size / usual) ** (rung / rungs)) if size > usual > 0 else size
                for name, size in sizes.items()
                for usual in [space.sizes[name]]
            }
            now = space.elements(between) / max(space.elements({}), 1)
            if now > grown and (measured := self._measure(between)):
                power = max(math.log(measured / largest, now / grown), 1)
                grown, largest = now, measured
        return largest * (growth / grown) ** power <= room

    def is_accepted(self, sizes: Mapping[str, int]) -> bool:
        """Whether the model runs at `sizes`."""
        return self._measure(sizes) is not None

    def _measure(self, sizes: Mapping[str, int]) -> int | None:
        """The elements in the model's largest tensor, or None if it rejects these sizes."""
        binding = self._judge.binding
        key = tuple(binding.resolve(sizes).values())
        if key not in self._largest:
            self._largest[key], mode = None, _Largest()
            with contextlib.suppress(Exception):
                values = binding.example.resized(binding.shapes(sizes, follow=True))
                self._judge.reference.call(values, mode)
                self._largest[key] = mode.elements
        return self._largest[key]


def require_memory_for(judge: Judge, asked: Iterable[Mapping[str, int]]) -> None:
    """Refuse sizes at which one tensor alone would fill the memory: that is no fault of a graph."""
    memory = psutil.virtual_memory().total
    cost = Cost(judge, memory // 16, inside=4)
    for sizes in asked:
        if not cost.allows(sizes):
            named = ", ".join(f"{k}={n}" for k, n in sizes.items() if n != judge.axes[k])
            raise ValueError(
                f"a trial at {named} does not fit in {memory / 2**30:.0f} GiB of memory"
            )


class _Largest(TorchFunctionMode):
    """Counts attention's scores too, which a fused kernel never holds and a graph may."""

    elements = 1

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        made = (x for x in tree_leaves(result) if isinstance(x, torch.Tensor))
        counts = [x.numel() for x in made if not _is_free(x)]
        if func is F.scaled_dot_product_attention and len(args) > 1:
            counts.append(args[0].shape[:-1].numel() * args[1].shape[-2])
        elif func is F.multi_head_attention_forward and len(args) > 4:
            counts.append(args[0].shape[:-1].numel() * len(args[1]) * args[4])
        self.elements = max([self.elements, *counts])
        return result


def _is_free(x: torch.Tensor) -> bool:
    """Whether `x` is a weight, sparse or expanded, so that its elements cost nothing new."""
    return x.requires_grad or x.layout != torch.strided or 0 in x.stride()
