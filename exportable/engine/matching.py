"""Work out which patches fit a model, and which were written for other code."""

import collections
import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType
from typing import Any

from torch import nn

from exportable.engine import functions
from exportable.engine.fingerprint import fingerprint, look_up
from exportable.engine.reach import Reach
from exportable.engine.registry import Patch
from exportable.engine.trampoline import original_code
from exportable.findings import Finding, Severity
from exportable.torch_internals import has_forward_hooks


@dataclasses.dataclass
class Route:
    """One patch on one function."""

    patch: Patch
    function: FunctionType
    #: Whether the function is the code that the patch was written for. None until it is compared.
    fits: bool | None = None
    #: The ids of modules that override what the patch inlines, and of the modules around them.
    overriding: frozenset[int] = frozenset()


class Matches:
    def __init__(
        self,
        model: nn.Module,
        reach: Reach,
        patches: Iterable[Patch],
        bind: Mapping[str, Any],
        report: Callable[[Finding], None],
    ) -> None:
        self.routes: list[Route] = []
        self.operators: dict[Any, list[Patch]] = {}
        self._model = model
        self._reached = dict.fromkeys(reach.functions)
        self._classes = {cls for module in model.modules() for cls in type(module).__mro__}
        self._report = report
        namesakes: list[Route] = []
        for patch in patches:
            if patch.name in bind:
                self._bind(patch, bind[patch.name])
            for target in patch.targets:
                if isinstance(target, str) and target.startswith("*:"):
                    namesakes += self._recognise(patch, target[2:])
                else:
                    self._add(patch, target)
        # Routes outside the model's static reach are compared when they are first called.
        for route in self.routes:
            if route.fits is None and functions.innermost(route.function) in self._reached:
                self.compare(route)
        self._report_namesakes(namesakes)

    def compare(self, route: Route) -> None:
        route.fits = not route.patch.upstream or _fingerprint(route) in route.patch.upstream
        if route.fits:
            route.overriding = self._overriding(route)
        elif not any(self._takes(other, route.function) for other in self.routes):
            self._report(_changed(route, "warning"))

    @staticmethod
    def _takes(route: Route, function: FunctionType) -> bool:
        """Whether `route` is a patch written for this very version of `function`."""
        return route.function is function and _fingerprint(route) in route.patch.upstream

    def _bind(self, patch: Patch, chosen: Any) -> None:
        for target in chosen if isinstance(chosen, (list, tuple)) else [chosen]:
            function = functions.redirectable(functions.resolve(target, load=True))
            if function is None:
                raise TypeError(f"bind[{patch.name!r}] is not a Python function: {target!r}")
            self.routes.append(Route(patch, function, fits=True))

    def _add(self, patch: Patch, target: functions.Target) -> None:
        try:
            found = functions.resolve(target)
        except functions.NotImported:
            return
        except AttributeError:
            self._report_missing(patch, str(target))
            return
        if functions.is_operator(found):
            self.operators.setdefault(found, []).append(patch)
        elif (function := functions.redirectable(found)) is not None:
            self.routes.append(Route(patch, function))
        else:
            raise TypeError(f"patch {patch.name!r}: {target} is not a function or an operator")

    def _recognise(self, patch: Patch, name: str) -> list[Route]:
        """Route each copy of the patch's upstream, and return what only shares its name."""
        taken = {route.function for route in self.routes if route.patch is patch}
        namesakes = []
        for function in self._reached:
            if function in taken:
                continue
            route = Route(patch, function)
            if _fingerprint(route) in patch.upstream:
                self.routes.append(route)
                self.compare(route)
            elif function.__qualname__ == name:
                namesakes.append(route)
        return namesakes

    def _overriding(self, route: Route) -> frozenset[int]:
        found: set[int] = set()
        for name in route.patch.inlines:
            owner, _, method = name.rpartition(".")
            cls = look_up(route.function, owner) if owner else None
            if not isinstance(cls, type):
                continue
            expected = inspect.getattr_static(cls, method)
            found |= {
                id(module)
                for module in self._model.modules()
                if isinstance(module, cls)
                and (
                    inspect.getattr_static(module, method) is not expected
                    or (method == "forward" and has_forward_hooks(module))
                )
            }
        if not found:
            return frozenset()
        message = (
            f"{route.patch.name} is not applied around modules with their own methods or hooks"
        )
        self._report(Finding("patch-overridden", message, severity="note"))
        return frozenset(
            id(module)
            for module in self._model.modules()
            if any(id(inner) in found for inner in module.modules())
        )

    def _report_missing(self, patch: Patch, target: str) -> None:
        module = target.partition(":")[0]
        if any(user.__module__ == module for user in (*self._classes, *self._reached)):
            message = f"{patch.name} is not applied: {target} does not exist in this version"
            self._report(Finding("upstream-changed", message, remedy=_remedy(patch)))

    def _report_namesakes(self, namesakes: list[Route]) -> None:
        """Names such as `window_partition` are common, so a namesake needs more to be an edit."""
        taken = {route.function for route in self.routes}
        families = {route.patch.model for route in self.routes if route.fits}
        names = [cls.__name__.lower() for cls in self._classes]
        helpers = collections.defaultdict(set)
        for route in namesakes:
            if "." not in route.function.__qualname__:
                helpers[route.patch.model, route.function.__module__].add(route.function)
        for route in namesakes:
            family = route.patch.model
            home = route.function.__module__
            others = {r.patch.model for r in self.routes if r.function.__module__ == home}
            if route.function in taken or others - {family}:
                continue  # its module has patches of its own
            if family and any(name.startswith(family.lower()) for name in names):
                self._report(_changed(route, "warning"))
            elif family in families or len(helpers[family, home]) > 1:
                self._report(_changed(route, "note"))


def _fingerprint(route: Route) -> str | None:
    try:
        return fingerprint(route.function, route.patch.inlines)
    except ValueError:
        return None


def _changed(route: Route, severity: Severity) -> Finding:
    function = functions.innermost(route.function)
    code = original_code(function)
    found = _fingerprint(route)
    why = (
        f"differs from the code that it was written for (its fingerprint is {found})"
        if found
        else "has no source to compare, or has lost a helper"
    )
    message = f"{route.patch.name} is not applied: {function.__qualname__} {why}"
    remedy = _remedy(route.patch)
    return Finding(
        "upstream-changed", message, code.co_filename, code.co_firstlineno, remedy, severity
    )


def _remedy(patch: Patch) -> str:
    return (
        f"If the patch still fits, pass bind={{{patch.name!r}: the_function}} and verify the graph."
        f" To export without it, pass skip=[{patch.name!r}]."
    )
