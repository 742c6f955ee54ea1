"""Activation checkpointing."""

from collections.abc import Callable
from typing import Any

import exportable

from ._support import either

_OWN_KEYWORDS = (
    "use_reentrant",
    "preserve_rng_state",
    "context_fn",
    "determinism_check",
    "debug",
    "early_stop",
    "respect_saved_tensors_hooks",
)


@exportable.patch(
    "torch.utils.checkpoint:checkpoint", name="operators.checkpoint", model="Operators", when=either
)
def checkpoint(function: Callable[..., Any] | None, *args: Any, **kwargs: Any) -> Any:
    """The tracer fails inside a checkpointed function, and a graph has no backward pass to save
    memory for.

    `checkpoint_sequential` is covered too, since it calls `checkpoint`.
    """
    if function is None:  # used as a decorator
        return NotImplemented
    return function(*args, **{k: v for k, v in kwargs.items() if k not in _OWN_KEYWORDS})
