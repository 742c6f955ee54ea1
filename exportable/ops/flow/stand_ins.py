"""For the tracer: tensors of other sizes, at which a condition on sizes comes out the other way.

The tracer really runs both arms of a branch, and `scores.topk(200)` can't run on 48 scores.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from exportable.torch_internals import run_node, traced_value, untraced

#: A size that a condition reads: the number of the tensor's value in the trace, an axis, and what
#: the size is on the example.
Read = tuple[int, int, int]
Sizes = Callable[[Read], int]

_MOST_TRIED = 400
_MOST_FOUND = 3
_MOST_ELEMENTS = 2**26
_PASSED_ON = ("prim::PythonOp", "aten::Int", "aten::ScalarImplicit", "prim::NumToTensor")


def for_outcome(test: torch.Tensor, outcome: bool) -> Iterator[Callable[[Any], torch.Tensor]]:
    """Functions that each give a stand-in for any tensor that goes into the arm."""
    for sizes in itertools.islice(_solutions(traced_value(test), outcome), _MOST_FOUND):
        by_value = {read[2]: size for read, size in sizes.items()}
        # Other tensors may be as long because they have to be, or by chance.
        yield functools.partial(_stand_in, functools.partial(_only, sizes))
        for first in (1, 2, 0):
            yield functools.partial(_stand_in, functools.partial(_alike, sizes, by_value, first))


def _only(sizes: dict[Read, int], read: Read) -> int:
    return sizes.get(read, read[2])


def _alike(sizes: dict[Read, int], by_value: dict[int, int], first: int, read: Read) -> int:
    _, axis, size = read
    same_axis = [new for (_, a, old), new in sizes.items() if (a, old) == (axis, size)]
    return same_axis[0] if same_axis else by_value.get(size, size) if axis >= first else size


def _solutions(test: Any, outcome: bool) -> Iterator[dict[Read, int]]:
    reads: dict[Read, int] = {}
    constants: set[int] = set()
    try:
        _evaluate(test, lambda read: reads.setdefault(read, read[2]), constants)
    except LookupError:  # it depends on values
        return
    near = {n for c in (*constants, *reads.values()) for n in (c, c + 1, c - 1, math.isqrt(c))}
    choices = []
    for size in reads.values():
        own = {2 * size, size // 2, *(-(-size // c) * c for c in constants if c)}
        choices.append(sorted({n for n in near | own if n > 0}, key=lambda n: abs(n - size)))
    ranks = itertools.islice(itertools.product(*(range(len(c)) for c in choices)), 100_000)
    together = ([n] * len(reads) for n in sorted(near) if n > 0)
    apart = ([c[i] for c, i in zip(choices, r, strict=True)] for r in sorted(ranks, key=sum))
    for values in itertools.islice(itertools.chain(together, apart), _MOST_TRIED):
        sizes = dict(zip(reads, values, strict=True))
        try:
            with untraced():
                found = bool(_evaluate(test, sizes.__getitem__, set())) is outcome
        except RuntimeError:  # a division by zero
            continue
        if found:
            yield sizes


def _evaluate(result: Any, sizes: Sizes, constants: set[int]) -> Any:
    """A value of the trace at other sizes. Raises LookupError if more than sizes go into it."""
    done: dict[int, Any] = {}

    def shape(x: Any, axes: Any) -> list[int]:
        known = x.type().sizes()
        return [sizes((x.unique(), a % len(known), known[a])) for a in axes or range(len(known))]

    def visit(value: Any) -> Any:
        if value.unique() not in done:
            done[value.unique()] = compute(value, value.node().kind(), list(value.node().inputs()))
        return done[value.unique()]

    def compute(value: Any, kind: str, inputs: list[Any]) -> Any:
        if kind == "prim::Constant":
            constant = value.toIValue()
            if isinstance(constant, torch.Tensor) and constant.numel() == 1:
                constants.add(abs(int(constant)))
            elif type(constant) is int:
                constants.add(abs(constant))
            return constant
        if kind in ("aten::size", "aten::numel"):
            return math.prod(shape(inputs[0], [visit(axis) for axis in inputs[1:]]))
        if kind == "prim::ListConstruct":
            return [visit(item) for item in inputs]
        if kind in _PASSED_ON and inputs:
            number = torch.as_tensor(visit(inputs[0]))
            return number.item() if kind.startswith("aten::") else number
        if not kind.startswith("aten::") or value.node().outputsSize() != 1:
            raise LookupError(kind)
        return run_node(value.node(), [visit(item) for item in inputs])

    with untraced():
        return visit(result)


def _stand_in(sizes: Sizes, x: torch.Tensor) -> torch.Tensor:
    value = traced_value(x)
    with untraced():
        if x.ndim == 0 and not x.is_floating_point():
            try:
                return torch.as_tensor(_evaluate(value, sizes, set())).to(x).reshape(())
            except LookupError:
                return x
        shape = [sizes((value.unique(), axis, size)) for axis, size in enumerate(x.shape)]
        if math.prod(shape) > max(_MOST_ELEMENTS, x.numel()):
            raise MemoryError("the sizes at which it is taken are too large to trace")
        if x.numel() == 0:
            return x.new_zeros(shape)
        for axis, size in enumerate(shape):  # its own values, so that indices stay in range
            x = x.index_select(axis, torch.arange(size, device=x.device) % x.shape[axis])
        return x
