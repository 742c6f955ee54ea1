"""One model's patches, from the moment they are matched until they are undone."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import nn

from exportable.capture.export_call import ExportCall, ForTargets, current_export, during
from exportable.capture.recording import is_tracing
from exportable.capture.reporting import reported_to
from exportable.engine import functions
from exportable.engine.applied import Ledger
from exportable.engine.matching import Matches, Route
from exportable.engine.operators import OperatorMode
from exportable.engine.reach import Reach
from exportable.engine.registry import Patch, select
from exportable.engine.routing import assigned, thread
from exportable.engine.source_fixes import Rewrite, discover
from exportable.engine.state import Snapshot
from exportable.engine.trampoline import SLOTS, redirected
from exportable.ops.flow.record import Record, recorded
from exportable.targets import target_named
from exportable.torch_internals import trace_kept

#: Given the model's inputs, a context that is entered around its forward.
Observer = Callable[[Any], contextlib.AbstractContextManager[Any]]
#: Something of ours that a model ran in place of its own code.
Change = Patch | Rewrite


@dataclasses.dataclass(frozen=True)
class Options:
    patches: Sequence[Patch]
    target: str = "onnxruntime"
    bind: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    source_fixes: bool = True
    diagnose: bool = True
    #: Whether the graph passes run. Only the safety net turns them off.
    passes: bool = True
    #: The functions whose source is left as it is.
    unfixed: frozenset[FunctionType] = frozenset()
    #: If set, branches and loops go into the graph, and this is told what becomes of each.
    flow: Record | None = None
    #: If set, a detector gets fixed outputs, and its NMS looks at so many boxes.
    candidates: int | None = None

    @classmethod
    def checked(
        cls,
        target: str = "onnxruntime",
        only: str | Iterable[str] | None = None,
        skip: str | Iterable[str] | None = None,
        bind: Mapping[str, Any] | None = None,
        source_fixes: bool = True,
        diagnose: bool = True,
    ) -> "Options":
        """Options from the arguments of `patched`. Raises ValueError for a name that is unknown."""
        target_named(target)
        patches = select(only, skip)
        if unknown := set(bind or ()) - {patch.name for patch in patches}:
            raise ValueError(f"bind names no selected patch: {', '.join(sorted(unknown))}")
        return cls(patches, target, dict(bind or {}), source_fixes, diagnose)

    def without(self, changes: Collection[Change]) -> "Options":
        return dataclasses.replace(
            self,
            patches=[patch for patch in self.patches if patch not in changes],
            unfixed=self.unfixed.union(c.old for c in changes if isinstance(c, Rewrite)),
        )


class Session:
    def __init__(self, model: nn.Module, options: Options, ledger: Ledger) -> None:
        self.model = model
        self.options = options
        self.ledger = ledger
        self.members = {id(module) for module in model.modules()}
        self._by_state = {id(vars(module)): module for module in model.modules()}
        self.reach = Reach(model)
        call = ExportCall(target=options.target)
        patches = [p for p in options.patches if not isinstance(p.when, ForTargets) or p.when(call)]
        self._matches = Matches(model, self.reach, patches, options.bind, ledger.add)
        self._operators = OperatorMode(self._matches.operators, self._run)
        self._routes: dict[int, list[Route]] = {}
        self._rewrites: dict[int, Rewrite] = {}
        self._observer: Observer | None = None
        #: Parameters of the root's `forward` that get their own defaults, whatever is passed.
        self.defaulted: frozenset[str] = frozenset()
        #: What the exporter gets in place of the root's output.
        self.handed_over: Callable[[Any], Any] = lambda output: output
        #: The patches and fixes that ran, or raised.
        self.changes: dict[Change, None] = {}
        self._entered = False
        self._entry_key = 0
        self._receiver: object = None

    @contextlib.contextmanager
    def open(self) -> Iterator["Session"]:
        """Patch the model whenever this thread runs it."""
        with contextlib.ExitStack() as stack:
            for route in self._matches.routes:
                key = stack.enter_context(redirected(route.function))
                self._routes.setdefault(key, []).append(route)
            forward, self._receiver = _entry_point(self.model)
            if forward is not None:
                self._entry_key = stack.enter_context(redirected(forward))
            stack.enter_context(assigned(sessions=(*thread.sessions, self)))
            yield self

    @contextlib.contextmanager
    def tracing(self, call: ExportCall, observer: Observer | None = None) -> Iterator[Snapshot]:
        """Surround a trace of the model: add the source fixes, and undo the trace's leavings."""
        with contextlib.ExitStack() as stack:
            snapshot = Snapshot(self.model, self.reach)
            stack.enter_context(snapshot.restored())
            stack.callback(self._rewrites.clear)
            for rewrite in self._source_fixes(call):
                self._rewrites[stack.enter_context(redirected(rewrite.old))] = rewrite
            stack.enter_context(assigned(running=self))
            stack.enter_context(during(call))
            stack.enter_context(recorded(self.options.flow))
            stack.enter_context(reported_to(self.ledger.add))
            stack.callback(setattr, self, "_observer", None)
            self._observer = observer
            yield snapshot

    def _source_fixes(self, call: ExportCall) -> list[Rewrite]:
        if not self.options.source_fixes or not self.reach.functions:
            return []
        flow, unfixed = self.options.flow, self.options.unfixed
        rewrites = [r for r in discover(self.model, self.reach, call, flow) if r.old not in unfixed]
        if flow is not None and unfixed:
            bare = discover(self.model, self.reach, call, flow, fix=False)
            rewrites += [rewrite for rewrite in bare if rewrite.old in unfixed]
        return rewrites

    def claims(self, key: int, args: tuple[Any, ...]) -> bool:
        """Whether a call from outside is one into this session's model."""
        return self._is_entry(key, args) or (
            key in self._routes and id(self._self_in(args)) in self.members
        )

    def _is_entry(self, key: int, args: tuple[Any, ...]) -> bool:
        return key == self._entry_key and (
            self._receiver is None or self._self_in(args) is self._receiver
        )

    def _self_in(self, args: tuple[Any, ...]) -> object:
        """The first argument, or the module behind it.

        If a model uses a module twice, `torch.export` runs stand-ins that share their `__dict__`.
        """
        first = args[0] if len(args) > 0 else None
        if torch.compiler.is_dynamo_compiling() or not isinstance(first, nn.Module):
            return first
        return self._by_state.get(id(vars(first)), first)

    def run(self, key: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the model outside `torch.onnx.export`."""
        if torch.compiler.is_dynamo_compiling():  # which can't follow `around`
            thread.running = self
            try:
                return self.call(key, args, kwargs)
            finally:
                thread.running = None
        return self.around(functools.partial(self._route, key, args, kwargs), (args, kwargs))

    def around(self, forward: Callable[[], Any], inputs: Any) -> Any:
        call = ExportCall(target=self.options.target)
        if is_tracing():
            with self.tracing(call):
                return self._enter(forward, inputs)
        with assigned(running=self), during(call), reported_to(self.ledger.add):
            return self._enter(forward, inputs)

    def call(self, key: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Route a call that is made while the model, or its export, is running."""
        if self._entered or not self._is_entry(key, args):
            return self._route(key, args, kwargs)
        if torch.compiler.is_dynamo_compiling():  # the strict retry, which allows no side effects
            with self._operators:
                return self._route(key, args, kwargs)
        args = self._with_defaults(args)
        return self._enter(functools.partial(self._route, key, args, kwargs), (args, kwargs))

    def _with_defaults(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The tracer passes each default as a tensor, so `is_causal=False` is no longer a bool."""
        if not self.defaulted:
            return args
        first, values = int(self._receiver is not None), list(args)
        parameters = inspect.signature(self.model.forward).parameters.values()
        for place, parameter in zip(range(first, len(args)), parameters, strict=False):
            if parameter.kind is parameter.VAR_POSITIONAL:
                break
            if parameter.name in self.defaulted and parameter.default is not parameter.empty:
                values[place] = parameter.default
        return tuple(values)

    def _enter(self, forward: Callable[[], Any], inputs: Any) -> Any:
        observed = self._observer(inputs) if self._observer else contextlib.nullcontext()
        try:
            self._entered = True
            with trace_kept(), observed, self._operators:
                return self.handed_over(forward())
        finally:
            self._entered = False

    def _route(self, key: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A model's patch comes first, then a source fix, then the function's own code."""
        for route in self._routes.get(key, ()):
            if route.patch.wanted(current_export()) and self._fits(route, args):
                positional, keywords = _spelled_out(route.function, args, kwargs)
                result = self._run(route.patch, positional, keywords)
                if result is not NotImplemented:
                    return result
        if key in self._rewrites and not torch.compiler.is_dynamo_compiling():
            self.changes[self._rewrites[key]] = None
            for finding in self._rewrites[key].findings:
                self.ledger.add(finding)
            return self._rewrites[key].new(*args, **kwargs)
        return SLOTS[key].original(*args, **kwargs)

    def _fits(self, route: Route, args: tuple[Any, ...]) -> bool:
        if route.fits is None:
            self._matches.compare(route)
        if route.fits and route.overriding:
            return id(self._self_in(args)) in self.members - route.overriding
        return bool(route.fits)

    def _run(self, patch: Patch, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call a patch, and record that it took the call."""
        if torch.compiler.is_dynamo_compiling():
            return patch.replacement(*args, **kwargs)
        result = None
        try:
            return (result := patch.replacement(*args, **kwargs))
        finally:
            if result is not NotImplemented:
                self.changes[patch] = None
                names = self.ledger.applied.patches
                names += [patch.name] * (patch.name not in names and not patch.quiet)


def _entry_point(model: nn.Module) -> tuple[FunctionType | None, object]:
    """The function that a call of `model` runs first, and the `self` that it gets, if any."""
    forward: Any = model.forward
    while isinstance(forward, functools.partial):
        forward = forward.func
    if isinstance(forward, nn.Module):
        return _entry_point(forward)
    receiver = None
    if inspect.ismethod(forward):
        forward, receiver = forward.__func__, forward.__self__
    if isinstance(forward, FunctionType):
        return forward, receiver
    return functions.redirectable(forward), None


def _spelled_out(
    function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments as the function inside a `*args, **kwargs` wrapper would see them."""
    if not hasattr(function, "__wrapped__"):
        return args, kwargs
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.args, bound.kwargs
