"""What the watches of both exporters share."""

import contextlib
from types import FrameType
from typing import Any

import torch

from exportable.capture.export_call import current_export, sizes_now_vary
from exportable.capture.sites import Site, callers, is_ours, users_site
from exportable.diagnosis.suspects import Suspect
from exportable.diagnosis.terms import Reading, Term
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
#: What these tell of a tensor is the same for every input. They are read often, so are not watched.
INERT = {
    "device",
    "dim",
    "dtype",
    "is_floating_point",
    "is_nested",
    "is_quantized",
    "layout",
    "ndim",
}
_AUTOGRAD = ("backward", "grad", "register_hook", "retain_grad")
# The modules that a call passes through on its way from the line that made it to a watch.
_PLUMBING = (
    "torch.overrides.",
    "torch._tensor.",
    "exportable.engine.operators.",
    "exportable.diagnosis.",
)


class Watch(torch.overrides.TorchFunctionMode):
    """Sees each operator that a traced model runs."""

    def __init__(self) -> None:
        super().__init__()
        self.suspects: list[Suspect] = []
        #: For each operator's name, the first of the user's lines to run it.
        self.first_use: dict[str, Site] = {}
        #: Conditions on sizes that were not frozen, and that the graph may choose by.
        self.followed: list[Term] = []
        #: The value in this trace of each size whose formula is unknown.
        self.readings: dict[Reading, float] = {}
        #: Whether the model's forward returned.
        self.finished = False

    def start(self, inputs: Any) -> contextlib.AbstractContextManager[Any]:
        """The context to run the model's forward in."""
        raise NotImplementedError

    def look_at(self, graph: Any) -> None:
        """Learn from the exporter's own graph, once that is finished."""
        raise NotImplementedError

    def site_of_value(self, name: str) -> Site | None:
        """The line that made a value of the ONNX graph, if the graph itself does not say."""
        return None

    @property
    def saw_autograd(self) -> bool:
        return not self.first_use.keys().isdisjoint(_AUTOGRAD)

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
    return next(
        frame
        for frame in callers()
        if not f"{frame.f_globals.get('__name__')}.".startswith(_PLUMBING)
    )


def is_trusted(frame: FrameType) -> bool:
    """Patches and `ops` convert only sizes that cannot vary."""
    return is_ours(frame.f_code.co_filename)
