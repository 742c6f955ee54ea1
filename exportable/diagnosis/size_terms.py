"""Follow the arithmetic on sizes under the tracer, where each size is a tensor."""

import collections
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from exportable.diagnosis.terms import OPERATORS, Input, Reading, Term
from exportable.torch_internals import untraced

_ROUNDINGS = {None: "identity", "floor": "floor", "trunc": "trunc"}
_RESHAPES = {"as_tensor", "flatten", "reshape", "squeeze", "unsqueeze", "view"}
#: A longer term is taken as a reading, since a loop can double a term's length at each turn.
_LONGEST = 200


class SizeTerms:
    """Fills `readings` with each size that it has no formula for."""

    def __init__(self, readings: dict[Reading, float]) -> None:
        self._readings = readings
        #: For each tensor that holds one number computed from sizes: its term, and that's length.
        self._terms = WeakIdKeyDictionary()
        self._inputs = WeakIdKeyDictionary()
        self._counts: collections.Counter[tuple[str, int]] = collections.Counter()

    def start(self, inputs: Sequence[torch.Tensor], example: Sequence[torch.Tensor]) -> None:
        with untraced():
            if [x.shape for x in inputs] == [x.shape for x in example]:  # a hook may change them
                for index, tensor in enumerate(inputs):
                    self._inputs[tensor] = index

    def follow(
        self,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        result: Any,
        frame: FrameType,
    ) -> Term:
        """Record the result of an operator on sizes. Returns its term, if it is one number."""
        with untraced():
            if name in ("shape", "size"):
                whole = isinstance(result, torch.Size)
                dims = range(len(result)) if whole else [*args[1:], *kwargs.values()]
                for dim, size in zip(dims, result if whole else [result], strict=False):
                    if isinstance(size, torch.Tensor) and isinstance(dim, int):
                        self._terms[size] = self.length(args[0], dim, frame), 1
                return None
            if not isinstance(result, torch.Tensor) or result.numel() != 1 or result.is_complex():
                return None
            found = self._computed(name, args, kwargs, result)
            self._terms[result] = found or (self._reading(result.item(), frame), 1)
            return self._terms[result][0]

    def length(self, x: torch.Tensor, dim: int, frame: FrameType) -> Term:
        """The term of `x.shape[dim]`."""
        with untraced():
            if x in self._inputs:
                return Input(self._inputs[x], dim % x.dim())
            return self._reading(x.shape[dim], frame)

    def frozen(self, name: str, tensors: Sequence[torch.Tensor], frame: FrameType) -> Term:
        """The term of what Python took out of `tensors` by the conversion `name`."""
        with untraced():
            parts = [
                self._terms[x][0] if x in self._terms else self._reading(x.sum().item(), frame)
                for x in tensors
                if not x.is_complex()
            ]
        conversion = {"__bool__": "bool", "__int__": "trunc"}.get(name, "identity")
        return (conversion, ("add", *parts)) if parts else None

    def _computed(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: torch.Tensor
    ) -> tuple[Term, int] | None:
        operator = name.strip("_")
        if operator in ("numel", "nelement") and args[0] in self._inputs:
            index = self._inputs[args[0]]
            return ("mul", 1, *(Input(index, dim) for dim in range(args[0].dim()))), args[0].dim()
        if operator in ("to", "type", "type_as"):
            is_whole = not result.is_floating_point() and result.dtype != torch.bool
            operator, args, kwargs = "trunc" if is_whole else "identity", args[:1], {}
        elif operator in _RESHAPES:
            operator, args, kwargs = "identity", args[:1], {}
        elif operator not in OPERATORS and name.startswith(("__r", "__i")):
            operator, args = operator[1:], args[::-1] if name[2] == "r" else args
        if len(args) == 1 and isinstance(args[0], torch.Tensor) and args[0] not in self._terms:
            return None  # it follows sizes, or the result would not, and so is no constant
        parts = list(map(self._operand, args))
        if operator not in OPERATORS or None in parts or kwargs.keys() - {"rounding_mode"}:
            return None
        term, length = (operator, *(p[0] for p in parts if p)), 1 + sum(p[1] for p in parts if p)
        if kwargs:
            term = _ROUNDINGS[kwargs["rounding_mode"]], term
        return (term, length) if length <= _LONGEST else None

    def _operand(self, value: Any) -> tuple[Term, int] | None:
        if isinstance(value, torch.Tensor):
            if value in self._terms:
                return self._terms[value]
            value = value.item() if value.numel() == 1 else None
        return (value, 1) if isinstance(value, (int, float)) else None

    def _reading(self, value: float, frame: FrameType) -> Reading:
        place = frame.f_code.co_filename, frame.f_lineno
        self._counts[place] += 1
        reading = Reading(*place, self._counts[place])
        self._readings[reading] = int(value) if isinstance(value, bool) else value
        return reading
