"""Follow which tensors come from the inputs under the tracer, and see them leave for Python."""

import enum
import math
from collections.abc import Callable, Iterator, Mapping
from types import FrameType, FunctionType
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from exportable.capture.export_call import current_export, sizes_now_vary
from exportable.capture.sites import Site, site_of, users_site
from exportable.diagnosis.statements import only_checks
from exportable.diagnosis.suspects import Suspect
from exportable.diagnosis.watch import Watch, direct_caller, is_trusted, operator_name
from exportable.torch_internals import shares_memory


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
_COMPARISONS = {"eq", "ge", "gt", "le", "lt", "ne"}
_SIZE_READS = {"shape", "size", "numel", "nelement", "stride"}
# These take only the shape, dtype or device of their first argument, or of the others.
_SHAPED_BY_FIRST = ("_like", "new_empty", "new_full", "new_ones", "new_tensor", "new_zeros", "new")
_SHAPED_BY_REST = {"expand_as", "reshape_as", "to", "type_as", "view_as"}


class TracerWatch(Watch):
    def __init__(self, example: Any) -> None:
        super().__init__()
        self._example = list(_tensors(example))
        self._origins = WeakIdKeyDictionary()
        #: Each size that was compared with a number, that number, and where.
        self._thresholds: dict[tuple[float, float], Site] = {}

    def start(self, inputs: Any) -> Any:
        for tensor in _tensors(inputs):
            # The tracer also makes a tensor of each flag and number in the example.
            if tensor.dim() or any(shares_memory(tensor, given) for given in self._example):
                self._origins[tensor] = Origin.VALUE
        return self

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = operator_name(func)
        self.note(name, args, kwargs)
        origin = self._origin(name, args, kwargs)
        frame = direct_caller()
        result = _called_from(frame)(func, args, kwargs)
        if origin:
            if name in _CONVERSIONS and not is_trusted(frame):
                self._suspect(name, origin, args, result, frame)
            self._spread(name, origin, args, result)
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
            if origin is Origin.VALUE and tensor.dim() == 0 and tensor.dtype == torch.int64:
                sizes_now_vary()  # it may become a slice's end, or a length
        if origin is Origin.SIZE and name.strip("_") in _COMPARISONS and len(args) == 2:
            self._note_threshold(*args)

    def _note_threshold(self, size: Any, limit: Any) -> None:
        if isinstance(limit, (int, float)) and limit > 0 and size.dim() == 0:
            frame = direct_caller()
            if not is_trusted(frame) and not only_checks(site_of(frame)) and size.item() > 0:
                self._thresholds.setdefault((size.item(), limit), site_of(frame))

    def _suspect(
        self, name: str, origin: Origin, args: tuple[Any, ...], result: Any, frame: FrameType
    ) -> None:
        site = users_site()
        if site is None or only_checks(site_of(frame)) or only_checks(site):
            return
        source: Any = "value" if origin is Origin.VALUE else "size"
        noun = "a value of the input" if source == "value" else "a size"
        if name in _COUNTS:
            if current_export().dynamic:
                count = result if name == "__len__" else _count(name, args, result)
                text = f"{_COUNTS[name]} fixed a length at {count}"
                kind: Any = "size" if name == "__len__" else "loop"
                self.suspects.append(Suspect(site, "size", kind, text))
        elif name in _TESTS:
            text = f"a condition on {noun} was fixed as {result}"
            self.suspects.append(Suspect(site, source, "branch", text))
        elif name in _CONSTRUCTORS:
            data = args[name == "new_tensor"] if args else None
            if isinstance(data, (list, tuple)) and any(
                self._origins.get(x) for x in _tensors(data)
            ):
                text = f"{name}(...) of a list fixed {noun}{_at(result.tolist())}"
                self.suspects.append(Suspect(site, source, source, text))
        else:
            kind = "loop" if name == "__index__" and source == "size" else source
            text = f"{_SPELLINGS[name]} fixed {noun}{_at(result)}"
            self.suspects.append(Suspect(site, source, kind, text))

    def sizes_to_try(self, axes: Mapping[str, int]) -> Iterator[dict[str, int]]:
        for size, limit in self._thresholds:
            yield from _crossings(axes, limit / size)

    def beyond(
        self, axes: Mapping[str, int], affordable: Callable[[dict[str, int]], bool]
    ) -> Iterator[Suspect]:
        # A traced size may be a channel count. One that equals a dynamic axis is taken to vary.
        sites = {
            site
            for (size, limit), site in self._thresholds.items()
            if size in axes.values() and not any(map(affordable, _crossings(axes, limit / size)))
        }
        return (suspect for suspect in self.suspects if suspect.site in sites)


def _crossings(axes: Mapping[str, int], factor: float) -> Iterator[dict[str, int]]:
    """Sizes at and just past `factor` times the example's, some on the grid of strided models."""
    rounded, past = (math.ceil, 1) if factor >= 1 else (math.floor, -1)
    for names in ([*axes], *([name] for name in axes)):
        for step in (1, 32):
            yield {n: max(1, step * (rounded(axes[n] * factor / step) + past)) for n in names}
        yield {n: max(1, round(axes[n] * factor)) for n in names}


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
