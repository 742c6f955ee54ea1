"""The eager model as the reference: as it is, in float64, and with near-ties turned."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from exportable.arguments import trees
from exportable.arguments.example import Example, copied, is_number, to_array
from exportable.arguments.trees import Leaf, leaves
from exportable.torch_internals import tree_map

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
        from exportable.engine.reach import Reach
        from exportable.engine.state import preserved

        self._preserved = functools.partial(preserved, model, Reach(model))
        self.model = model
        self.example = example
        #: Whether any run has drawn random numbers.
        self.is_random = False

    def call(
        self,
        values: Sequence[Any],
        within: Context | None = None,
        *,
        seed: int = 0,
        unpatched: bool = True,
    ) -> Any:
        """The model's output on copies of `values`, computed inside the context `within`."""
        from exportable.engine.routing import suspended

        args, kwargs = self.example.call(copied(values))
        with contextlib.ExitStack() as stack:
            if unpatched:
                stack.enter_context(suspended())
            for context in (self._preserved(), self._seeded(seed), _no_tf32(), torch.no_grad()):
                stack.enter_context(context)
            self.model.eval()
            stack.enter_context(within or contextlib.nullcontext())
            # An output may be a buffer, which is about to be restored.
            return trees.mapped(trees.copied, self.model(*args, **kwargs))

    def run(self, values: Sequence[Any], within: Context | None = None, **how: Any) -> list[Leaf]:
        """`call`, flattened to the tensors and numbers, with each tensor as an array."""
        return [
            Leaf(path, to_array(value) if isinstance(value, torch.Tensor) else value)
            for path, value in leaves(self.call(values, within, **how))
            if isinstance(value, torch.Tensor) or is_number(value)
        ]

    def in_float64(self, values: Sequence[Any]) -> list[Leaf]:
        return self.run([_widen(value) for value in values], _Float64())

    @contextlib.contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()

        def states() -> list[Any]:
            generators = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, devices)]
            legacy: Any = np.random.get_state()
            return [*(g.numpy().tobytes() for g in generators), random.getstate(), legacy[2]]

        python_state, numpy_state = random.getstate(), np.random.get_state()
        with torch.random.fork_rng(devices=devices):
            try:
                for generator in (torch.default_generator, *torch.cuda.default_generators):
                    generator.manual_seed(seed)
                random.seed(seed)
                np.random.seed(seed)
                before = states()
                yield
                self.is_random |= states() != before
            finally:
                random.setstate(python_state)
                np.random.set_state(numpy_state)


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
        if name in ("__get__", "size", "dim"):
            return func(*args, **(kwargs or {}))
        if name in ("float", "half", "bfloat16"):
            return args[0].double()
        args, kwargs = tree_map(_widen, (args, kwargs or {}))
        result = func(*args, **kwargs)
        return _widen(result) if isinstance(result, torch.Tensor) else result
