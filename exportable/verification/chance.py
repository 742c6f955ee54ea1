"""Random numbers for a run of the model, drawn so that other threads see nothing of it."""

import contextlib
import random
import re
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from exportable.capture.sites import is_users
from exportable.torch_internals import drawing_from

#: Only these functions are watched below the dispatcher, which is slow.
_MAY_DRAW = re.compile(
    r"rand|dropout|rrelu|gumbel|fractional|(normal|uniform|bernoulli|nomial|poisson|cauchy"
    r"|exponential|geometric|standard_gamma|dirichlet)_?$"
)


class Runaway(RuntimeError):
    """The model does not come to an end on these inputs."""


class OwnGenerators(TorchFunctionMode):
    """Gives torch's random functions, in this thread, generators that nothing else uses.

    It also counts the calls of torch, and raises `Runaway` past `most`.
    """

    def __init__(self, seed: int, most: float) -> None:
        super().__init__()
        self.seed = seed
        self.most = most
        self.calls = 0
        self.generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():  # as it is in torch.cond, even eagerly
            return func(*args, **kwargs)
        self.calls += 1
        if self.calls > self.most:
            raise Runaway(f"it had not finished after {self.most} operations")
        if not _MAY_DRAW.search(getattr(func, "__name__", "")) or kwargs.get("training") is False:
            return func(*args, **kwargs)
        with drawing_from(self._generator):
            return func(*args, **kwargs)

    def _generator(self, device: torch.device) -> torch.Generator:
        if device not in self.generators:
            self.generators[device] = torch.Generator(device).manual_seed(self.seed)
        return self.generators[device]


@contextlib.contextmanager
def globals_watched(on_draw: Callable[[], None]) -> Iterator[None]:
    """Call `on_draw` if a generator of the process moves, and put it back if no one else can tell.

    Python's and NumPy's generators can't be replaced for one thread, nor torch's in TorchScript.
    They are never reseeded. Putting one back would make another thread that drew meanwhile draw the
    same numbers again, so that is done only if every other thread has slept throughout.
    """
    devices = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    generators = (torch.default_generator, *devices)

    def states() -> tuple[Any, Any, list[torch.Tensor]]:
        return random.getstate(), np.random.get_state(), [g.get_state() for g in generators]

    frames, started = _other_threads(), _threads_made()
    python, numpy, torches = states()
    try:
        yield
    finally:
        python_now, numpy_now, torches_now = states()
        same = all(map(np.array_equal, (*numpy[1:], *torches), (*numpy_now[1:], *torches_now)))
        if python != python_now or not same:
            on_draw()
            inside_python = not any(is_users(frame.f_code.co_filename) for frame in frames)
            if inside_python and frames == _other_threads() and _threads_made() == started + 1:
                random.setstate(python)
                np.random.set_state(numpy)
                for generator, state in zip(generators, torches, strict=True):
                    generator.set_state(state)


def _threads_made() -> int:
    """Shows a thread that came and went. Python numbers them, this unstarted one included."""
    return int(threading.Thread().name.rpartition("-")[2])


def _other_threads() -> list[FrameType]:
    """The call that each other thread is in. One that waits for something stays in the same."""
    frames = sys._current_frames()
    others = (thread.ident for thread in threading.enumerate())
    return [frames[ident] for ident in others if ident in frames and ident != threading.get_ident()]
