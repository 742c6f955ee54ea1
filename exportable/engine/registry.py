"""The `patch` decorator, and the patches that it and the entry points have registered."""

import dataclasses
import functools
import importlib
import importlib.metadata
import inspect
import pkgutil
import threading
import warnings
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, TypeVar

from exportable.capture.export_call import ExportCall
from exportable.engine.functions import ATEN, Target, describe
from exportable.findings import ExportWarning, Finding

F = TypeVar("F", bound=Callable[..., Any])
_BUILTIN = "exportable.patches"


@dataclasses.dataclass(frozen=True, eq=False)
class Patch:
    name: str
    model: str | None
    reason: str
    details: str
    targets: tuple[Target, ...]
    replacement: Callable[..., Any]
    upstream: tuple[str, ...]
    inlines: tuple[str, ...]
    when: Callable[[ExportCall], bool] | None
    quiet: bool

    @property
    def target_names(self) -> tuple[str, ...]:
        return tuple(describe(target) for target in self.targets)

    @property
    def builtin(self) -> bool:
        return self.replacement.__module__.startswith(_BUILTIN)

    @property
    def is_for_a_model(self) -> bool:
        """Whether it is one of ours for a family of models, and not for an operator."""
        return self.builtin and not self.name.startswith("operators.")

    def wanted(self, call: ExportCall) -> bool:
        return self.when is None or self.when(call)


_patches: dict[str, Patch] = {}
_loading = threading.RLock()


def patch(
    *targets: Target,
    name: str | None = None,
    reason: str | None = None,
    model: str | None = None,
    upstream: str | Iterable[str] = (),
    inlines: str | Iterable[str] = (),
    when: Callable[[ExportCall], bool] | None = None,
    quiet: bool = False,
) -> Callable[[F], F]:
    """Register the decorated function as the replacement of `targets` inside `patched`.

    A target is a function, a method, a torch operator, "module:name" (looked up only if the module
    is already imported), or "*:name" (any function with a fingerprint in `upstream`). The
    replacement takes the target's arguments, and may return `NotImplemented` to leave a call to it.

    Args:
        name: What `only=` and `skip=` know the patch by. Default: the function's dotted name.
        reason: The failure that it prevents. Default: the first paragraph of the docstring.
        model: The model family, for listings.
        upstream: The fingerprints of the code that it was written for. Default: any code.
        inlines: Helpers in the target's module whose work it does too. They count in the
            fingerprint, and modules that override them are left alone.
        when: Whether a given export needs it. Default: always.
        quiet: It only watches, so it is not listed among the patches that ran.
    """
    fingerprints = as_tuple(upstream)
    if not targets:
        raise TypeError("patch() needs a target: a function, an operator or 'module:name'")
    for target in targets:
        _check(target, fingerprints)

    def register(replacement: F) -> F:
        key = name or f"{replacement.__module__}.{replacement.__name__}"
        details = inspect.getdoc(replacement) or ""
        why = " ".join((reason or details.partition("\n\n")[0]).split())
        if not why:
            raise ValueError(f"patch {key!r} needs a reason: pass reason= or write a docstring")
        # The same definition may run twice, as a notebook cell does.
        if key in _patches and describe(_patches[key].replacement) != describe(replacement):
            owner = describe(_patches[key].replacement)
            raise ValueError(f"the patch name {key!r} is taken by {owner}")
        _patches[key] = Patch(
            key,
            model,
            why,
            details or why,
            targets,
            replacement,
            fingerprints,
            as_tuple(inlines),
            when,
            quiet,
        )
        return replacement

    return register


def _check(target: Target, fingerprints: tuple[str, ...]) -> None:
    if isinstance(target, type):
        raise TypeError(f"patch a method, such as {target.__name__}.forward, not the class")
    if isinstance(target, str):
        if not all(target.partition(":")):
            raise ValueError(f"the target {target!r} is not of the form 'module:name'")
        if target.startswith("*:") and not fingerprints:
            raise ValueError(f"the target {target!r} is recognised by its code: pass upstream=")
    elif not (
        callable(target)
        or isinstance(target, (property, functools.cached_property))
        or target is ATEN
    ):
        raise TypeError(f"the target {target!r} is not a function, an operator or 'module:name'")


def as_tuple(values: str | Iterable[str]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(values)


def all_patches() -> list[Patch]:
    """Every patch, in the order in which they are tried: others' before the built-in ones."""
    with _loading:
        _load_entry_points()
    return sorted(_patches.values(), key=lambda patch: patch.builtin)


def select(only: str | Iterable[str] | None, skip: str | Iterable[str] | None) -> list[Patch]:
    """The patches that `only` and `skip` leave. A name also stands for all that start `name.`."""
    patches = all_patches()

    def named(names: str | Iterable[str]) -> set[Patch]:
        found = set()
        for name in as_tuple(names):
            group = {p for p in patches if f"{p.name}.".startswith(f"{name}.")}
            if not group:
                raise ValueError(f"no patch is named {name!r}; `exportable list` shows them all")
            found |= group
        return found

    chosen = (set(patches) if only is None else named(only)) - named(skip or ())
    return [patch for patch in patches if patch in chosen]


@functools.cache
def _load_entry_points() -> None:
    points = importlib.metadata.entry_points(group="exportable.patches")
    if all(point.value != _BUILTIN for point in points):  # a checkout that was never installed
        _import_tree(_BUILTIN)
    for point in points:
        _import_tree(point.module)


def _import_tree(name: str) -> None:
    """Import a module of patches, or every public module in a package of them."""
    try:
        module: ModuleType = importlib.import_module(name)
    except Exception as error:
        message = f"the patches in {name} are not available: {type(error).__name__}: {error}"
        finding = Finding("broken-plugin", message, remedy="Repair or uninstall that package.")
        warnings.warn(ExportWarning(str(finding), [finding]), stacklevel=2)
        return
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not child.name.startswith("_"):
            _import_tree(f"{name}.{child.name}")
