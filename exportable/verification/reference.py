"""The eager model as the reference: as it is, and in float64."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from exportable.arguments import trees
from exportable.arguments.example import Example, copied, is_number, to_array
from exportable.arguments.trees import Leaf, leaves
from exportable.engine.routing import suspended
from exportable.engine.state import Snapshot
from exportable.torch_internals import tree_map, write_count
from exportable.verification.chance import OwnGenerators, globals_watched

Context = contextlib.AbstractContextManager[Any]
_WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}


class Reference:
    """Runs `model` in eval mode and unpatched, leaving it, its inputs and the RNGs untouched."""

    def __init__(self, model: torch.nn.Module, example: Example) -> None:
        self.model = model
        self.example = example
        #: Whether a run has drawn from its own generators, and whether the process's moved in one.
        self.draws = self.draws_globally = False
        #: How long the last run took, also of this thread's time, and its calls of torch.
        self.seconds = self.cpu_seconds = 0.0
        self.calls = 0
        #: A run that makes more calls than this is given up.
        self.most_calls = math.inf

    @functools.cached_property
    def _snapshot(self) -> Snapshot:
        """The model as every run finds and leaves it. To take it costs as much as a run."""
        return Snapshot(self.model)

    @property
    def left_something(self) -> bool:
        """Whether some run changed the model, or a global that its code names."""
        return self._snapshot.has_differed

    @functools.cached_property
    def _is_training(self) -> bool:
        return any(module.training for module in self.model.modules())

    @contextlib.contextmanager
    def running(self) -> Iterator[Callable[..., Any]]:
        """A function that calls the model. What the calls leave in it is undone only at the end."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(suspended())
            watched = globals_watched(functools.partial(setattr, self, "draws_globally", True))
            for context in (self._snapshot.restored(), watched, _no_tf32(), torch.no_grad()):
                stack.enter_context(context)
            if self._is_training:
                self.model.eval()
            yield self._call

    def _call(
        self,
        values: Sequence[Any],
        within: Context | None = None,
        seed: int = 0,
        prepare: Callable[[torch.Tensor], None] = lambda x: None,
    ) -> Any:
        values = copied(values)
        for index in self.example.tensors:
            prepare(values[index])
        args, kwargs = self.example.call(values)
        start, cpu_start = time.perf_counter(), time.thread_time()
        # Under any function mode, torch's transformer layers leave out their fast path, which the
        # exporters do not take either, and which returns zeros at padded positions.
        with OwnGenerators(seed, self.most_calls) as own, within or contextlib.nullcontext():
            output = self.model(*args, **kwargs)
        self.seconds, self.calls = time.perf_counter() - start, own.calls
        self.cpu_seconds = time.thread_time() - cpu_start
        self.draws |= bool(own.generators)
        # An output may be a buffer, which is about to be restored.
        return trees.mapped(trees.copied, output)

    def call(self, values: Sequence[Any], within: Context | None = None, **how: Any) -> Any:
        """The model's output on copies of `values`, computed inside the context `within`."""
        with self.running() as call:
            return call(values, within, **how)

    def run(self, values: Sequence[Any], within: Context | None = None, **how: Any) -> list[Leaf]:
        return flattened(self.call(values, within, **how))

    def redrawn(self, values: Sequence[Any]) -> list[Leaf]:
        """The outputs with other random numbers."""
        with self.running() as call:
            if self.draws_globally:  # those can't be seeded, only moved on
                call(values)
            return flattened(call(values, seed=1))

    def in_float64(self, values: Sequence[Any]) -> list[Leaf]:
        return self.run([_widen(value) for value in values], _Float64())


def flattened(output: Any) -> list[Leaf]:
    """The tensors and numbers in a model's output, with each tensor as an array."""
    return [
        Leaf(path, to_array(value) if isinstance(value, torch.Tensor) else value)
        for path, value in leaves(output)
        if isinstance(value, torch.Tensor) or is_number(value)
    ]


def type_names(output: Any) -> list[str | None]:
    """For each of `flattened(output)`, the type that a graph holds it in. None for a number."""
    return [
        None if is_number(value) else str(value.dtype.to_real()).removeprefix("torch.")
        for _, value in leaves(output)
        if isinstance(value, torch.Tensor) or is_number(value)
    ]


@contextlib.contextmanager
def _no_tf32() -> Iterator[None]:
    """cuDNN rounds float32 to 10 bits by default. Taken for noise, that would excuse faults."""
    backends: Any = torch.backends
    switches = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    with contextlib.ExitStack() as stack:
        for switch in switches if torch.cuda.is_initialized() else ():
            if switch.fp32_precision == "tf32":
                stack.callback(setattr, switch, "fp32_precision", "tf32")
                switch.fp32_precision = "ieee"
        yield


def _widen(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return _WIDER.get(value, value)
    if isinstance(value, torch.Tensor) and value.dtype in _WIDER:
        return value.to(_WIDER[value.dtype])
    return value


class _Float64(TorchFunctionMode):
    """Computes in float64, one operator at a time: no copy of the model, and casts do no harm."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("__get__", "size", "dim") or torch.compiler.is_dynamo_compiling():
            return func(*args, **(kwargs or {}))
        if name in ("float", "half", "bfloat16"):
            return args[0].double()
        wide, kwargs = tree_map(_widen, (args, kwargs or {}))
        copy = wide[0] if args and torch.is_tensor(args[0]) and wide[0] is not args[0] else None
        before = None if copy is None else write_count(copy)
        result = func(*wide, **kwargs)
        if copy is not None and write_count(copy) != before:  # as to a buffer, which stays narrow
            args[0].copy_(copy)
            return args[0] if result is copy else result
        return _widen(result) if isinstance(result, torch.Tensor) else result
