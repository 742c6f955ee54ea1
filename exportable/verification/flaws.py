"""Inputs at which the eager model is no reference, as torch's own kernel or the model fails."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from exportable.arguments.trees import Leaf
from exportable.verification.reference import Reference


def torch_flaw(reference: Reference, values: Sequence[Any]) -> str | None:
    """Why the model's output on `values` can't be trusted, if there is a known reason."""
    mode = _Antialiasing()
    reference.run(values, mode)
    return "torch's antialiased resize to a width of 1 is itself wrong" if mode.wrong else None


def is_all_nan(outputs: Sequence[Leaf]) -> bool:
    """Whether the model has refused a size by giving NaN alone, as after dividing by `size - 1`."""
    arrays = [np.asarray(leaf.value) for leaf in outputs]
    reals = [x for x in arrays if x.dtype.kind == "f" and x.size]
    return bool(reals) and all(np.isnan(x).all() for x in reals)


class _Antialiasing(TorchFunctionMode):
    """At a width of 1, the CPU kernel repeats the first row. Its transpose shows whether it did."""

    wrong = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if (
            func is F.interpolate
            and not torch.compiler.is_dynamo_compiling()
            and result.shape[-1] == 1
        ):
            given = inspect.signature(func).bind(*args, **(kwargs or {})).arguments
            if given.get("antialias"):
                given["input"] = given["input"].mT.contiguous()
                for name in ("size", "scale_factor"):
                    if isinstance(given.get(name), (list, tuple)):
                        given[name] = given[name][::-1]
                self.wrong |= not torch.allclose(func(**given).mT, result, 1e-3, 1e-5)
        return result
