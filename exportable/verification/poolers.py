"""torchvision's RoI poolers keep the pyramid's scales from the first image that they see."""

import contextlib
import sys
from collections.abc import Iterator

from torch import nn

from exportable.arguments.example import Example
from exportable.verification.reference import Reference


@contextlib.contextmanager
def as_after_the_example(model: nn.Module, example: Example) -> Iterator[None]:
    """Give poolers that have never run the example's scales, which are those in the graph.

    Else each trial would be a first image. A thin one is mostly padding, and gives other scales.
    """
    module = sys.modules.get("torchvision.ops.poolers")
    kinds = (module.MultiScaleRoIAlign,) if module else ()
    fresh = [vars(m) for m in model.modules() if isinstance(m, kinds) and m.scales is None]
    before = [{key: own[key] for key in ("scales", "map_levels")} for own in fresh]
    after = before
    if fresh:  # if the model fails, the example's trial says so
        with Reference(model, example).running() as call, contextlib.suppress(Exception):
            call(example.values)
            after = [{key: own[key] for key in ("scales", "map_levels")} for own in fresh]
    try:
        for own, learnt in zip(fresh, after, strict=True):
            own.update(learnt)
        yield
    finally:
        for own, unset in zip(fresh, before, strict=True):
            own.update(unset)
