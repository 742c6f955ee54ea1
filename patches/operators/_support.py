"""What the operator patches share: how they are registered, and when they apply."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

import exportable
from exportable.capture.export_call import ExportCall
from exportable.capture.recording import by_dynamo, by_tracer, is_tracing
from exportable.capture.sizes import Size, example_value
from exportable.ops.operators import views

F = TypeVar("F", bound=Callable[..., Any])
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
#: Where torch binds an ATen operator for Python, and the prefix that its name loses there.
_BINDINGS = (
    (torch, ""),
    (torch.Tensor, ""),
    (torch.nn.functional, ""),
    (torch.linalg, "linalg_"),
    (torch.special, "special_"),
)
#: The ATen operators that `aten_patch` has replaced.
REPLACED: set[str] = set()


def tracer(call: ExportCall | None = None) -> bool:
    """Whether the tracer is recording. `call.exporter` is unknown under a drop-in's bare export."""
    return by_tracer()


def dynamo(call: ExportCall | None = None) -> bool:
    return by_dynamo()


def either(call: ExportCall) -> bool:
    return is_tracing()


def named(names: str, *owners: Any) -> list[Any]:
    """The operators with these space-separated names: by default, functions and methods alike."""
    owners = owners or (torch, torch.Tensor)
    found = (getattr(owner, name, None) for name in names.split() for owner in owners)
    # A property such as `Tensor.T` reaches a mode as its `__get__`.
    operators = (f if callable(f) else getattr(f, "__get__", None) for f in found)
    return [operator for operator in dict.fromkeys(operators) if operator is not None]


def name_of(operator: Any) -> str:
    name = operator.__name__
    return operator.__self__.__name__ if name == "__get__" else name.partition(".")[0]


def bindings(name: str) -> list[Any]:
    """The functions and methods that call the ATen operator `name`."""
    owners = [(owner, prefix) for owner, prefix in _BINDINGS if name.startswith(prefix)]
    found = (f for owner, prefix in owners for f in named(name.removeprefix(prefix), owner))
    return list(dict.fromkeys(found))


def operator_patch(
    name: str,
    *targets: Any,
    when: Callable[[ExportCall], bool] = either,
    complex: bool = False,
    quiet: bool = False,
) -> Callable[[F], F]:
    """Register `operators.NAME`, for the calls that fit the decorated function's signature.

    Other calls (quantized or sparse tensors; `out=` and complex ones unless asked for) go to the
    original. A function whose first parameter is `operator` is given the target that was called.
    """

    def register(function: F) -> F:
        _register(name, targets, _fitted(function, complex), when, quiet)
        return function

    return register


def aten_patch(
    name: str, operators: str = "", *, when: Callable[[ExportCall], bool] = either
) -> Callable[[F], F]:
    """As `operator_patch`, for ATen `operators` (by default `name`) however they are spelled.

    That is as a function, as a method, through `torch.ops.aten`, in place, and with `out=`. The
    decorated function is the plain form, and its signature says which overloads it takes.
    """
    names = (operators or name).split()
    REPLACED.update(names)
    plain_form = {f: _spellings(n)[0] for n in names for f in _spellings(f"{n}_")}

    def register(function: F) -> F:
        plain = _fitted(function, False)

        @functools.wraps(function)
        def replacement(operator: Any, *args: Any, out: Any = None, **kwargs: Any) -> Any:
            key = getattr(operator, "overloadpacket", operator)
            out = args[0] if key in plain_form and args else out
            if out is not None and (
                torch.compiler.is_dynamo_compiling() or not isinstance(out, torch.Tensor)
            ):
                return NotImplemented
            result = plain(plain_form.get(key, operator), *args, **kwargs)
            if out is None or result is NotImplemented:
                return result
            if not same_on_example(result.shape, out.shape):  # torch would resize `out`
                return NotImplemented
            views.write(out, result.to(out.dtype))
            return out

        targets = [*(f for n in names for f in _spellings(n)), *plain_form]
        _register(name, targets, replacement, when, False)
        return function

    return register


def _spellings(name: str) -> list[Any]:
    return [*bindings(name), *named(name, torch.ops.aten)]


def same_on_example(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return list(map(example_value, a)) == list(map(example_value, b))


def _register(name: str, targets: Any, replacement: Any, when: Any, quiet: bool) -> None:
    replacement.takes_operator = True
    name = f"operators.{name}"
    exportable.patch(*targets, name=name, model="Operators", when=when, quiet=quiet)(replacement)


def _fitted(function: Callable[..., Any], complex: bool) -> Callable[..., Any]:
    """`function`, called with the operator first, and declining what its signature can't take."""
    spec = inspect.getfullargspec(function)
    takes_operator = spec.args[:1] == ["operator"]
    keywords = {*spec.args, *spec.kwonlyargs}
    required = spec.args[: len(spec.args) - len(spec.defaults or ())]

    @functools.wraps(function)
    def replacement(operator: Any, *args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else None
        if isinstance(first, torch.Tensor) and not _is_ordinary(first, complex):
            return NotImplemented
        if takes_operator:
            if torch.compiler.is_dynamo_compiling():  # the strict retry can't follow these
                return NotImplemented
            args = (operator, *args)
        if not spec.varkw:
            kwargs = {_NUMPY_NAMES.get(key, key): value for key, value in kwargs.items()}
        if (
            ("out" in kwargs and "out" not in keywords)
            or (not spec.varkw and any(key not in keywords for key in kwargs))
            or (not spec.varargs and len(args) > len(spec.args))
            or any(key not in kwargs for key in required[len(args) :])
        ):
            return NotImplemented
        return function(*args, **kwargs)

    return replacement


def known_wrong(message: str, remedy: str) -> Any:
    """Leave a call to the exporter, which is known to get it wrong, and tell the user."""
    exportable.report("unsupported-argument", message, remedy)
    return NotImplemented


def _is_ordinary(x: torch.Tensor, complex: bool) -> bool:
    special = x.is_quantized or x.is_nested or x.layout != torch.strided
    return not special and (complex or not x.dtype.is_complex)
