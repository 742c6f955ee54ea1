"""Questions that model patches ask about a layer."""

from typing import TypeGuard, TypeVar

from torch import nn

from exportable.torch_internals import has_forward_hooks

M = TypeVar("M", bound=nn.Module)


def runs_as(module: object, kind: type[M]) -> TypeGuard[M]:
    """Whether `module` is a `kind` with that class's own `forward`.

    Not `type(module) is kind`: `torch.export` hands out modules as instances of subclasses.
    """
    return isinstance(module, kind) and type(module).forward is kind.forward


def is_plain_attention(module: nn.Module) -> bool:
    """Whether the layers `softmax` and `attn_drop` of `module` add up to a plain softmax."""
    softmax, drop = module.softmax, module.attn_drop
    if not (runs_as(softmax, nn.Softmax) and runs_as(drop, nn.Dropout)):
        return False
    is_hooked = has_forward_hooks(softmax) or has_forward_hooks(drop)
    return softmax.dim == -1 and not (drop.training and drop.p) and not is_hooked
