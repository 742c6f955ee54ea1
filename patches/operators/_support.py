"""What the operator patches share: how they are registered, and when they apply."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

import torch

import exportable
from exportable.capture.export_call import ExportCall
from exportable.capture.recording import by_dynamo, by_tracer, is_tracing

F = TypeVar("F", bound=Callable[..., Any])
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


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
    return operator.__self__.__name__ if operator.__name__ == "__get__" else operator.__name__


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
        spec = inspect.getfullargspec(function)
        takes_operator = spec.args[:1] == ["operator"]
        keywords = {*spec.args, *spec.kwonlyargs}
        required = spec.args[: len(spec.args) - len(spec.defaults or ())]

        @functools.wraps(function)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            first = args[0] if args else None
            if isinstance(first, torch.Tensor) and not _is_ordinary(first, complex):
                return NotImplemented
            if takes_operator:
                if torch.compiler.is_dynamo_compiling():  # the strict retry can't read frames
                    return NotImplemented
                args = (_called_operator(), *args)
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

        exportable.patch(
            *targets, name=f"operators.{name}", model="Operators", when=when, quiet=quiet
        )(replacement)
        return function

    return register


def known_wrong(message: str, remedy: str) -> Any:
    """Leave a call to the exporter, which is known to get it wrong, and tell the user."""
    exportable.report("unsupported-argument", message, remedy)
    return NotImplemented


def _is_ordinary(x: torch.Tensor, complex: bool) -> bool:
    special = x.is_quantized or x.is_nested or x.layout != torch.strided
    return not special and (complex or not x.dtype.is_complex)


def _called_operator() -> Any:
    """The `func` of the nearest `__torch_function__(self, func, ...)` up the stack."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "__torch_function__":
            return frame.f_locals[frame.f_code.co_varnames[1]]
        frame = frame.f_back
    raise RuntimeError("an operator patch was called outside a TorchFunctionMode")
