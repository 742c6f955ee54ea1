"""Collect the guards that dynamo adds, and that its ONNX exporter then deletes."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from exportable.capture.export_call import current_export, sizes_now_vary
from exportable.capture.sites import callers, is_users, users_site
from exportable.diagnosis.statements import only_checks
from exportable.diagnosis.suspects import Suspect
from exportable.diagnosis.watch import Watch, operator_name
from exportable.torch_internals import example_of, guards_reported, symbol_of, tree_leaves

_MOST_GUARDS = 40  # to search for sizes that break them
#: The packages whose guards hold for every size, or only choose between right forms.
_TRUSTED = ("exportable.capture.", "exportable.ops.", "exportable.patches.")
_SPELLINGS = {"__int__": "int(...)", "__float__": "float(...)", "__index__": "a Python integer"}


class DynamoWatch(Watch):
    def __init__(self) -> None:
        super().__init__()
        #: For each symbol: which input tensor and axis it is the size of, and its example value.
        self._symbols: dict[Any, tuple[int, int, int]] = {}
        self._operator: str | None = None
        #: For each guard, example sizes mapped to sizes that break it.
        self._breakers: dict[Any, dict[int, int] | None] = {}

    @contextlib.contextmanager
    def start(self, inputs: Any) -> Iterator[None]:
        self.suspects.clear()  # the exporter may try again with other dimensions
        self._symbols.clear()
        self._breakers.clear()
        sample = None
        tensors = (x for x in tree_leaves(inputs) if isinstance(x, torch.Tensor))
        for index, tensor in enumerate(tensors):
            for axis, size in enumerate(tensor.shape):
                if isinstance(size, torch.SymInt):
                    self._symbols.setdefault(symbol_of(size), (index, axis, example_of(size)))
                    sample = size
        guards = (
            contextlib.nullcontext() if sample is None else guards_reported(sample, self._guard)
        )
        with guards, self:
            yield

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        self._operator = name = operator_name(func)
        try:
            self.note(name, args, kwargs)
            result = func(*args, **kwargs)
        finally:
            self._operator = None
        if name in ("item", "tolist", "__int__", "__index__") and not current_export().dynamic:
            sizes_now_vary()
        return result

    def _guard(self, guard: Any) -> None:
        if not guard.free_symbols or not guard.free_symbols <= self._symbols.keys():
            return
        methods = []
        for frame in callers():
            filename = frame.f_code.co_filename
            if is_users(filename):
                break
            if frame.f_globals.get("__name__", "").startswith(_TRUSTED):
                return
            methods.append(frame.f_code.co_name)
        site = users_site()
        if site is None or only_checks(site):
            return
        condition = self._in_words(guard)
        kind: Any
        if self._operator in ("__iter__", "unbind"):
            kind, text = "loop", f"a loop assumed {condition}"
        elif self._operator is not None:
            kind, text = "operator", f"{self._operator.strip('_')} assumed {condition}"
        elif spelling := next((_SPELLINGS[m] for m in reversed(methods) if m in _SPELLINGS), None):
            kind = "loop" if "__index__" in methods else "size"
            text = f"making {spelling} of a size assumed {condition}".replace("making int", "int")
        else:
            kind, text = "branch", f"a condition on a size assumed {condition}"
        self.suspects.append(Suspect(site, "size", kind, text, guard))

    def _in_words(self, guard: Any) -> str:
        operator = getattr(guard, "rel_op", None)
        text = f"{guard.lhs} {operator} {guard.rhs}" if operator else str(guard)
        for symbol, (index, axis, _) in self._symbols.items():
            text = re.sub(rf"\b{re.escape(str(symbol))}\b", f"input{index}.shape[{axis}]", text)
        return text if len(text) <= 120 else f"{text[:117]}..."

    def broken_by(self, tensors: Sequence[torch.Tensor]) -> list[Suspect]:
        """The suspects whose guards are false for these inputs, Python's own before operators'."""
        sizes = {s: tensors[index].shape[axis] for s, (index, axis, _) in self._symbols.items()}
        broken = [suspect for suspect in self.suspects if not _holds(suspect.guard, sizes)]
        return sorted(broken, key=lambda suspect: suspect.kind == "operator")

    def keep_breakable(self) -> None:
        """Forget the guards that no size breaks."""
        example = {symbol: size for symbol, (_, _, size) in self._symbols.items()}
        breakers = self._breakers
        for suspect in sorted(self.suspects, key=lambda suspect: suspect.kind == "operator"):
            if suspect.guard not in breakers:
                searched = len(breakers) < _MOST_GUARDS
                breakers[suspect.guard] = _breaker(suspect, example) if searched else {}
        self.suspects[:] = [s for s in self.suspects if breakers[s.guard] is not None]

    def sizes_to_try(self, axes: Mapping[str, int]) -> Iterator[dict[str, int]]:
        return (self._breaking(suspect, axes) for suspect in self.suspects)

    def beyond(
        self, axes: Mapping[str, int], affordable: Callable[[dict[str, int]], bool]
    ) -> Iterator[Suspect]:
        branches = (suspect for suspect in self.suspects if suspect.kind == "branch")
        return (suspect for suspect in branches if not affordable(self._breaking(suspect, axes)))

    def _breaking(self, suspect: Suspect, axes: Mapping[str, int]) -> dict[str, int]:
        changes = self._breakers.get(suspect.guard) or {}
        return {name: changes[size] for name, size in axes.items() if size in changes}


def _holds(guard: Any, sizes: Mapping[Any, int]) -> bool:
    try:
        return bool(guard.subs(sizes))
    except (ArithmeticError, AssertionError, TypeError, ValueError):
        return True  # a size at which the model's own arithmetic fails


def _breaker(suspect: Suspect, example: dict[Any, int]) -> dict[int, int] | None:
    guard = suspect.guard
    if suspect.kind == "operator" and getattr(guard, "rel_op", None) == "!=":
        return None  # operators ask whether a size is 1 only to choose strides
    symbols = sorted(guard.free_symbols, key=str)
    numbers = [abs(int(n)) for n in guard.atoms() if getattr(n, "is_Integer", False)]
    steps: list[Callable[..., int]] = [
        *(lambda n, k=k: n + k for k in (1, 2, 8, 32)),
        *(lambda n, k=k: n * k for k in (2, 4, 8)),
        *(lambda n, c=c: c for number in numbers[:4] for c in (number, number + 1)),
    ]
    if suspect.kind != "operator":  # an operator rejects what is too small for it
        steps += [lambda n: n // 2, lambda n: n // 4, lambda n: n // 8, lambda n: n // 16]
        steps += [lambda n: 1]
    for moved in ([*symbols], *([symbol] for symbol in symbols if len(symbols) > 1)):
        for step in steps:
            sizes = {symbol: step(example[symbol]) for symbol in moved}
            lowest = min(example[s] for s in moved) if suspect.kind == "operator" else 1
            if min(sizes.values()) >= lowest and not _holds(guard, example | sizes):
                return {example[symbol]: size for symbol, size in sizes.items()}
    return None
