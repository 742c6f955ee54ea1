"""A model to export, and how to call it at any size."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from exportable.arguments.labels import Formula

Sizes = dict[str, int]
Shape = tuple[int | str, ...]
Fill = Callable[[list[int]], torch.Tensor]

IMAGE = ("batch", 3, "height", "width")
VOLUME = ("batch", 1, "depth", "height", "width")
SEQUENCE = ("batch", "length")


def picture(shape: list[int]) -> torch.Tensor:
    """Noise on a slope along each axis. Noise alone looks the same everywhere once it is pooled."""
    values = torch.randn(shape)
    for axis, size in enumerate(shape):
        slope = torch.linspace(-1, 1, size).view(-1, *[1] * (len(shape) - axis - 1))
        values += slope * torch.randn(*shape[: min(axis, 2)], *[1] * (len(shape) - min(axis, 2)))
    return values


def tokens(shape: list[int]) -> torch.Tensor:
    return torch.randint(4, 50, shape)


def padding_mask(shape: list[int]) -> torch.Tensor:
    """The last quarter of the first row is padding."""
    mask = torch.ones(shape, dtype=torch.int64)
    mask[0, shape[1] - shape[1] // 4 :] = 0
    return mask


@dataclasses.dataclass(frozen=True)
class Subject:
    build: Callable[[], nn.Module]
    #: Each input's shape. An axis is a number, a name, or a formula of names.
    shapes: Mapping[str, Shape]
    #: The example's sizes, but for a batch of 2.
    sizes: Sizes
    #: How to make the values of the inputs that are not pictures.
    fills: Mapping[str, Fill] = dataclasses.field(default_factory=dict)
    #: Arguments that are no tensors. Unless this is None, the inputs are passed by name too.
    options: Mapping[str, Any] | None = None

    @property
    def example(self) -> Sizes:
        has_batch = any("batch" in shape for shape in self.shapes.values())
        return {"batch": 2, **self.sizes} if has_batch else self.sizes

    def inputs(self, sizes: Sizes) -> dict[str, torch.Tensor]:
        return {
            name: self.fills.get(name, picture)(
                [int(Formula(str(n)).at(sizes)) if isinstance(n, str) else n for n in shape]
            )
            for name, shape in self.shapes.items()
        }

    def arguments(self, inputs: dict[str, torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.options is None:
            return tuple(inputs.values()), {}
        return (), {**inputs, **self.options}

    def run(self, model: nn.Module, inputs: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        args, kwargs = self.arguments(inputs)
        return tensors(model(*args, **kwargs))


def tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []
