"""The one wrapper that turns any call into tensors in, and tensors out."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from exportable.arguments.example import Example, copied
from exportable.arguments.padding import Padding
from exportable.arguments.trees import tensor_leaves


def flattened(output: Any) -> tuple[torch.Tensor, ...]:
    return tuple(leaf.value for leaf in tensor_leaves(output))


class Flat(nn.Module):
    """`model` with only tensors going in and out. Its other arguments become constants.

    The tracer would turn numbers into inputs and lose keywords, and dynamo would lose axis names.
    Neither opens an object of the user's.
    """

    def __init__(self, model: nn.Module, example: Example, padding: Padding | None = None) -> None:
        super().__init__()
        self.model = model
        self.training = model.training
        others = [None if i in example.tensors else v for i, v in enumerate(example.values)]

        def rebuild(tensors: Sequence[torch.Tensor]) -> tuple[Any, Any]:
            given = dict(zip(example.tensors, tensors, strict=True))
            return example.call([given.get(i, value) for i, value in enumerate(copied(others))])

        self.rebuild = rebuild
        self.padded = padding and padding.run

    # One argument, since dynamo in torch 2.9 loses track of `*tensors` with dynamic sizes.
    def forward(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        args, kwargs = self.rebuild(tensors)
        return flattened(self.padded(args, kwargs) if self.padded else self.model(*args, **kwargs))
