"""Twins: models that patch themselves whenever they are traced or exported."""

import copy
import functools
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import torch
from torch import nn

from exportable.arguments.call import unwrapped
from exportable.capture import recording
from exportable.engine.applied import Ledger
from exportable.engine.routing import thread
from exportable.engine.session import Options, Session
from exportable.exporting.interception import TWIN_OPTIONS, Twin, intercept_for_twins, options_of

M = TypeVar("M", bound=nn.Module)


def convert(
    model: M,
    *,
    target: str = "onnxruntime",
    only: str | Iterable[str] | None = None,
    skip: str | Iterable[str] | None = None,
    bind: Mapping[str, Any] | None = None,
    source_fixes: bool = True,
) -> M:
    """A deep copy of `model` that exports with a bare `torch.onnx.export`.

    It is an instance of the model's class with the same `state_dict`, and runs the model's own
    code except while it is traced or exported. The options are those of `patched`.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(f"convert() takes a torch.nn.Module, not {type(model).__name__}")
    settings = {
        "target": target,
        "only": only if only is None or isinstance(only, str) else list(only),
        "skip": skip if skip is None or isinstance(skip, str) else list(skip),
        "bind": dict(bind or {}),
        "source_fixes": source_fixes,
    }
    Options.checked(**settings)  # type: ignore[arg-type]
    twin = copy.deepcopy(model)
    vars(adopt(unwrapped(twin)))[TWIN_OPTIONS] = settings
    return twin


def adopt(model: M) -> M:
    """Turn `model` itself into a twin."""
    model.__class__ = twin_class(type(model))  # type: ignore[arg-type]
    return model


def blank_twin(base: type[M]) -> M:
    """An instance for pickle to fill. Pickles hold this name, and these arguments."""
    return object.__new__(twin_class(base))  # type: ignore[arg-type]


blank_twin.__module__ = "exportable.engine.twin"  # as every release stores it


@functools.cache
def twin_class(base: type[M]) -> type[M]:
    if issubclass(base, Twin):
        return base
    intercept_for_twins()

    @functools.wraps(base.forward)
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if thread.running is not None or thread.suspended:
            return base.forward(self, *args, **kwargs)
        if torch.compiler.is_dynamo_compiling():
            if recording.by_dynamo():
                # Strict export can pass on only a built-in exception.
                raise RuntimeError(
                    "a twin cannot patch itself under strict export: pass strict=False"
                )
        elif recording.is_tracing():
            return _patched_call(self, base, args, kwargs)
        return base.forward(self, *args, **kwargs)

    def reduce_ex(self: nn.Module, protocol: Any) -> Any:
        if type(self) is not cls:  # the user's subclass, which pickle finds by name
            return base.__reduce_ex__(self, protocol)
        return blank_twin, (base,), self.__getstate__()

    members = {"forward": forward, "__reduce_ex__": reduce_ex, "__doc__": base.__doc__}
    # transformers converts a checkpoint's keys only for classes that live in its own modules.
    home = base.__module__ if base.__module__.startswith("transformers.") else "exportable.models"
    cls: Any = type(base.__name__, (base, Twin), members | {"__module__": home})
    return cls  # type: ignore[no-any-return]


def _patched_call(
    twin: nn.Module, base: type[nn.Module], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Run a twin under `torch.jit.trace` or `torch.export.export`."""
    ledger = Ledger(strict=False)
    with Session(twin, options_of(twin), ledger).open() as session:
        result = session.around(lambda: base.forward(twin, *args, **kwargs), (args, kwargs))
    ledger.tell()
    return result
