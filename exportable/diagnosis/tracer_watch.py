"""Follow which tensors come from the inputs under the tracer, and see them leave for Python."""

import contextlib
import enum
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, FunctionType
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from exportable.arguments.trees import tensor_leaves
from exportable.capture.export_call import current_export, sizes_now_vary
from exportable.capture.sites import COMMANDS, Site, is_users, site_of, users_site
from exportable.diagnosis import terms
from exportable.diagnosis.size_terms import SizeTerms
from exportable.diagnosis.statements import only_checks
from exportable.diagnosis.suspects import Suspect
from exportable.diagnosis.watch import INERT, Watch, direct_caller, is_trusted, operator_name
from exportable.engine.found import attributes
from exportable.torch_internals import shares_memory, untraced


class Origin(enum.IntEnum):
    CONSTANT = 0
    SIZE = 1
    VALUE = 2


_SPELLINGS = {
    "__array__": "numpy",
    "__complex__": "complex(...)",
    "__float__": "float(...)",
    "__index__": "using it as a Python integer",
    "__int__": "int(...)",
    "item": ".item()",
    "numpy": ".numpy()",
    "tolist": ".tolist()",
}
_TESTS = {"__bool__", "__contains__", "allclose", "equal", "is_nonzero"}
_COUNTS = {"__len__": "len(...)", "__iter__": "a loop", "unbind": "unbind"}
_CONSTRUCTORS = {"as_tensor", "asarray", "new_tensor", "tensor"}
_CONVERSIONS = {*_SPELLINGS, *_TESTS, *_COUNTS, *_CONSTRUCTORS}
_SIZE_READS = {"shape", "size", "numel", "nelement", "stride"}
# These take only the shape, dtype or device of their first argument, or of the others.
_SHAPED_BY_FIRST = ("_like", "new_empty", "new_full", "new_ones", "new_tensor", "new_zeros", "new")
_SHAPED_BY_REST = {"expand_as", "reshape_as", "to", "type_as", "view_as"}


