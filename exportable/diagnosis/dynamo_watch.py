"""Collect the guards that dynamo adds, and that its ONNX exporter then deletes."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from exportable.arguments.trees import tensor_leaves
from exportable.capture.export_call import current_export, sizes_now_vary
from exportable.capture.sites import callers, is_users, users_site
from exportable.diagnosis import terms
from exportable.diagnosis.statements import only_checks
from exportable.diagnosis.suspects import Suspect
from exportable.diagnosis.terms import Input, Term
from exportable.diagnosis.watch import Watch, operator_name
from exportable.ops.flow.record import is_second_try
from exportable.torch_internals import guards_reported, symbol_of

#: The packages whose guards hold for every size, or only choose between right forms.
_TRUSTED = ("exportable.capture.", "exportable.ops.", "exportable.patches.")
_SPELLINGS = {"__int__": "int(...)", "__float__": "float(...)", "__index__": "a Python integer"}


class DynamoWatch(Watch):
    def __init__(self) -> None:
        super().__init__()
        #: Each symbol, in terms of the input sizes.
        self._symbols: dict[Any, Term] = {}
        self._operator: str | None = None

    @contextlib.contextmanager
    def start(self, inputs: Any) -> Iterator[None]:
        self.suspects.clear()  # the exporter may try again with other dimensions
        self._symbols.clear()
        sample = None
        for index, (_, tensor) in enumerate(tensor_leaves(inputs)):
            for axis, size in enumerate(tensor.shape):
                if isinstance(size, torch.SymInt):
                    self._name(symbol_of(size), Input(index, axis))
                    sample = size
        guards = (
            contextlib.nullcontext() if sample is None else guards_reported(sample, self._guard)
        )
        with guards, self:
            yield
        self.finished = True

    def _name(self, expression: Any, size: Input) -> None:
        """A derived `Dim`, such as `14 * patches`, brings in a symbol that is no size itself."""
        if expression.is_Symbol:
            if not isinstance(self._symbols.get(expression), Input):
                self._symbols[expression] = size
        elif len(expression.free_symbols) == 1:
            (symbol,) = expression.free_symbols
            offset, at_one = (int(expression.subs(symbol, n)) for n in (0, 1))
            self._symbols.setdefault(symbol, ("div", ("sub", size, offset), at_one - offset))

    def _term(self, expression: Any) -> Term:
        try:
            return terms.from_sympy(expression, self._symbols)
        except KeyError:
            return None

    def look_at(self, graph: Any) -> None:
        values = (node.meta.get("val") for node in graph.nodes if node.users)
        found = (
            self._term(symbol_of(value)) for value in values if isinstance(value, torch.SymBool)
        )
        self.followed = [term for term in found if isinstance(term, tuple)]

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
        # Sizes that come out of an If know their value on the example, so Python may freeze them.
        is_of_inputs = guard.free_symbols <= self._symbols.keys()
        if not guard.free_symbols or not (is_of_inputs or is_second_try()):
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
        if not is_of_inputs:
            if self._operator is None and methods[-1] in ("__bool__", *_SPELLINGS):
                text = "Python fixed a size that follows from a branch"
                self.suspects.append(Suspect(site, "size", "branch", text))
            return
        if self._operator in ("__iter__", "unbind"):
            kind, text = "loop", f"a loop assumed {condition}"
        elif self._operator is not None:
            kind, text = "operator", f"{self._operator.strip('_')} assumed {condition}"
        elif spelling := next((_SPELLINGS[m] for m in reversed(methods) if m in _SPELLINGS), None):
            kind = "loop" if "__index__" in methods else "size"
            text = f"making {spelling} of a size assumed {condition}".replace("making int", "int")
        else:
            kind, text = "branch", f"a condition on a size assumed {condition}"
        self.suspects.append(Suspect(site, "size", kind, text, self._term(guard)))

    def _in_words(self, guard: Any) -> str:
        operator = getattr(guard, "rel_op", None)
        text = f"{guard.lhs} {operator} {guard.rhs}" if operator else str(guard)
        for symbol, size in self._symbols.items():
            if isinstance(size, Input):
                words = f"input{size.index}.shape[{size.dim}]"
                text = re.sub(rf"\b{re.escape(str(symbol))}\b", words, text)
        return text if len(text) <= 120 else f"{text[:117]}..."

    def broken_by(self, shapes: Sequence[Sequence[int]]) -> list[Suspect]:
        """The suspects whose guards are false for these inputs, Python's own before operators'."""

        def is_broken(suspect: Suspect) -> bool:
            return terms.evaluate(suspect.term, lambda size: shapes[size.index][size.dim]) == 0

        broken = filter(is_broken, (s for s in self.suspects if s.term is not None))
        return sorted(broken, key=lambda suspect: suspect.kind == "operator")
