"""Runs of the eager model in which near-tied decisions go the other way.

Rounding can turn an argmin, a threshold or a sort, and change the output by any amount. The size of
a mismatch therefore cannot tell a near-tie from a fault. Its place can: these runs show which
outputs hang on a near-tie, and the graph may differ only there.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from exportable.arguments.trees import Leaf
from exportable.verification.reference import Reference

#: How close, relative to their size, two values must be to count as tied. One pair of runs each.
_MARGINS = (1e-5, 3e-5, 1e-4, 1e-4)
#: Among equal values these take the first, in torch and in ONNX alike. So exact ties must hold.
_PICKS = {"argmin", "argmax", "min", "max"}
#: These promise no order among equal values.
_ORDERS = {"topk", "sort", "argsort", "kthvalue"}
_COMPARISONS = {"gt", "ge", "lt", "le", "greater", "greater_equal", "less", "less_equal"}
_ROUNDINGS = {"floor", "ceil", "round", "trunc", "sign", "long", "int"}
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def turned_runs(reference: Reference, values: Sequence[Any]) -> Iterator[list[Leaf]]:
    """The model's outputs with near-ties turned in several ways. None if it makes no decision."""
    for seed, margin in enumerate(_MARGINS):
        # Values that are equal by accident come apart when the inputs move by a few last bits.
        generator = torch.Generator().manual_seed(seed)
        moved = [_jittered(value, generator) for value in values] if seed else values
        for sign in (1, -1):
            mode = _Turn(sign * margin, seed)
            try:
                outputs = reference.run(moved, mode)
            except Exception:
                continue
            if not mode.decisions:
                return
            yield outputs


def _jittered(value: Any, generator: torch.Generator) -> Any:
    if not isinstance(value, torch.Tensor) or not value.is_floating_point():
        return value
    noise = torch.randn(value.shape, generator=generator).to(value)
    return torch.where(value == value.round(), value, value * (1 + 1e-6 * noise))


class _Turn(TorchFunctionMode):
    """Moves what each decision looks at by up to `margin`, and nothing else."""

    def __init__(self, margin: float, seed: int) -> None:
        super().__init__()
        self.margin = margin
        self.seed = seed
        self.decisions = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "").strip("_").removesuffix(".default")
        x = args[0] if args else None
        if not isinstance(x, torch.Tensor) or not x.is_floating_point() or not x.numel():
            return func(*args, **kwargs)
        rest = args[1:]
        if name == "nms" and len(args) == 3:
            return func(x, self._moved(args[1], part_equals=True), args[2] + self.margin)
        if name in _COMPARISONS and rest:
            return func(torch.where(x == rest[0], x, self._moved(x)), *rest, **kwargs)
        casts = name == "to" and any(a is t for a in (*rest, *kwargs.values()) for t in _INTEGERS)
        if name in _ROUNDINGS or casts:
            result = func(torch.where(x == x.round(), x, self._moved(x)), *rest, **kwargs)
            return x.copy_(result) if getattr(func, "__name__", "").endswith("_") else result
        result = func(*args, **kwargs)
        if name in _PICKS | _ORDERS and (isinstance(result, tuple) or name.startswith("arg")):
            part_equals = name in _ORDERS and not kwargs.get("stable")
            turned = func(self._moved(x, part_equals), *rest, **kwargs)
            return type(result)((result[0], turned[1])) if isinstance(result, tuple) else turned
        return result

    def _moved(self, x: torch.Tensor, part_equals: bool = False) -> torch.Tensor:
        """`x` plus noise. Equal values get equal noise, unless `part_equals`."""
        self.decisions += 1
        if part_equals:
            key = torch.arange(x.numel(), device=x.device, dtype=torch.int32).reshape(x.shape)
        else:
            key = (x.float() + 0.0).contiguous().view(torch.int32)
        key = (key + 7919 * (self.seed + 1)) * 1103515245
        noise = ((key ^ (key >> 15)) * 214013007).float() / 2**31
        sample = x.flatten()[:: x.numel() // 4096 + 1].abs().nan_to_num(0, 0)
        # The lower quartile, since masks fill much of a tensor with huge values.
        typical = sample.float().quantile(0.25)
        margin = self.margin * max(1, torch.finfo(x.dtype).eps / _MARGINS[0])
        return x + (margin * noise * (x.abs().nan_to_num(0, 0) + typical)).to(x.dtype)