class TracerWatch(Watch):
    """`example` has the input tensors that the tracer is given."""

    def __init__(self, example: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._example = list(example)
        self._origins = WeakIdKeyDictionary()
        self._sizes = SizeTerms(self.readings)
        self._graph: Any = None

    @contextlib.contextmanager
    def start(self, inputs: Any) -> Iterator[None]:
        # The tracer also makes a tensor of each flag and number in the example.
        tensors = [
            tensor
            for _, tensor in tensor_leaves(inputs)
            if tensor.dim() or any(shares_memory(tensor, given) for given in self._example)
        ]
        for tensor in tensors:
            self._origins[tensor] = Origin.VALUE
        self._sizes.start(tensors, self._example)
        with self:
            yield
        self.finished = True

    def look_at(self, graph: Any) -> None:
        self._graph = graph

    def site_of_value(self, name: str) -> Site | None:
        nodes = self._graph.nodes() if self._graph else ()
        made = (n for n in nodes if any(value.debugName() == name for value in n.outputs()))
        return next(map(traced_site, made), None)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = operator_name(func)
        if name in INERT:
            return func(*args, **kwargs)
        self.note(name, args, kwargs)
        origin = self._origin(name, args, kwargs)
        frame = direct_caller()
        result = _called_from(frame)(func, args, kwargs)
        if origin:
            if name in _CONVERSIONS and not is_trusted(frame):
                self._suspect(name, origin, args, result, frame)
            self._spread(name, origin, args, result)
        if origin is Origin.SIZE:
            term = self._sizes.follow(name, args, kwargs, result, frame)
            is_comparison = isinstance(term, tuple) and term[0] in terms.COMPARISONS
            if (
                is_comparison
                and is_users(frame.f_code.co_filename)
                and not only_checks(site_of(frame))
            ):
                self.followed.append(term)
        return result

    def _origin(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Origin:
        def of(value: Any) -> Origin:
            origins = (self._origins.get(x, Origin.CONSTANT) for x in _tensors(value))
            return max(origins, default=Origin.CONSTANT)

        first, rest = of(args[:1]), of((args[1:], kwargs))
        sizes = Origin.SIZE if current_export().dynamic else Origin.CONSTANT
        if name in _SIZE_READS or name == "__len__" or name.endswith(_SHAPED_BY_FIRST):
            first = min(first, sizes)
        elif name in _SHAPED_BY_REST:
            rest = min(
                rest, sizes if name.endswith("_as") and name != "type_as" else Origin.CONSTANT
            )
        return max(first, rest)

    def _spread(self, name: str, origin: Origin, args: tuple[Any, ...], result: Any) -> None:
        for tensor in _tensors(args[0] if name == "__setitem__" else result):
            self._origins[tensor] = origin
            if origin is Origin.VALUE and _may_be_size(tensor):
                sizes_now_vary()  # it may become a slice's end, or a length

    def _suspect(
        self, name: str, origin: Origin, args: tuple[Any, ...], result: Any, frame: FrameType
    ) -> None:
        site = users_site()
        if site is None or only_checks(site_of(frame)) or only_checks(site):
            return
        source: Any = "value" if origin is Origin.VALUE else "size"
        noun = "a value of the input" if source == "value" else "a size"
        data = args[name == "new_tensor"] if args else None
        kind: Any = source
        is_size = source == "size" and name not in _COUNTS
        term = self._sizes.frozen(name, list(_tensors(data)), frame) if is_size else None
        if name in _COUNTS:
            if not current_export().dynamic:
                return
            count = result if name == "__len__" else _count(name, args, result)
            source, kind = "size", "size" if name == "__len__" else "loop"
            text = f"{_COUNTS[name]} fixed a length at {count}"
            term = self._sizes.length(args[0], args[1] if len(args) > 1 else 0, frame)
        elif name in _TESTS:
            kind, text = "branch", f"a condition on {noun} was fixed as {result}"
        elif name in _CONSTRUCTORS:
            if not isinstance(data, (list, tuple)) or not any(
                map(self._origins.get, _tensors(data))
            ):
                return
            text = f"{name}(...) of a list fixed {noun}{_at(result.tolist())}"
        else:
            kind = "loop" if name == "__index__" and source == "size" else source
            text = f"{_SPELLINGS[name]} fixed {noun}{_at(result)}"
        self.suspects.append(Suspect(site, source, kind, text, term))
        if kind in ("size", "loop") and term is not None:
            # What Python does with the number can't be seen. It may round it, or compare it.
            self.followed += [(rounding, term) for rounding in ("ceil", "floor")]
            self.followed += [("gt", term, limit) for limit in _numbers_in(frame)]


def _numbers_in(frame: FrameType) -> list[float]:
    """The numbers that a function of the user's holds or names, on `self` or as globals."""
    code, own = frame.f_code, attributes(frame.f_locals.get("self"))
    named = (own.get(name, frame.f_globals.get(name)) for name in code.co_names)
    found = (*code.co_consts, *named) if is_users(code.co_filename) else ()
    return [n for n in found if isinstance(n, (int, float)) and n > 2]


def _may_be_size(tensor: torch.Tensor) -> bool:
    with untraced():
        return tensor.dtype in (torch.int32, torch.int64) and tensor.shape in ((), (1,))


def traced_site(node: Any) -> Site | None:
    """The user's line that made a node of the tracer's graph, which keeps the Python stack."""
    places = re.findall(r"^(.+)\((\d+)\): (\S+)$", node.sourceRange(), re.MULTILINE)
    inside = itertools.takewhile(lambda place: place[0] != COMMANDS, places)
    return next((Site(f, int(line), name) for f, line, name in inside if is_users(f)), None)


def _count(name: str, args: tuple[Any, ...], result: Any) -> int:
    return len(result) if name == "unbind" else int(args[0].shape[0])


def _at(outcome: Any) -> str:
    text = f"{outcome:.6g}" if isinstance(outcome, float) else str(outcome)
    return f" at {text}" if len(text) < 40 and "\n" not in text else ""


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (tuple, list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
    elif isinstance(value, slice):
        yield from _tensors((value.start, value.stop, value.step))


_CALL = (lambda func, args, kwargs: func(*args, **kwargs)).__code__


def _called_from(frame: FrameType) -> Callable[..., Any]:
    """A caller that stands at `frame`'s line, so that TracerWarnings and nodes point there."""
    code = frame.f_code
    place = _CALL.replace(
        co_filename=code.co_filename, co_firstlineno=frame.f_lineno, co_name=code.co_name
    )
    return FunctionType(place, frame.f_globals)
