"""How the outputs of a graph with `fixed_outputs=True` stand to those of its model."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

#: The last two outputs. Each has one value for each image.
EXTRA_OUTPUTS = ("count", "capped")


@dataclasses.dataclass(frozen=True)
class Padding:
    #: Calls the model on `(args, kwargs)`, and gives the graph's outputs.
    run: Callable[[tuple[Any, ...], dict[str, Any]], Sequence[torch.Tensor]]
    names: Sequence[str]
    #: For each tensor that the model returns, the image whose detections are its rows, if any.
    #: None if the model returns the detector's list: each of its keys is then one output, with a
    #: first axis for the images.
    images: Sequence[int | None] | None
    #: The shape of each output on the example.
    shapes: Sequence[tuple[int, ...]]
    #: Whether the detector is given a list, which fixes the number of images.
    is_listed: bool
