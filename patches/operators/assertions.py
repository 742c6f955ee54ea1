"""Torch's own assertions on values. A graph can't raise, so they are left out of it."""

from typing import Any

import torch

import exportable
from exportable.torch_internals import untraced

from ._support import dynamo, either, tracer


@exportable.patch(
    "torch:_assert",
    "torch:_assert_async",
    "torch:_check",
    "torch:_check_index",
    "torch:_check_value",
    "torch:_check_tensor_all",
    name="operators.assertion",
    model="Operators",
    when=either,
)
def assertion(condition: Any = None, *args: Any, **kwargs: Any) -> Any:
    """An assertion on a tensor stops dynamo, and `torch._check` rejects the tracer's sizes.

    The tracer still checks the example. Dynamo has no values to check.
    """
    if not isinstance(condition, torch.Tensor):
        return NotImplemented
    if tracer():
        with untraced():
            if not condition.all():
                return NotImplemented
    return None


@exportable.patch(
    "torch.distributions.distribution:Distribution.__init__",
    name="operators.distribution_arguments",
    model="Operators",
    when=dynamo,
)
def distribution(self: Any, batch_shape: Any, event_shape: Any, validate_args: Any) -> None:
    """A distribution checks its arguments' values, which stops dynamo."""
    initialize = exportable.original(torch.distributions.Distribution.__init__)
    initialize(self, batch_shape, event_shape, False)
