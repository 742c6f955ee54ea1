"""What the watches of both exporters share."""

import os
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

import torch

from exportable.capture.export_call import current_export, sizes_now_vary
from exportable.capture.sites import Site, callers, is_ours, users_site
from exportable.diagnosis.suspects import Suspect
from exportable.torch_internals import tree_leaves

# Operators whose output size depends on their input's values.
_RAGGED = {
    "argwhere",
    "bincount",
    "masked_select",
    "nms",
    "nonzero",
    "unique",
    "unique_consecutive",
}
# The files that a call passes through on its way from the line that made it to a function mode.
_PLUMBING = tuple(
    os.path.join(*parts)
    for parts in [
        ("torch", "overrides.py"),
        ("torch", "_tensor.py"),
        ("exportable", "engine", "operators.py"),
    ]
)


class Watch(torch.overrides.TorchFunctionMode):
    """Sees each operator that a traced model runs."""

    def __init__(self) -> None:
        super().__init__()
        self.suspects: list[Suspect] = []
        #: For each operator's name, the first of the user's lines to run it.
        self.first_use: dict[str, Site] = {}

    def start(self, inputs: Any) -> Any:
        """The context to run the model's forward in."""
        raise NotImplementedError

    def sizes_to_try(self, axes: Mapping[str, int]) -> Iterator[dict[str, int]]:
        """Sizes for the dynamic `axes` at which some suspect may come out differently."""
        raise NotImplementedError

    def beyond(
        self, axes: Mapping[str, int], affordable: Callable[[dict[str, int]], bool]
    ) -> Iterator[Suspect]:
        """The branches that are known to flip, but only at sizes that are not `affordable`."""
        raise NotImplementedError

    def note(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if name not in self.first_use and (site := users_site()):
            self.first_use[name] = site
        if not current_export().ragged and _is_ragged(name, args, kwargs):
            sizes_now_vary()


def operator_name(func: Any) -> str:
    name = getattr(func, "__name__", "")
    if name == "__get__":  # a property of tensors
        return getattr(func.__self__, "__name__", name)
    return name.partition(".")[0]  # without the overload


def _is_ragged(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if name == "__getitem__":
        return any(
            getattr(i, "dtype", None) in (torch.bool, torch.uint8) for i in tree_leaves(args[1])
        )
    if name == "repeat_interleave":
        repeats = kwargs.get("repeats", args[min(1, len(args) - 1)] if args else None)
        return isinstance(repeats, torch.Tensor) and repeats.dim() > 0
    return name in _RAGGED or (name == "where" and len(args) + len(kwargs) == 1)


def direct_caller() -> FrameType:
    """The frame whose line called the operator that a watch is looking at."""
    here = os.path.dirname(__file__)
    return next(
        frame
        for frame in callers()
        if not frame.f_code.co_filename.endswith(_PLUMBING)
        and not frame.f_code.co_filename.startswith(here)
    )


def is_trusted(frame: FrameType) -> bool:
    """Patches and `ops` convert only sizes that cannot vary."""
    return is_ours(frame.f_code.co_filename)
