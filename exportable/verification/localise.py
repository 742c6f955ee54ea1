"""Where a wrong graph first parts from its model, and whether the runtime is to blame."""

import collections
import contextlib
import dataclasses
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from exportable.arguments.example import to_array, values_in
from exportable.capture.sites import is_users
from exportable.findings import Finding
from exportable.passes import reading
from exportable.torch_internals import tree_leaves
from exportable.verification import numbers, runtimes
from exportable.verification.judge import Judge
from exportable.verification.report import Trial

#: The activations that are kept. Past this, the deepest modules are left out.
_MOST_BYTES = 2**29


@dataclasses.dataclass
class _Crossing:
    """A tensor on its way into or out of a module."""

    #: The module whose own code had it last: the one that it leaves, or the caller.
    module: str
    #: The module that it enters, if any.
    into: str | None
    depth: int
    array: np.ndarray
    #: Bit 0 stands for the model's inputs, and each other bit for a crossing.
    bit: int
    sources: int


class _Recorder(TorchFunctionMode):
    """Records the crossings in one eager run, and which of them each was computed from."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.crossings: list[_Crossing] = []
        self.depth = 100
        self._count = 0
        self._bytes = 0
        self._stack: list[str] = []
        self._sources: Any = WeakTensorKeyDictionary()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if torch.compiler.is_dynamo_compiling():  # in an arm of torch.cond
            return result
        written = args[0] if getattr(func, "__name__", "") == "__setitem__" else result
        for tensor in _tensors(written):
            for argument in _tensors((args, kwargs)):
                self._mark(tensor, self._sources.get(argument, 0))
        return result

    def _mark(self, tensor: torch.Tensor, bits: int) -> None:
        self._sources[tensor] = self._sources.get(tensor, 0) | bits

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name, module in self.model.named_modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    stack.enter_context(module.register_forward_pre_hook(self._entering(name)))
                    stack.enter_context(module.register_forward_hook(self._leaving))
            with self:
                yield

    def start_from(self, values: Any) -> None:
        for tensor in _tensors(values):
            self._mark(tensor, 1)

    def _entering(self, name: str) -> Callable[..., None]:
        def hook(module: torch.nn.Module, args: Any) -> None:
            if torch.compiler.is_dynamo_compiling():
                return
            if self._stack:
                self._record(args, len(self._stack), name)
            self._stack.append(name)

        return hook

    def _leaving(self, module: torch.nn.Module, args: Any, output: Any) -> None:
        if not torch.compiler.is_dynamo_compiling():
            self._record(output, len(self._stack) - 1)
            self._stack.pop()

    def _record(self, value: Any, depth: int, into: str | None = None) -> None:
        for tensor in _tensors(value):
            sources = self._sources.get(tensor, 0)
            if depth > self.depth or not sources & 1:  # the exporter folds constants away
                continue
            self._count += 1
            array = to_array(tensor).copy()
            self.crossings.append(
                _Crossing(self._stack[-1], into, depth, array, 1 << self._count, sources)
            )
            self._mark(tensor, 1 << self._count)
            self._bytes += array.nbytes
            while self._bytes > _MOST_BYTES and self.depth > 0:
                self.depth = max(crossing.depth for crossing in self.crossings) - 1
                self.crossings = [c for c in self.crossings if c.depth <= self.depth]
                self._bytes = sum(crossing.array.nbytes for crossing in self.crossings)


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def localise(judge: Judge, graph: reading.Source, trial: Trial) -> Finding:
    """Where the fault of `trial` arises. The message goes on from one that says what it is."""
    model = judge.reference.model
    if trial.status == "error" and judge.overrun:  # it would only have to be stopped again
        return Finding("run-error", "the model itself runs these inputs", severity="error")
    values = values_in(trial.args, trial.kwargs)
    expected = judge.reference.run(values)
    feed, seconds = judge.binding.feed(values), judge.reference.seconds
    loaded = reading.read(graph)
    try:
        plain = runtimes.load_onnxruntime(graph, optimize=False).bounded(feed, seconds)
    except Exception as error:
        node = _node_named_in(str(error), loaded)
        finding = _in_module(model, None if node is None else reading.module_of(node))
        file, line = (None, None) if node is None else reading.line_of(node)
        return dataclasses.replace(finding, file=file, line=line) if file else finding
    if judge.compare(values, expected, plain, trial.label)[1] is None:
        message = (
            f"the runtime is at fault ({judge.runtime.name}): the graph is right on "
            "onnxruntime's CPU provider with optimisation off"
        )
        return Finding("runtime-at-fault", message, severity="error")
    recorder = _record(judge, values)
    inner = feed | runtimes.inner_values(graph, feed, _borders(loaded, recorder.depth), seconds)
    return _in_module(model, _first_lost(recorder, inner, judge.tolerance, loaded.graph))


def _record(judge: Judge, values: Sequence[Any]) -> _Recorder:
    model = judge.reference.model
    recorder = _Recorder(model)

    @contextlib.contextmanager
    def within() -> Iterator[None]:
        def start(module: torch.nn.Module, args: Any, kwargs: Any) -> None:
            recorder.start_from((args, kwargs))

        with model.register_forward_pre_hook(start, with_kwargs=True), recorder.watching():
            yield

    judge.reference.call(values, within())
    return recorder


def _borders(graph: ir.Model, depth: int) -> list[str]:
    """The values that pass from one module to another, down to `depth`, and the outputs."""
    found = dict.fromkeys(graph.graph.outputs)
    for node in graph.graph:
        here = reading.scope(node)[:depth]
        for value in filter(None, node.inputs):
            maker = value.producer()
            if maker and maker.op_type != "Constant" and reading.scope(maker)[:depth] != here:
                found[value] = None
    return [value.name or "" for value in found]


def _first_lost(
    recorder: _Recorder,
    theirs: Mapping[Any, np.ndarray],
    tolerance: float,
    nodes: Iterable[ir.Node],
) -> str | None:
    """The module with the first tensor that the other side neither has nor builds a right one on.

    Tensors are paired by value. A missing one alone means little, since exporters fuse operators.
    """
    by_size = collections.defaultdict(list)
    for key, array in theirs.items():
        by_size[array.size].append(key)
    readers = collections.defaultdict(set)
    for node in nodes:
        for value in filter(None, node.inputs):
            readers[value.name].add(f"{reading.module_of(node)}.")

    def found(crossing: _Crossing) -> bool:
        ours, limit = crossing.array.reshape(-1), tolerance * numbers.scale(crossing.array)
        keys = by_size[ours.size]
        # That the graph has a module's input is not enough: it must also hand it to the module.
        read = [k for k in keys if any(m.startswith(f"{crossing.into}.") for m in readers[k])]
        return any(
            all(
                numbers.distance(ours[::step], theirs[key].reshape(-1)[::step]).max(initial=0)
                <= limit
                for step in (ours.size // 61 + 1, 1)
            )
            for key in read or keys
        )

    cleared = 0
    for crossing in reversed(recorder.crossings):
        if not cleared & crossing.bit and found(crossing):
            is_constant = not crossing.array.size or crossing.array.min() == crossing.array.max()
            cleared |= crossing.bit | (0 if is_constant else crossing.sources)
    return next((c.module for c in recorder.crossings if not cleared & c.bit), None)


def _node_named_in(message: str, graph: ir.Model) -> ir.Node | None:
    names = re.findall(r"Name:'([^']+)'", message)
    return next((node for node in reading.nodes(graph) if node.name in names), None)


def _in_module(model: torch.nn.Module, name: str | None) -> Finding:
    if name is None:
        return Finding("exporter-at-fault", "the fault arose in the export", severity="error")
    modules = dict(model.named_modules())
    kind = f" ({type(modules[name]).__name__})" if name in modules else ""
    place = f"module {name}{kind}" if name else f"the model's own forward{kind}"
    finding = Finding("exporter-at-fault", f"it first diverges in {place}", severity="error")
    path = name.split(".")
    for length in range(len(path), -1, -1):  # torch's own layers send the reader to their owner
        with contextlib.suppress(KeyError, AttributeError):
            code = inspect.unwrap(modules[".".join(path[:length])].forward).__code__
            if is_users(code.co_filename):
                return dataclasses.replace(finding, file=code.co_filename, line=code.co_firstlineno)
    return finding
